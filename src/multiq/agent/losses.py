"""Losses of one Q-value against its target."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

Scalar = Float[Array, ""]
Loss = Callable[..., Scalar]


def squared(value: Scalar, target: Scalar) -> Scalar:
    """δ²."""
    return jnp.square(value - target)


def huber(value: Scalar, target: Scalar, threshold: float | int = 1.0) -> Scalar:
    """δ² / 2 up to the threshold k, and k·(|δ| − k / 2) beyond it (Huber 1964)."""
    if threshold <= 0:
        raise ValueError("the threshold must be above 0")
    size = jnp.abs(value - target)
    return jnp.where(size <= threshold, size * size / 2, threshold * (size - threshold / 2))


LOSSES: dict[str, Loss] = {"squared": squared, "huber": huber}
