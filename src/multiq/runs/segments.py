"""Replay on disk: each checkpoint adds the slots written since the one before."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from multiq.replay.storage import Replay
from multiq.runs.files import Arrays, named

# Bounds the memory that saving takes, whatever the size of replay.
SEGMENT_BYTES = 2**26

Positions = NDArray[np.int64]


def new_segments(replay: Replay, saved_up_to: Positions) -> Iterator[Arrays]:
    """The slots from `saved_up_to`, which was the newest then and has changed, to the newest."""
    rings = {name: np.asarray(ring) for name, ring in _rings(replay).items()}
    stop = np.asarray(replay.newest, np.int64) + 1
    first = np.maximum(saved_up_to, stop - replay.slots)
    slot_bytes = sum(ring.nbytes for ring in rings.values()) // replay.slots
    width = max(SEGMENT_BYTES // slot_bytes, 1)
    while (first < stop).any():
        end = np.minimum(first + width, stop)
        rows = _rows(first, end, replay.slots)
        yield {"first": first, "stop": end} | {n: r.take(rows, axis=0) for n, r in rings.items()}
        first = end


def assemble(template: Replay, segments: Iterable[Arrays]) -> Replay:
    """Lay the segments over one another, oldest first."""
    replay: Replay = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), template)
    rings, newest = _rings(replay), np.asarray(replay.newest)
    for segment in segments:
        rows = _rows(segment["first"], segment["stop"], replay.slots)
        for name, ring in rings.items():
            ring[rows] = segment[name]
        newest[:] = segment["stop"] - 1
    return replay


def _rings(replay: Replay) -> dict[str, Any]:
    return named({"observations": replay.observations, "steps": replay.steps})


def _rows(first: Positions, stop: Positions, slots: int) -> Positions:
    positions = first[:, None] + np.arange((stop - first).max())
    rows = np.arange(len(first))[:, None] * slots + positions % slots
    return rows[positions < stop[:, None]]
