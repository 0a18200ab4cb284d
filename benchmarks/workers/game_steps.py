"""Prints a game's seconds per step of random play. Arguments: its id, copies, options as JSON.

New episodes are included. With 0 copies, it is played through `gymnasium.make`.
"""

import json
import sys
import time

import gymnasium
import jax
import numpy as np

from multiq.agent.compiling import compile_for
from multiq.agent.randomness import as_keys
from multiq.config.sources import resolve
from multiq.envs.making import make_environment
from multiq.training.resets import Resets

name, copies, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
rng = np.random.default_rng(0)


def one_at_a_time(steps: int = 10_000) -> float:
    env = gymnasium.make(name, **options)
    env.reset(seed=0)
    env.step(0)
    actions, began = rng.integers(env.action_space.n, size=steps).tolist(), time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.perf_counter() - began) / steps


def in_batches(rounds: int = 2_000) -> float:
    settings = resolve(name, {"env.options": options})
    environment = make_environment(settings, trust=False)
    resets = Resets(settings, environment)

    def play_round(episodes: object, inputs: tuple[jax.Array, ...]) -> tuple[object, None]:
        actions, words, new = inputs
        episodes, outcome = jax.vmap(environment.step)(episodes, actions, as_keys(words))
        return resets.replace(outcome.ended, resets.prepared(new), episodes), None

    def play(first: jax.Array, inputs: tuple[jax.Array, ...]) -> object:
        # The barrier keeps XLA from leaving out the observations that nothing reads.
        def kept(episodes: object, inputs: tuple[jax.Array, ...]) -> object:
            return jax.lax.optimization_barrier(play_round(episodes, inputs))

        return jax.lax.scan(kept, jax.vmap(environment.begin)(as_keys(first)), inputs)[0]

    actions = rng.integers(environment.spaces.action_count, size=(rounds, copies), dtype=np.int32)
    words = rng.integers(2**32, size=(2, rounds, copies, 2), dtype=np.uint32)
    run, inputs = compile_for(settings, play), (words[0, 0], (actions, *words))
    jax.block_until_ready(run(*inputs))
    began = time.perf_counter()
    jax.block_until_ready(run(*inputs))
    return (time.perf_counter() - began) / actions.size


print(in_batches() if copies else one_at_a_time())
