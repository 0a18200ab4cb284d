"""Prints rejax's seconds per step on CartPole, without compiling or evaluation."""

import statistics
import sys
import timeit

import jax
from rejax import DQN

capacity = int(sys.argv[1])
steps = 10_000 if capacity <= 10_000 else 1_000
algorithm = DQN.create(
    env="CartPole-v1",
    agent_kwargs={"activation": "relu"},  # its hidden layers are always 64 × 64
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
    num_envs=1,
    buffer_size=capacity,
    fill_buffer=32,
    batch_size=32,
    ddqn=False,
    polyak=0.0,
    target_update_freq=500,
    eps_start=0.05,
    eps_end=0.05,
).replace(eval_callback=lambda *arguments: ())
key = jax.random.PRNGKey(0)
train = jax.jit(algorithm.train).lower(key).compile()
seconds = timeit.repeat(lambda: jax.block_until_ready(train(key)), number=1, repeat=5)
print(statistics.median(seconds) / steps)
