"""From a gradient to new parameters: penalties, clipping, and the optimisers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from multiq.config.schema import LearningSettings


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


def scale_by_rms() -> optax.GradientTransformation:
    """g / (√v + ε), with v not centred (Tieleman 2012), and the constants that PyTorch uses."""
    return optax.scale_by_rms(decay=0.99, eps=1e-8, initial_scale=0.0, eps_in_sqrt=False)


def make_optimizer(name: str, *, pictures: bool) -> optax.GradientTransformation:
    if name == "rmsprop":
        return scale_by_rms()
    # With a picture's many weights, joining them into one array costs more than it saves.
    return optax.scale_by_adam() if pictures else scale_by_adam()


def step(
    optimizer: optax.GradientTransformation,
    learning: LearningSettings,
    rate: Float[Array, ""],
    parameters: PyTree,
    gradient: PyTree,
    state: PyTree,
) -> tuple[PyTree, PyTree]:
    """One member's new parameters and optimiser state."""

    def penalised(path: tuple[object, ...], slope: Array, parameter: Array) -> Array:
        if not jax.tree_util.keystr(path, simple=True).endswith("weight"):
            return slope
        return slope + learning.l1 * jnp.sign(parameter) + 2 * learning.l2 * parameter

    if learning.l1 or learning.l2:
        gradient = jax.tree.map_with_path(penalised, gradient, parameters)
    if learning.gradient_clip:
        flat = ravel_pytree(gradient)[0]
        share = jnp.minimum(learning.gradient_clip * jax.lax.rsqrt(flat @ flat), 1)
        gradient = jax.tree.map(lambda slope: slope * share, gradient)
    direction, state = optimizer.update(gradient, state)
    return jax.tree.map(lambda p, d: p - rate * d, parameters, direction), state
