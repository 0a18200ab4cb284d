"""From an observation's parts to the numbers that a network reads."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from multiq.config.schema import NetworkSettings
from multiq.envs.histories import History
from multiq.envs.spaces import Part, Spaces

# Environments write "unbounded" as a huge number as often as they write infinity.
LARGEST_REAL_RANGE = 1e9


class Scaling(NamedTuple):
    """Fixed before training, and saved with the agent."""

    centre: Float[Array | np.ndarray, "features"]
    factor: Float[Array | np.ndarray, "features"]


def scaling_from_bounds(low: NDArray[np.float64], high: NDArray[np.float64]) -> Scaling:
    bounded = (high > low) & (high < low + LARGEST_REAL_RANGE)
    low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return Scaling(((low + high) / 2).astype(np.float32), (2 / (high - low)).astype(np.float32))


def no_scaling(spaces: Spaces) -> Scaling:
    ones = np.ones(spaces.feature_count)
    return scaling_from_bounds(-ones, ones)


def feature_count(network: NetworkSettings, spaces: Spaces) -> int:
    """Of one frame."""
    return spaces.feature_count + network.previous_step * (spaces.action_count + 1)


def features(
    network: NetworkSettings, spaces: Spaces, scaling: Scaling, history: History
) -> Float[Array, "seen batch features"]:
    pieces = [_encode(*pair) for pair in zip(spaces.parts, history, strict=False)]
    x = jnp.concatenate(pieces, axis=2)
    x = (x[1:] - x[:-1] if network.differences else x - scaling.centre) * scaling.factor
    if not network.previous_step:
        return x
    action, reward = (array[-network.history :] for array in history[-2:])
    one_hot = jax.nn.one_hot(action, spaces.action_count, dtype=jnp.float32)
    return jnp.concatenate([x, one_hot, reward[..., None]], axis=2)


def _encode(part: Part, array: Array) -> Float[Array, "frames batch features"]:
    rows = array.reshape(*array.shape[:2], -1)
    if not part.categories:
        return rows.astype(jnp.float32)
    one_hots = [
        jax.nn.one_hot(rows[..., column] - first, count, dtype=jnp.float32)
        for column, (first, count) in enumerate(part.categories)
    ]
    return jnp.concatenate(one_hots, axis=2)
