"""The survey's "epsilon stuck": noticing that the training episodes have stopped improving."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int


class Plateau(NamedTuple):
    """It is judged at the end of each stretch of `exploration.stuck_steps`."""

    episodes: Float[Array | np.ndarray, "copies 2"]
    """The episodes that ended in this stretch, and the sum of their scores."""
    best: Float[Array | np.ndarray, ""]
    """The highest mean of a stretch since ε last began its decay."""
    restart_round: Int[Array | np.ndarray, ""]


def fresh(copies: int, best: float = -np.inf, restart_round: int = 0) -> Plateau:
    return Plateau(
        np.zeros((copies, 2), np.float32),
        np.array(best, np.float32),
        np.array(restart_round, np.int32),
    )


def judged(plateau: Plateau, rounds: int) -> Plateau:
    """A restart forgets the best, which the episodes that explore more would seldom reach."""
    copies, restart_round = len(plateau.episodes), int(plateau.restart_round)
    episodes, total = np.asarray(plateau.episodes).sum(axis=0, dtype=np.float64)
    if not episodes:
        return plateau
    if np.float32(total / episodes) > plateau.best:
        return fresh(copies, total / episodes, restart_round)
    return fresh(copies, restart_round=rounds)
