"""Errors that wait to become priorities, so that updates in a row all draw by the same ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from multiq.replay.indexing import always_once, put, take
from multiq.replay.samplers import Prioritised

# Rows that are released at a time.
CHUNK = 32
NOT_HELD = -jnp.inf


class Held(NamedTuple):
    errors: Float[Array, "rows"]
    rows: Int[Array, "rows"]
    """The first `listed` list each row that has an error held, once."""
    listed: Int[Array, ""]


def create(rows: int) -> Held:
    return Held(jnp.full(rows, NOT_HELD, jnp.float32), jnp.zeros(rows, jnp.int32), jnp.int32(0))


def hold(
    held: Held,
    rows: Int[Array, "count"],
    errors: Float[Array, "count"],
    wanted: Bool[Array, "count"],
) -> Held:
    """The wanted rows must all differ."""
    past_end, before = len(held.rows), always_once(take(held.errors, rows))
    new = wanted & (before == NOT_HELD)
    places = held.listed + new.cumsum(dtype=jnp.int32)
    # The test of `before` makes the write wait for the read, or XLA would copy the array.
    written = jnp.where(wanted & (before != errors), rows, past_end)
    return Held(
        errors=put(held.errors, written, errors),
        rows=put(held.rows, jnp.where(new, places - 1, past_end), rows),
        listed=places[-1],
    )


def release(held: Held, sampler: Prioritised, tree: PyTree) -> tuple[Held, PyTree]:
    def release_chunk(carry: tuple[Held, PyTree]) -> tuple[Held, PyTree]:
        held, tree = carry
        places = held.listed - 1 - jnp.arange(CHUNK, dtype=jnp.int32)
        rows = take(held.rows, jnp.maximum(places, 0))
        errors = take(held.errors, rows)
        wanted = (places >= 0) & (errors != NOT_HELD)
        cleared = put(held.errors, jnp.where(wanted, rows, len(held.rows)), NOT_HELD)
        held = Held(cleared, held.rows, jnp.maximum(held.listed - CHUNK, 0))
        return held, sampler.assign(tree, rows, errors, wanted)

    return jax.lax.while_loop(lambda carry: carry[0].listed > 0, release_chunk, (held, tree))
