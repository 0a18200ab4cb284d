"""Estimates from a method's scores, which come as an array of seeds for each environment."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

Scores = NDArray[np.float64]
Strata = Sequence[Scores]

CONFIDENCE = 0.95
RESAMPLES = 4_000
NUMBERS_AT_ONCE = 2**22


def interquartile_mean(scores: Scores) -> Scores:
    """Along the last axis, without its lowest and highest quarter, each rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap_interval(strata: Strata) -> tuple[float, float]:
    """For the interquartile mean of all scores. Seeds are resampled within each environment.

    Plain percentiles are too narrow for a few seeds, so they are expanded (Hesterberg 2015).
    """
    seeds = min(map(len, strata))
    if seeds < 2:
        return math.nan, math.nan
    rng, batches = (
        np.random.default_rng(0),
        RESAMPLES * sum(map(len, strata)) // NUMBERS_AT_ONCE + 1,
    )
    estimates = [
        interquartile_mean(
            np.hstack([rng.choice(s, (RESAMPLES // batches, len(s))) for s in strata])
        )
        for _ in range(batches)
    ]
    t = special.stdtrit(len(strata) * (seeds - 1), (1 - CONFIDENCE) / 2)
    tail = special.ndtr(t * math.sqrt(seeds / (seeds - 1)))
    low, high = np.quantile(np.concatenate(estimates), [tail, 1 - tail]).tolist()
    return low, high


def probability_of_beating(ours: Strata, theirs: Strata) -> float:
    """That one of our runs beats one of theirs, on an environment drawn evenly. A tie is half."""
    shares = []
    for own, others in zip(ours, map(np.sort, theirs), strict=True):
        below = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        shares.append(below.mean() / (2 * len(others)))
    return float(np.mean(shares))
