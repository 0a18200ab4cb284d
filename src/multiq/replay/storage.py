"""A ring of slots for each copy of the environment, in time order.

A slot holds an observation and what followed it. The next observation is the next slot's, so each
is stored once. Two kinds of slot hold an observation that nothing followed: the last one of an
episode that was cut short, and the newest one. Both are `NO_STEP`, so one rule stops a window at a
time limit and at the write position.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

# The columns of `Replay.steps`, which are one array so that they are one write and one gather.
ACTION, REWARD, KIND = range(3)
# A PAUSED step is an ending for a target, such as a lost life, and no ending for a history.
NO_STEP, CONTINUED, TERMINATED, PAUSED = range(4)


class Replay(NamedTuple):
    """The rings lie end to end, since XLA is quickest with one index: copy × slots + slot."""

    observations: PyTree
    """Arrays of shape (rows, ...), each in its own dtype."""
    steps: Float[Array, "rows 3"]
    newest: Int[Array, "copies"]
    """How many slots each copy has moved on by. Modulo `slots`, its newest observation's slot."""

    @property
    def copies(self) -> int:
        return len(self.newest)

    @property
    def slots(self) -> int:
        return len(self.steps) // self.copies

    @property
    def filled(self) -> Int[Array, ""]:
        """The slots of a ring that may hold a step."""
        return jnp.clip(self.newest.max(), 1, self.slots)


class Steps(NamedTuple):
    """One step of every copy, taken from its newest observation."""

    action: Int[Array, "copies"]
    reward: Float[Array, "copies"]
    terminated: Bool[Array, "copies"]
    """Nothing that follows counts towards this step's value, even if its episode goes on."""
    ended: Bool[Array, "copies"]
    observation: PyTree
    """What the action led to."""
    acts_on: PyTree
    """What the next action is chosen from: the same, or a new episode's first observation."""

    @property
    def cut(self) -> Bool[Array, "copies"]:
        return self.ended & ~self.terminated


def slots_for(capacity: int, copies: int) -> int:
    return -(-capacity // copies)


def create(first_observations: PyTree, capacity: int) -> Replay:
    copies = len(jax.tree.leaves(first_observations)[0])
    slots = slots_for(capacity, copies)

    def rings(first: Array) -> Array:
        return jnp.zeros((copies * slots, *first.shape[1:]), first.dtype).at[::slots].set(first)

    return Replay(
        observations=jax.tree.map(rings, first_observations),
        steps=jnp.zeros((copies * slots, 3), jnp.float32),
        newest=jnp.zeros(copies, jnp.int32),
    )


def written_rows(replay: Replay, steps: Steps) -> Int[Array, "copies 3"]:
    """Where `add` puts each copy's step, what it led to, and the newest observation.

    Without a cut the last two are one slot, which is then given the same value twice.
    """
    positions = jnp.stack([replay.newest, replay.newest + 1, replay.newest + 1 + steps.cut], axis=1)
    starts = jnp.arange(replay.copies, dtype=jnp.int32)[:, None] * replay.slots
    return starts + jax.lax.rem(positions, jnp.int32(replay.slots))


def restarted(replay: Replay, first_observations: PyTree) -> Replay:
    """With a new episode for every copy. Its newest observation stays, as a cut one's last."""
    replay = replay._replace(newest=replay.newest + 1)
    rows = newest_rows(replay)
    return replay._replace(
        observations=jax.tree.map(
            lambda ring, first: ring.at[rows].set(first), replay.observations, first_observations
        ),
        steps=replay.steps.at[rows].set(NO_STEP),
    )


def newest_rows(replay: Replay, back: int = 0) -> Int[Array, "copies"]:
    starts = jnp.arange(replay.copies, dtype=jnp.int32) * replay.slots
    return starts + jax.lax.rem(replay.newest - back, jnp.int32(replay.slots))


def add(replay: Replay, steps: Steps) -> Replay:
    rows = written_rows(replay, steps)

    def write(ring: Array, at: Array, values: Array) -> Array:
        return ring.at[at].set(values, mode="promise_in_bounds", wrap_negative_indices=False)

    def write_observations(ring: Array, reached: Array, acts_on: Array) -> Array:
        following = jax.vmap(jnp.where)(steps.cut, reached, acts_on)
        return write(ring, rows[:, 1:], jnp.stack([following, acts_on], axis=1))

    kind = jnp.where(steps.terminated, jnp.where(steps.ended, TERMINATED, PAUSED), CONTINUED)
    taken = jnp.stack([steps.action, steps.reward, kind], axis=1, dtype=jnp.float32)
    return Replay(
        observations=jax.tree.map(
            write_observations, replay.observations, steps.observation, steps.acts_on
        ),
        steps=write(replay.steps, rows, jnp.pad(taken[:, None], ((0, 0), (0, 2), (0, 0)))),
        newest=replay.newest + 1 + steps.cut,
    )
