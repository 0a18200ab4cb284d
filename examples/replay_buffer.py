"""Tabular Q-learning along a corridor, from ranked replay. It uses no other part of multiq."""

import numpy as np

from multiq.replay import ReplayBuffer

LENGTH, GAMMA = 5, 0.9

rng = np.random.default_rng(0)
buffer = ReplayBuffer(capacity=1_000, sampling="ranked", seed=0)
q = np.zeros((LENGTH + 1, 2))
position = 0

for _ in range(3_000):
    action = int(rng.integers(2))  # left or right; leaving by the right end pays 1
    reached = max(position + 2 * action - 1, 0)
    buffer.add(position=position, action=action, reward=float(reached == LENGTH), reached=reached)
    position = reached % LENGTH

    batch = buffer.sample(32)
    taken = batch.data["position"], batch.data["action"]
    errors = batch.data["reward"] + GAMMA * q[batch.data["reached"]].max(axis=1) - q[taken]
    q[taken] += 0.5 * batch.weights * errors
    buffer.update_priorities(batch.indices, errors)

print(q[:LENGTH].max(axis=1).round(2))
