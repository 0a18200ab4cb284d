"""Ranked prioritised replay (Schaul 2016): P(i) ∝ rank(i)^−α, with ranks that are never stale.

Errors are rounded to levels, eight to each doubling, and rows of one level tie. For each level a
tree counts its rows in each stretch of the buffer. A draw picks a rank, finds the level that holds
it, and walks down that level's tree to one of its rows. Nothing is ever sorted.
"""

import math
from typing import NamedTuple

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


class Tier(NamedTuple):
    """A part of the state. A level and a row have its entry level·stretches + row / 2^row_bits."""

    start: int
    stretches: int
    row_bits: int
    shared_bits: int
    """Small entries share an integer, 2^shared_bits to each."""


class Ranked:
    """The state is one array of integers, so that a change is one scatter.

    It holds each row's level, and then the counts of each tier of the trees. The last tier's one
    stretch is the whole buffer.
    """

    def __init__(self, rows: int, alpha: float) -> None:
        self.law = PowerLaw(alpha)
        self.tiers = [Tier(0, 0, 0, 1)]
        # Everything is a multiple of LEVELS long, so that lines can be read whole.
        self.size, row_bits = LEVELS * math.ceil(rows / 2 / LEVELS), LEAF_BITS
        while self.tiers[-1].stretches != 1:
            needed, is_first = math.ceil(rows / 2**row_bits), row_bits == LEAF_BITS
            width = WIDTH if is_first else min(1 << (needed - 1).bit_length(), WIDTH)
            tier = Tier(self.size, math.ceil(needed / width) * width, row_bits, 2 * is_first)
            self.tiers.append(tier)
            self.size += LEVELS * tier.stretches >> tier.shared_bits
            row_bits += TIER_BITS
        self.words = len(self.tiers)

    def create(self) -> Int[Array, "size"]:
        return jnp.zeros(self.size, jnp.int32)

    def draw(
        self, tree: Int[Array, "size"], bits: UInt32[Array, "batch words"]
    ) -> tuple[Int[Array, "batch"], Float[Array, "batch"]]:
        """Rows, and the logarithms of their chances up to a constant."""
        totals = always_once(tree[-LEVELS:].astype(jnp.float32))
        level, log_chance = self._draw_levels(totals, bits[:, 0])
        index = jnp.zeros(len(bits), jnp.int32)
        for word, tier in enumerate(reversed(self.tiers[1:-1]), 2):
            width = min(tier.stretches, WIDTH)
            integers = width >> tier.shared_bits
            line = tier.start // integers + level * (tier.stretches // width) + index
            counts = take(tree.reshape(-1, integers), line)
            counts = counts.view(jnp.uint8) if tier.shared_bits else counts
            index = index * width + pick(counts.astype(jnp.float32), bits[:, word])

        pairs, level = always_once(take(tree.reshape(-1, LEAF // 2), index)), level[:, None]
        flags = ((pairs & 0xFFFF) == level) + 2 * ((pairs >> 16) == level)
        matches = (flags.astype(jnp.uint32) << jnp.arange(0, LEAF, 2, jnp.uint32)).sum(axis=1)
        return always_once(index * LEAF + _any_set_bit(matches, bits[:, 1])), log_chance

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
        old = (take(tree, rows >> 1) >> 16 * (rows & 1)) & 0xFFFF
        new = jnp.where(wanted, jnp.where(errors >= 0, level, ABSENT), old)
        levels = always_once(jnp.stack([old, always_once(new)]))

        # The axes are the tiers, then the old level that is taken off and the new, then the rows.
        start, stretches, row_bits, shared_bits = np.array(self.tiers, np.int32).T[..., None, None]
        entry = levels * stretches + (rows >> row_bits)
        signs = np.array([[-1], [1]], np.int32)
        amount = jnp.where(stretches == 0, levels, levels != ABSENT) * signs
        amount <<= (entry & ((1 << shared_bits) - 1)) * (32 >> shared_bits)
        return tree.at[always_once(start + (entry >> shared_bits))].add(
            always_once(amount), mode="promise_in_bounds", wrap_negative_indices=False
        )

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


def _any_set_bit(
    line: UInt32[Array, "batch"], words: UInt32[Array, "batch"]
) -> Int[Array, "batch"]:
    """The place of one of each integer's ones, evenly, by a binary search."""
    count = jax.lax.population_count
    skipped = (fraction(words) * count(line)).astype(jnp.uint32)
    column = jnp.zeros_like(line)
    for bit in reversed(range(LEAF_BITS)):
        further = column + (1 << bit)
        column = jnp.where(count(line << (LEAF - further)) <= skipped, further, column)
    return column.astype(jnp.int32)
