"""Prints multiq's seconds per step on CartPole, through `multiq.train`.

With a second argument, which is `env.lag`, it plays Gymnasium's CartPole.
"""

import sys
from pathlib import Path

import numpy as np

import multiq

CARTPOLE = f"{Path(__file__).parents[2] / 'examples' / 'cartpole.py'}:CartPole"
INTERVALS = 6

capacity, lag = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
interval = {None: 10_000, 0: 500}.get(lag, 5_000)
# Stable-Baselines3's buffer isn't filled either.
warmup = max(capacity, interval) if lag is None else interval
agent = multiq.train(
    CARTPOLE if lag is None else "CartPole-v1",
    steps=warmup + interval * (INTERVALS + 1),
    quiet=True,
    settings={
        "env": {"copies": 1, "lag": lag or 0, "scaling": "bounds"},
        "network": {"hidden": [64, 64], "dueling": False, "normalization": "none"},
        "learning": {"rule": "max", "n_step": 1, "batch_size": 32, "steps_per_update": 1},
        "learning.warmup": warmup,
        "learning.target_blend": 1,
        "learning.target_interval_updates": 500,
        "exploration": {"start": 0.05, "end": 0.05},
        "replay.capacity": capacity,
        "output.log_interval": interval,
        "evaluation": {"interval": 10**9, "episodes": 1, "final_episodes": 1},
    },
)
# The last row is left out, because its time includes the evaluation that ends every run.
print(np.median(np.diff(agent.metrics["seconds"][:-1])[-INTERVALS:]) / interval)
