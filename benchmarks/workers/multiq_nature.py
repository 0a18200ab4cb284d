"""Prints multiq's seconds per step with the Atari report's settings, for each 200 of 2,000."""

import numpy as np

import multiq

STRETCH, STRETCHES = 200, 10

agent = multiq.train(
    "atari-report",
    steps=10_000 + STRETCH * (STRETCHES + 2),
    settings={"output.log_interval": STRETCH, "evaluation.interval": 10**9},
    quiet=True,
)
# The first stretch after the warm-up includes compiling, and the last an evaluation.
print((np.diff(agent.metrics["seconds"][:-1])[-STRETCHES:] / STRETCH).tolist())
