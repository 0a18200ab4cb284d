"""Prints `survey-flappy`'s seconds per step with a full buffer, for the settings given as JSON."""

import json
import sys

import numpy as np

import multiq

FULL, INTERVAL, INTERVALS = 500_000, 5_000, 9

agent = multiq.train(
    "survey-flappy",
    steps=FULL + INTERVAL * (INTERVALS + 2),
    quiet=True,
    settings={
        "learning.warmup": FULL,
        "output.log_interval": INTERVAL,
        "evaluation.interval": 10**9,
    }
    | json.loads(sys.argv[1]),
)
# Each step earns one update, but a row can fall inside an episode, before its updates are made.
# The last row is left out, because its time includes the evaluation that ends every run.
seconds, updates = (
    np.diff(agent.metrics[name][:-1])[-INTERVALS:] for name in ("seconds", "updates")
)
print(np.median(seconds / updates))
