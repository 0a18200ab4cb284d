"""The games' random draws."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt32


def words(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    # Philox, because JAX's default generator would take longer than the rest of a step.
    word = jnp.bitwise_xor.reduce(jax.random.key_data(key), keepdims=True)
    return jax.random.bits(jax.random.wrap_key_data(word, impl="philox2x32"), shape, jnp.uint32)


def fractions(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Even between 0 and 1, and never either."""
    return ((words(key, shape) >> 9).astype(jnp.float32) + 0.5) * 2.0**-23
