"""Prints Stable-Baselines3's seconds per step on CartPole, without start-up."""

import statistics
import sys
import timeit

import torch
from stable_baselines3 import DQN

STEPS = 500

torch.set_num_threads(1)
model = DQN(
    "MlpPolicy",  # 64 × 64, ReLU
    "CartPole-v1",
    buffer_size=int(sys.argv[1]),
    learning_starts=32,
    train_freq=1,
    batch_size=32,
    target_update_interval=500,
    exploration_initial_eps=0.05,
    exploration_final_eps=0.05,
    device="cpu",
).learn(STEPS)
seconds = timeit.repeat(lambda: model.learn(STEPS, reset_num_timesteps=False), number=1, repeat=5)
print(statistics.median(seconds) / STEPS)
