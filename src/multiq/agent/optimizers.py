"""Optimisers, as Optax transformations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree


class AdamState(NamedTuple):
    first: Float[Array, "parameters"]
    second: Float[Array, "parameters"]
    decayed: Float[Array, "2"]
    """β₁ᵗ and β₂ᵗ."""


def scale_by_adam(
    beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8
) -> optax.GradientTransformation:
    """m̂ / (√v̂ + ε), from the bias-corrected moments of the gradient (Kingma 2015).

    It equals Optax's own. That one divides three times per parameter and updates each array's
    moments apart, which is a tenth of a small network's whole step.
    """

    def init(parameters: PyTree) -> AdamState:
        zeros = jnp.zeros_like(ravel_pytree(parameters)[0])
        return AdamState(zeros, zeros, jnp.ones(2, jnp.float32))

    def update(gradient: PyTree, state: AdamState, _: PyTree = None) -> tuple[PyTree, AdamState]:
        flat, unflatten = ravel_pytree(gradient)
        first = beta1 * state.first + (1 - beta1) * flat
        second = beta2 * state.second + (1 - beta2) * flat * flat
        decayed = state.decayed * jnp.array([beta1, beta2], jnp.float32)
        correction = 1 / (1 - decayed)
        direction = jax.tree.map(
            lambda m, v: m * correction[0] / (jnp.sqrt(v * correction[1]) + epsilon),
            unflatten(first),
            unflatten(second),
        )
        return direction, AdamState(first, second, decayed)

    return optax.GradientTransformation(init, update)
