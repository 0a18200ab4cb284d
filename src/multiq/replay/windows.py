"""Reading windows of consecutive steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from multiq.replay.storage import ACTION, CONTINUED, KIND, REWARD, TERMINATED, Replay


class Windows(NamedTuple):
    """Up to `n` steps of one episode of one copy, for each item of a batch."""

    first_observation: PyTree
    first_action: Int[Array, "batch"]
    rewards: Float[Array, "batch n"]
    """Zero from `length` on."""
    length: Int[Array, "batch"]
    """0 where the window began at a slot that holds no step. Such an item must not be learned."""
    terminated: Bool[Array, "batch"]
    last_observation: PyTree
    """The observation after `length` steps. It has no meaning where `terminated`."""


def read(replay: Replay, copy: Int[Array, "batch"], slot: Int[Array, "batch"], n: int) -> Windows:
    slots = replay.slots

    def gather(rings: Array, first_row: Array, at: Array) -> Array:
        rows = first_row + jnp.where(at >= slots, at - slots, at)
        return rings.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def observations(at: Array) -> PyTree:
        return jax.tree.map(lambda rings: gather(rings, copy * slots, at), replay.observations)

    offsets = jnp.arange(n, dtype=jnp.int32)
    steps = gather(replay.steps, copy[:, None] * slots, slot[:, None] + offsets)
    kind = steps[..., KIND]
    # Twice the offset of the first slot that didn't continue, plus one if it terminated.
    stop = jnp.where(kind == CONTINUED, 2 * n, 2 * offsets + (kind == TERMINATED)).min(axis=1)
    length = (stop + 1) >> 1
    return Windows(
        first_observation=observations(slot),
        first_action=steps[:, 0, ACTION].astype(jnp.int32),
        rewards=jnp.where(offsets < length[:, None], steps[..., REWARD], 0.0),
        length=length,
        terminated=(stop & 1) == 1,
        last_observation=observations(slot + length),
    )
