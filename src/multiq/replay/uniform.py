"""Samplers that give every row the same chance, to within slots / 2³², a remainder's bias."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, UInt32

from multiq.replay.indexing import seen_again, take

NO_ROW = -1


class Uniform:
    words = 2

    def __init__(self, copies: int, slots: int) -> None:
        self.copies, self.slots = copies, slots

    def draw(self, filled: Int[Array, ""], bits: UInt32[Array, "batch 2"]) -> Int[Array, "batch"]:
        """Rows from among the first `filled` slots of each ring."""
        copy = jax.lax.rem(bits[:, 0], jnp.uint32(self.copies))
        slot = jax.lax.rem(bits[:, 1], filled.astype(jnp.uint32))
        return (copy * self.slots + slot).astype(jnp.int32)


class WithoutReplacement(Uniform):
    """Every set of different rows is equally likely, by Floyd's method (Bentley 1987).

    Each item draws from one candidate more than the item before, and takes that new candidate if
    its draw is taken. Where there are too few rows, the first items get `NO_ROW`.
    """

    def draw(self, filled: Int[Array, ""], bits: UInt32[Array, "batch 2"]) -> Int[Array, "batch"]:
        item = jnp.arange(len(bits), dtype=jnp.int32)
        first_new = filled * self.copies - len(bits)
        new = first_new + item
        drawn = jax.lax.rem(bits[:, 0], jnp.maximum(new + 1, 1).astype(jnp.uint32))
        drawn = jnp.where(new >= 0, drawn.astype(jnp.int32), new)

        # A draw is also taken if it is the new candidate of an earlier item whose draw was taken.
        taken, earlier = (
            seen_again(drawn[::-1])[::-1],
            jnp.where(drawn >= first_new, drawn - first_new, item),
        )
        for _ in range((len(bits) - 1).bit_length()):
            taken, earlier = taken | take(taken, earlier), take(earlier, earlier)

        slot, copy = jnp.divmod(jnp.where(taken, new, drawn), self.copies)
        return jnp.where(new >= 0, copy * self.slots + slot, NO_ROW)
