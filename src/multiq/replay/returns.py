"""The discounted return from each stored step to its episode's end, written once at that end."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from multiq.replay.indexing import exact_product, put, take
from multiq.replay.storage import REWARD, Replay

# Steps that are summed in one product.
CHUNK = 64


class Returns(NamedTuple):
    values: Float[Array, "rows"]
    begun: Int[Array, "copies"]
    """Where each copy's running episode began, counted as `Replay.newest` is."""


def create(replay: Replay) -> Returns:
    return Returns(jnp.zeros(len(replay.steps), jnp.float32), jnp.zeros_like(replay.newest))


def write(
    returns: Returns,
    replay: Replay,
    terminated: Bool[Array, "copies"],
    cut: Bool[Array, "copies"],
    gamma: float,
    last_value: Callable[[Int[Array, ""]], Float[Array, ""]],
) -> Returns:
    """For each episode that has just ended. Its `last_value` completes a cut one."""
    back = np.arange(CHUNK, dtype=np.int32)
    discounts = np.tril(gamma ** abs(back[:, None] - back)).astype(np.float32)
    discounts_after = (gamma ** (back + 1)).astype(np.float32)
    slots = replay.slots

    def waiting(returns: Returns) -> Bool[Array, "copies"]:
        return (terminated | cut) & (returns.begun < replay.newest)

    def write_episode(returns: Returns) -> Returns:
        copy = waiting(returns).argmax().astype(jnp.int32)
        newest, is_cut = replay.newest[copy], cut[copy]
        first = jnp.maximum(returns.begun[copy], newest - slots + 1)

        def write_chunk(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            values, stop, following = carry
            positions = stop - 1 - back
            rows = copy * slots + jax.lax.rem(jnp.maximum(positions, first), slots)
            rewards = take(replay.steps, rows)[:, REWARD]
            sums = exact_product(discounts, rewards) + discounts_after * following
            values = put(values, jnp.where(positions >= first, rows, len(values)), sums)
            return values, stop - CHUNK, sums[-1]

        # A cut episode's last observation has a slot of its own.
        end = returns.values, newest - is_cut, jnp.where(is_cut, last_value(copy), 0.0)
        values, _, _ = jax.lax.while_loop(lambda carry: carry[1] > first, write_chunk, end)
        return Returns(values, returns.begun.at[copy].set(newest))

    return jax.lax.while_loop(lambda returns: waiting(returns).any(), write_episode, returns)


def read(
    returns: Returns, replay: Replay, rows: Int[Array, "items"]
) -> tuple[Float[Array, "items"], Bool[Array, "items"]]:
    """The returns, and whether each row's episode has ended, without which it has none."""
    slots = replay.slots
    copy = jax.lax.div(rows, slots)
    newest = take(replay.newest, copy)
    age = jax.lax.rem(jax.lax.rem(newest, slots) + slots - (rows - copy * slots), slots)
    return take(returns.values, rows), age > newest - take(returns.begun, copy)
