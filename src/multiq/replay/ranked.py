"""Ranked prioritised replay (Schaul 2016): P(i) ∝ rank(i)^−α, with ranks that are never stale.

Errors are rounded to levels, eight to each doubling, and rows of one level tie. For each level a
tree counts its rows in each stretch of the buffer. A draw picks a rank, finds the level that holds
it, and walks down that level's tree to one of its rows. Nothing is ever sorted.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from multiq.replay.indexing import always_once, fraction, last_true, pick, sums_before, take
from multiq.replay.power_law import PowerLaw

# Level 1 takes all errors from about 2³² up, and the last all below about 2⁻³².
LEVELS, ABSENT = 512, 0
BITS_OF_LEVEL_0 = (127 + 32) << 3
LEAF_BITS, TIER_BITS = 5, 4
LEAF, WIDTH = 1 << LEAF_BITS, 1 << TIER_BITS
# Counts are summed as float32, which holds whole numbers up to 2²⁴.
MAX_ROWS = 16_000_000


class Ranked:
    """The state is one array of integers, so that a change is one scatter.

    It holds each row's level, and then each tier's counts, by level and stretch. The last tier's
    one stretch is the whole buffer. The first has many small counts, so four share an integer.
    """

    def __init__(self, rows: int, alpha: float) -> None:
        self.law = PowerLaw(alpha)
        self.stretches: list[int] = []
        needed = math.ceil(rows / LEAF)
        while needed > 1 or not self.stretches:
            needed = math.ceil(needed / WIDTH)
            self.stretches.append(needed * WIDTH)
        self.stretches.append(1)
        first, *others = self.stretches
        sizes = [first * LEAF, LEVELS * first // 4, *(LEVELS * count for count in others)]
        *self.starts, self.size = np.cumsum(sizes).tolist()
        self.words = len(self.stretches) + 1

    def create(self) -> Int[Array, "size"]:
        return jnp.zeros(self.size, jnp.int32)

    def draw(
        self, tree: Int[Array, "size"], bits: UInt32[Array, "batch words"]
    ) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """Rows, and the logarithms of their chances up to a constant."""

        def lines(first: Array, width: int) -> Array:
            return take(tree.reshape(-1, width), first >> (width.bit_length() - 1))

        level, log_chance = self._draw_levels(
            always_once(tree[-LEVELS:].astype(jnp.float32)), bits[:, 0]
        )
        index = jnp.zeros(len(bits), jnp.int32)
        for tier in reversed(range(len(self.stretches) - 1)):
            first = level * self.stretches[tier] + index * WIDTH
            if tier:
                counts = lines(self.starts[tier] + first, WIDTH)
            else:
                packed = lines(self.starts[0] + (first >> 2), WIDTH // 4)
                counts = packed.view(jnp.uint8)
            index = index * WIDTH + pick(counts.astype(jnp.float32), bits[:, 2 + tier])
        matches = always_once(lines(index * LEAF, LEAF)) == level[:, None]
        return always_once(index * LEAF + _any_true(matches, bits[:, 1])), log_chance

    def assign(
        self,
        tree: Int[Array, "size"],
        rows: Int[Array, "count"],
        errors: Float[Array, "count"],
        wanted: Bool[Array, "count"],
    ) -> Int[Array, "size"]:
        """Set the wanted rows, which must all differ. A negative error takes its row out."""
        exponent_and_3_bits = jax.lax.bitcast_convert_type(jnp.abs(errors), jnp.int32) >> 20
        level = jnp.clip(BITS_OF_LEVEL_0 - exponent_and_3_bits, ABSENT + 1, LEVELS - 1)
        old = take(tree, rows)
        new = jnp.where(wanted, jnp.where(errors >= 0, level, ABSENT), old)

        levels = always_once(jnp.stack([old, always_once(new)]))
        change = jnp.where(levels == ABSENT, 0, np.array([[-1], [1]], np.int32))
        places, changes = [rows[None]], [levels[1:] - levels[:1]]
        for tier, (start, stretches) in enumerate(zip(self.starts, self.stretches, strict=True)):
            place = levels * stretches + (rows >> (LEAF_BITS + tier * TIER_BITS))
            places.append(start + (place if tier else place >> 2))
            changes.append(change if tier else change << 8 * (place & 3))
        at, by = (
            always_once(jnp.concatenate([*map(always_once, parts)])) for parts in (places, changes)
        )
        return tree.at[at].add(by, mode="promise_in_bounds", wrap_negative_indices=False)

    def _draw_levels(
        self, totals: Float[Array, "levels"], words: UInt32[Array, "batch"]
    ) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        groups = totals.reshape(-1, WIDTH)
        within = sums_before(groups)
        sizes = within[:, -1] + groups[:, -1]
        before_group = sums_before(sizes)
        count = (before_group[-1] + sizes[-1]).astype(jnp.int32)

        rank = self.law.ranks_before(fraction(words) * self.law.total(jnp.int32(0), count))
        rank = jnp.minimum(rank, count - 1).astype(jnp.float32)[:, None]
        group = last_true(before_group <= rank)
        before_level = within + before_group[:, None]
        level = group * WIDTH + last_true(take(before_level, group) <= rank)

        before = take(before_level.reshape(-1), level).astype(jnp.int32)
        tied = jnp.maximum(take(totals, level), 1)
        return level, jnp.log(self.law.total(before, before + tied.astype(jnp.int32)) / tied)


def _any_true(flags: Bool[Array, "batch 32"], words: UInt32[Array, "batch"]) -> Int[Array, "batch"]:
    """One of each line's true columns, evenly: a binary search in the line as one integer."""
    count = jax.lax.population_count
    line = jnp.where(flags, np.uint32(1) << jnp.arange(LEAF, dtype=jnp.uint32), 0).sum(axis=1)
    skipped = (fraction(words) * count(line)).astype(jnp.uint32)
    column = jnp.zeros_like(line)
    for bit in reversed(range(LEAF_BITS)):
        further = column + (1 << bit)
        column = jnp.where(count(line << (LEAF - further)) <= skipped, further, column)
    return column.astype(jnp.int32)
