"""Reading windows of consecutive steps, with the histories at their two ends.

A history never reaches into another episode: the episode's first observation fills its front.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from multiq.replay.indexing import once, take
from multiq.replay.storage import ACTION, CONTINUED, KIND, NO_STEP, PAUSED, REWARD, Replay

NO_ACTION = -1


class Windows(NamedTuple):
    """Items to learn from, each up to `n` steps of one episode of one copy.

    A drawn row gives one item, or one for each frame of its history. They are ordered by frame.
    """

    first_history: PyTree
    """Arrays of shape (frames, batch, ...), oldest first."""
    first_row: Int[Array, "items"]
    first_action: Int[Array, "items"]
    rewards: Float[Array, "items n"]
    """Zero from `length` on."""
    length: Int[Array, "items"]
    """0 where there is no step, or its history is overwritten. Such an item must not be learned."""
    terminated: Bool[Array, "items"]
    last_history: PyTree
    """The history after `length` steps. It has no meaning where `terminated`."""
    last_action: Int[Array, "items"]
    """The action taken from there, or `NO_ACTION` after a cut and at the newest observation."""
    last_item: Int[Array, "items"] | None = None
    """With an item for each frame: which of `last_history`'s each one's steps lead to."""


class _Around:
    """Reads slots at offsets from some drawn rows, going round their rings."""

    def __init__(self, replay: Replay, rows: Int[Array, "batch"]) -> None:
        self.replay = replay
        self.copy = jax.lax.div(rows, replay.slots) if replay.copies > 1 else jnp.zeros_like(rows)
        self.slot = rows - self.copy * replay.slots

    def rows(self, offsets: Array | int) -> Array:
        slots, slot = self.replay.slots, self.slot + offsets
        slot = jnp.where(slot >= slots, slot - slots, jnp.where(slot < 0, slot + slots, slot))
        return self.copy * slots + slot

    def steps(self, offsets: Array) -> Array:
        return take(self.replay.steps, self.rows(offsets))

    def goes_on(self, offsets: Array) -> Array:
        """Whether the slot after is of the same episode."""
        kind = self.steps(offsets)[..., KIND]
        return (kind == CONTINUED) | (kind == PAUSED)

    def observations(self, offsets: Array) -> PyTree:
        return jax.tree.map(
            lambda ring: take(ring, once(self.rows(offsets))), self.replay.observations
        )

    def episode_before(self, most: int) -> tuple[Int[Array, "batch"], Bool[Array, "batch"]]:
        """How many of the `most` slots before are of the same episode, and whether that is sure."""
        if not most:
            return jnp.zeros_like(self.slot), jnp.ones(len(self.slot), bool)
        reach = _leading(self.goes_on(-1 - _column(most)))
        newest, slots = take(self.replay.newest, self.copy), self.replay.slots
        met_newest = self.rows(-1 - reach) == self.copy * slots + jax.lax.rem(newest, slots)
        return reach, (reach == most) | ~met_newest | (newest < slots)

    def windows(self, starts: Int[Array, "batch"], n: int) -> tuple[Array, ...]:
        """The first action, rewards, length and termination of the steps from these offsets."""
        offsets = _column(n)
        steps = self.steps(starts + offsets)
        kind = steps[..., KIND]
        # Twice the offset of the first slot that didn't continue, plus one if it terminated.
        stop = jnp.where(kind == CONTINUED, 2 * n, 2 * offsets + (kind != NO_STEP)).min(axis=0)
        length = (stop + 1) >> 1
        rewards = jnp.where(offsets < length, steps[..., REWARD], 0.0).T
        return steps[0, :, ACTION].astype(jnp.int32), rewards, length, (stop & 1) == 1

    def action(self, offsets: Array) -> Array:
        step = self.steps(offsets)
        return jnp.where(step[..., KIND] == NO_STEP, NO_ACTION, step[..., ACTION].astype(jnp.int32))


def read(replay: Replay, rows: Int[Array, "batch"], n: int, frames: int = 1) -> Windows:
    """The window that begins at each row. A negative row gives an empty one."""
    around = _Around(replay, jnp.maximum(rows, 0))
    reach, whole = around.episode_before(frames - 1)
    action, rewards, length, terminated = around.windows(jnp.zeros_like(rows), n)
    offsets = _column(frames) - (frames - 1)
    return Windows(
        first_history=around.observations(jnp.maximum(offsets, -reach)),
        first_row=around.rows(0),
        first_action=action,
        rewards=rewards,
        length=jnp.where(whole & (rows >= 0), length, 0),
        terminated=terminated,
        last_history=around.observations(jnp.maximum(offsets + length, -reach)),
        last_action=around.action(length),
    )


def read_sequences(
    replay: Replay,
    rows: Int[Array, "batch"],
    n: int,
    frames: int,
    trained: int,
    words: UInt32[Array, "batch"],
) -> Windows:
    """A window at each of the last `trained` frames of a history that runs on from each row.

    It runs forward, because a frame chosen for what came after it would never be an ending, and
    would learn too high a value. From an episode's first step it starts a random number of frames
    early, so that the filled histories that the agent acts on there are trained too.
    """
    around = _Around(replay, jnp.maximum(rows, 0))
    reach, whole = around.episode_before(max(frames - trained, 1))
    start = jnp.where(reach == 0, -jax.lax.rem(words, jnp.uint32(trained)).astype(jnp.int32), 0)
    ahead = _leading(around.goes_on(_column(trained)))

    places = start + _column(trained)
    starts = jnp.clip(places, 0, ahead)
    action, rewards, length, terminated = jax.vmap(around.windows, (0, None))(starts, n)
    # Frames past the end repeat the last, so that they read nothing of another episode.
    offsets, end = start + _column(frames) - (frames - trained), starts[-1] + length[-1]
    # The later history is n steps on, or fewer where the episode's stored steps run out.
    shift = jnp.where(terminated, n, starts + length).min(axis=0).clip(max=n)
    last_frame = jnp.maximum(starts + length - (start + shift), 0)
    items = Windows(
        first_history=None,
        first_row=around.rows(starts),
        first_action=action,
        rewards=rewards,
        length=jnp.where(whole & (rows >= 0) & (places == starts), length, 0),
        terminated=terminated,
        last_history=None,
        last_action=around.action(starts + length),
        last_item=last_frame * len(rows) + jnp.arange(len(rows), dtype=jnp.int32),
    )
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), items)._replace(
        first_history=around.observations(jnp.clip(offsets, -reach, ahead)),
        last_history=around.observations(jnp.clip(offsets + shift, -reach, end)),
    )


def _column(count: int) -> Int[Array, "count 1"]:
    return jnp.arange(count, dtype=jnp.int32)[:, None]


def _leading(flags: Bool[Array, "count batch"]) -> Int[Array, "batch"]:
    """How many of each column's first flags are true."""
    return jnp.where(flags, len(flags), _column(len(flags))).min(axis=0)
