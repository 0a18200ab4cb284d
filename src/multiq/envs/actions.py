"""An environment's actions, which multiq numbers from 0."""

import math
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from multiq.errors import UsageError

MAX_COMBINATIONS = 4_096

Categories = tuple[tuple[int, int], ...]
"""For each element of a discrete space, its first value and its number of values."""


def categories_of(space: Any) -> Categories:
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True))


def describe_actions(space: spaces.Space[Any]) -> dict[str, Any]:
    """The fields of `Spaces` that say what the actions are."""
    if isinstance(space, spaces.Discrete):
        return {"action_count": int(space.n), "first_action": int(space.start)}
    if not isinstance(space, spaces.MultiDiscrete):
        kind = "continuous (Box)" if isinstance(space, spaces.Box) else type(space).__name__
        raise UsageError(
            "Q-learning needs a Discrete or MultiDiscrete action space of gymnasium.spaces, and "
            f"this one is {kind}. Give the environment a fixed list of actions."
        )
    choices = categories_of(space)
    count = math.prod(count for _, count in choices)
    if count > MAX_COMBINATIONS:
        raise UsageError(
            f"The MultiDiscrete actions have {count:,} combinations. Each gets a Q-value, and the "
            f"limit is {MAX_COMBINATIONS:,}. Offer fewer, or make one choice at each step."
        )
    return {
        "action_count": count,
        "first_action": 0,
        "choices": choices,
        "action_shape": space.shape,
    }


@cache
def combinations(choices: Categories) -> NDArray[np.int32]:
    """Each numbered action's choices, in a row. The last choice changes fastest."""
    firsts, counts = zip(*choices, strict=True)
    return (np.indices(counts).reshape(len(counts), -1).T + firsts).astype(np.int32)


@cache
def mask_entries(choices: Categories) -> NDArray[np.int32]:
    """Where each action's choices are in a mask that has the choices' masks end to end."""
    firsts, counts = np.array(choices).T
    return (combinations(choices) - firsts + np.cumsum(counts) - counts).astype(np.int32)
