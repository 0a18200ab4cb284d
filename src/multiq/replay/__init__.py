"""Replay storage and sampling. Imports nothing else of multiq."""

from multiq.replay.buffer import Batch, ReplayBuffer

__all__ = ["Batch", "ReplayBuffer"]
