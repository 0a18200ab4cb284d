"""Keeping a prioritised sampler in step with the store and with the learner's errors."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from multiq.replay import prebatching
from multiq.replay.indexing import seen_again
from multiq.replay.samplers import Prioritised

# As an error, this takes a row out of the draw.
NEVER = -1.0


class Priorities(NamedTuple):
    tree: PyTree
    highest: Float[Array, ""]
    """The largest error so far. A new step gets it, so that it is soon drawn."""
    held: prebatching.Held | None


def create(sampler: Prioritised, rows: int, prebatch: bool) -> Priorities:
    held = prebatching.create(rows) if prebatch else None
    return Priorities(sampler.create(), jnp.float32(1), held)


def after_storing(
    priorities: Priorities, sampler: Prioritised, rows: Int[Array, "copies 3"]
) -> Priorities:
    """`rows` are each copy's new step, and the two after it, often the same, that hold no step."""
    errors = jnp.where(jnp.arange(3) == 0, priorities.highest, jnp.full(rows.shape, NEVER))
    wanted = (jnp.arange(3) < 2) | (rows[:, 1:2] != rows[:, 2:])
    return _overwritten(priorities, sampler, rows.ravel(), errors.ravel(), wanted.ravel())


def after_restarting(
    priorities: Priorities, sampler: Prioritised, rows: Int[Array, "copies"]
) -> Priorities:
    """`rows` hold the new episodes' first observations, and no step yet."""
    return _overwritten(priorities, sampler, rows, jnp.full(rows.shape, NEVER), rows >= 0)


def _overwritten(
    priorities: Priorities, sampler: Prioritised, rows: Array, errors: Array, wanted: Array
) -> Priorities:
    tree, highest, held = priorities
    if held is not None:
        held, tree = prebatching.release(held, sampler, tree)
    return Priorities(sampler.assign(tree, rows, errors, wanted), highest, held)


def after_learning(
    priorities: Priorities,
    sampler: Prioritised,
    rows: Int[Array, "batch"],
    errors: Float[Array, "batch"],
    learned: Bool[Array, "batch"],
) -> Priorities:
    """A row that gave nothing to learn, since its history is overwritten, is never drawn again."""
    tree, highest, held = priorities
    errors = jnp.where(learned, errors, NEVER)
    if len(rows) == 1:
        # XLA turns a scatter of one row into another operation, for which it copies the array.
        rows, errors = rows.repeat(2), errors.repeat(2)
    wanted = ~seen_again(rows)
    if held is None:
        tree = sampler.assign(tree, rows, errors, wanted)
    else:
        held = prebatching.hold(held, rows, errors, wanted)
    return Priorities(tree, jnp.maximum(highest, errors.max()), held)


def importance_weights(
    log_chances: Float[Array, "batch"], beta: Float[Array, ""]
) -> Float[Array, "batch"]:
    """P(i)^−β, scaled so that the batch's largest is 1 (Schaul 2016)."""
    return jnp.exp(beta * (log_chances.min() - log_chances))
