"""Proportional prioritised replay (Schaul 2016): P(i) ∝ (|δᵢ| + ε)^α."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from multiq.replay.indexing import always_once, exact_product, pick, put, take

TIER_BITS = 4
WIDTH = 1 << TIER_BITS
EPSILON = 1e-6
# e⁶⁰ times a billion rows is still a float32.
LARGEST_LOG = 60.0


class Proportional:
    """A tree of sums in one array. Each line holds the sums of `WIDTH` lines of the tier below.

    A sum is always worked out anew from its line, so it can't drift.
    """

    def __init__(self, rows: int, alpha: float) -> None:
        self.alpha = alpha
        lines = [math.ceil(rows / WIDTH)]
        while lines[-1] > 1:
            lines.append(math.ceil(lines[-1] / WIDTH))
        *self.tier_starts, self.lines = np.cumsum([0, *lines]).tolist()
        self.words = len(lines)

    def create(self) -> Float[Array, "sums"]:
        return jnp.zeros(self.lines * WIDTH, jnp.float32)

    def draw(
        self, tree: Float[Array, "sums"], bits: UInt32[Array, "batch words"]
    ) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """Rows, and the logarithms of their chances up to a constant."""
        index = jnp.zeros(len(bits), jnp.int32)
        for tier, start in enumerate(reversed(self.tier_starts)):
            line = always_once(take(tree.reshape(-1, WIDTH), start + index))
            column = pick(line, bits[:, tier])
            index = always_once(index * WIDTH + column)
        # From the line and not the tree, since XLA copies a tree that is read out of turn.
        mass = take(line.ravel(), jnp.arange(len(bits)) * WIDTH + column)
        return index, jnp.log(jnp.maximum(mass, math.exp(-LARGEST_LOG)))

    def assign(
        self,
        tree: Float[Array, "sums"],
        rows: Int[Array, "count"],
        errors: Float[Array, "count"],
        wanted: Bool[Array, "count"],
    ) -> Float[Array, "sums"]:
        """Set the wanted rows, which must all differ. A negative error takes its row out."""
        log = jnp.minimum(self.alpha * jnp.log(errors + EPSILON), LARGEST_LOG)
        tree = put(
            tree, jnp.where(wanted, rows, len(tree)), jnp.where(errors >= 0, jnp.exp(log), 0)
        )
        for below, start in zip(self.tier_starts, self.tier_starts[1:], strict=False):
            rows = rows >> TIER_BITS
            sums = exact_product(
                take(tree.reshape(-1, WIDTH), below + rows), np.ones(WIDTH, np.float32)
            )
            tree = put(tree, start * WIDTH + rows, sums)
        return tree
