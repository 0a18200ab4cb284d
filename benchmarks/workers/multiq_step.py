"""Prints multiq's seconds per step on CartPole with a full buffer, through `multiq.train`."""

import sys
from pathlib import Path

import numpy as np

import multiq

CARTPOLE = f"{Path(__file__).parents[2] / 'examples' / 'cartpole.py'}:CartPole"
INTERVAL, INTERVALS = 10_000, 6

capacity = int(sys.argv[1])
warmup = max(capacity, INTERVAL)
agent = multiq.train(
    CARTPOLE,
    steps=warmup + INTERVAL * (INTERVALS + 1),
    quiet=True,
    settings={
        "env.copies": 1,
        "network": {"hidden": [64, 64], "dueling": False, "normalization": "none"},
        "learning": {"rule": "max", "n_step": 1, "batch_size": 32, "steps_per_update": 1},
        "learning.warmup": warmup,
        "learning.target_blend": 1,
        "learning.target_interval_updates": 500,
        "exploration": {"start": 0.05, "end": 0.05},
        "replay.capacity": capacity,
        "output.log_interval": INTERVAL,
        "evaluation.interval": 10**9,
    },
)
# The last row is left out, because its time includes the evaluation that ends every run.
print(np.median(np.diff(agent.metrics["seconds"][:-1])[-INTERVALS:]) / INTERVAL)
