"""Prints the seconds that a full buffer takes to add an item, sample 32 and set their errors."""

import itertools
import statistics
import sys
import timeit

import numpy as np

CAPACITY, BATCH, CYCLES = 500_000, 32, 5_000

rng = np.random.default_rng(0)
observations = rng.standard_normal((CAPACITY, 8), np.float32)
errors = np.exp(rng.standard_normal((CYCLES, BATCH), np.float32))
first_errors = np.exp(rng.standard_normal(CAPACITY, np.float32))
items = {
    "observation": observations,
    "action": rng.integers(2, size=CAPACITY),
    "reward": rng.standard_normal(CAPACITY),
    "next_observation": observations,
    "done": rng.random(CAPACITY) < 0.01,
}

if sys.argv[1] == "cpprb":
    import cpprb

    layout = {name: {"shape": a.shape[1:] or 1, "dtype": a.dtype} for name, a in items.items()}
    buffer, indices = cpprb.PrioritizedReplayBuffer(CAPACITY, layout), "indexes"
    buffer.add(**items)
else:
    from multiq.replay import ReplayBuffer

    buffer, indices = ReplayBuffer(CAPACITY, sys.argv[1], seed=0), 1
    buffer.add_batch(**items)
buffer.update_priorities(np.arange(CAPACITY), first_errors)
steps = itertools.cycle(zip(observations[:CYCLES], errors, strict=True))


def cycle():
    observation, error = next(steps)
    buffer.add(
        observation=observation, action=1, reward=0.5, next_observation=observation, done=False
    )
    buffer.update_priorities(buffer.sample(BATCH)[indices], error)


cycle()
print(statistics.median(timeit.repeat(cycle, number=CYCLES, repeat=5)) / CYCLES)
