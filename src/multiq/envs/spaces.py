"""An environment's observations and actions, described so that an agent can do without it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from jax.dtypes import canonicalize_dtype
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from multiq.errors import UsageError

MASK_KEY = "action_mask"

Path = tuple[str | int, ...]


class Part(BaseModel):
    """One array of an observation."""

    model_config = ConfigDict(frozen=True)

    path: Path
    """The keys and positions that lead to it in a Dict or Tuple observation."""
    shape: tuple[int, ...]
    dtype: str
    categories: tuple[tuple[int, int], ...] = ()
    """For a discrete part, each element's first value and number of values."""

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{step!r}]" for step in self.path)

    @property
    def feature_count(self) -> int:
        return sum(count for _, count in self.categories) or math.prod(self.shape)

    def pick(self, observation: Any) -> Any:
        try:
            for step in self.path:
                observation = observation[step]
        except (LookupError, TypeError):
            raise UsageError(f"There is no {self.name}, which the space promises.") from None
        return observation

    def checked(self, observation: Any) -> NDArray[Any]:
        """This part of an observation that a user hands in, in the dtype that training saw."""
        array = np.asarray(self.pick(observation))
        self.check_shape(array.shape)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise UsageError(f"The {self.name} holds something other than finite numbers.")
        converted = array.astype(self.dtype, copy=False)
        if converted.dtype.kind != "f" and (converted != array).any():
            raise UsageError(f"The {self.name} doesn't fit its space's dtype, {self.dtype}.")
        for value, (first, count) in zip(converted.flat, self.categories, strict=False):
            if not first <= value < first + count:
                raise UsageError(f"The {self.name} holds {value}, which is outside its space.")
        return converted

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise UsageError(f"The {self.name} has shape {shape}, but its space has {self.shape}.")


class Spaces(BaseModel):
    """Inside multiq an observation is a tuple of arrays, one per part, and actions count from 0."""

    model_config = ConfigDict(frozen=True)

    parts: tuple[Part, ...]
    action_count: int
    first_action: int

    @property
    def mask_part(self) -> int | None:
        """Which part says what actions are legal, if any does."""
        return next((i for i, part in enumerate(self.parts) if part.path == (MASK_KEY,)), None)

    @property
    def feature_count(self) -> int:
        return sum(part.feature_count for part in self.parts)


def describe_spaces(observation_space: spaces.Space[Any], actions: spaces.Space[Any]) -> Spaces:
    if not isinstance(actions, spaces.Discrete):
        raise UsageError(
            f"Q-learning needs a gymnasium.spaces.Discrete action space, and this one is "
            f"{type(actions).__name__}. Give the environment a fixed list of actions."
        )
    described = Spaces(
        parts=tuple(_describe_part(path, space) for path, space in _leaves(observation_space)),
        action_count=int(actions.n),
        first_action=int(actions.start),
    )
    if not described.feature_count:
        raise UsageError("The observation space is empty. The agent needs something to see.")
    if described.mask_part is not None:
        shape = described.parts[described.mask_part].shape
        if shape != (actions.n,):
            raise UsageError(f"{MASK_KEY} has shape {shape}, but there are {actions.n} actions.")
    return described


def feature_bounds(space: spaces.Space[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each feature, the values to map to -1 and 1. They are infinite where none are known."""
    lows, highs = [], []
    for path, leaf in _leaves(space):
        if isinstance(leaf, spaces.Box):
            low, high = leaf.low.astype(np.float64), leaf.high.astype(np.float64)
            if low.ndim > 1:
                # Pictures are mostly zeros, and are learned faster if those stay zero.
                high = np.maximum(abs(low), abs(high))
                low = -high
        else:
            high = np.ones(_describe_part(path, leaf).feature_count)
            low = -high
        lows.append(low.ravel())
        highs.append(high.ravel())
    return np.concatenate(lows), np.concatenate(highs)


def _leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, inner in enumerate(space.spaces):
            yield from _leaves(inner, (*path, position))
    else:
        yield path, space


def _describe_part(path: Path, space: spaces.Space[Any]) -> Part:
    if isinstance(space, spaces.MultiBinary):
        return Part(path=path, shape=space.shape, dtype="bool")
    if isinstance(space, spaces.Box):
        return Part(path=path, shape=space.shape, dtype=canonicalize_dtype(space.dtype).name)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        categories = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return Part(path=path, shape=np.shape(counts), dtype="int32", categories=tuple(categories))
    raise UsageError(
        f"{type(space).__name__} observations are not supported. Use Gymnasium's Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )
