"""Choosing the slots where windows begin."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, UInt32

from multiq.replay.storage import Replay


def uniform(
    replay: Replay, bits: UInt32[Array, "batch 2"]
) -> tuple[Int[Array, "batch"], Int[Array, "batch"]]:
    """A copy and a slot for each pair of random words. Every stored step is equally likely.

    That holds to within a share of slots / 2³², the bias of a remainder.

    A draw may land on a slot that holds no step. It gives an empty window rather than a retry, so
    sampling takes a fixed time.
    """
    filled = jnp.clip(replay.newest.max(), 1, replay.slots)
    copy = jax.lax.rem(bits[:, 0], jnp.uint32(replay.copies))
    slot = jax.lax.rem(bits[:, 1], filled.astype(jnp.uint32))
    return copy.astype(jnp.int32), slot.astype(jnp.int32)
