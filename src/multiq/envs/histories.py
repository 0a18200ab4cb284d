"""What an agent remembers of an episode, alike in training, in evaluation and in a user's hands."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from multiq.config.schema import NetworkSettings

Observation = tuple[Array, ...]
"""An array for each part. With `previous_step`, the action and the reward before it follow."""
History = tuple[Array, ...]
"""Observations whose arrays have the shape (frames, batch, ...), oldest first."""

NO_ACTION = -1


class Recall:
    """Gives one copy's observation and the earlier ones. The first fills those that it lacks."""

    def __init__(self, network: NetworkSettings) -> None:
        self.frames, self.previous_step = network.frames, network.previous_step
        self.remembers = self.frames > 1 or self.previous_step

    def begin(self, parts: Observation) -> tuple[Observation, Observation | None]:
        observation = self.joined(parts, NO_ACTION, 0.0)
        if self.frames == 1:
            return observation, None
        return observation, tuple(jnp.repeat(a[None], self.frames - 1, axis=0) for a in observation)

    def after(
        self,
        observation: Observation,
        earlier: Observation | None,
        parts: Observation,
        action: ArrayLike | None = None,
        reward: ArrayLike | None = None,
    ) -> tuple[Observation, Observation | None]:
        if earlier is not None:
            pairs = zip(earlier, observation, strict=True)
            earlier = tuple(jnp.concatenate([older[1:], last[None]]) for older, last in pairs)
        return self.joined(parts, action, reward), earlier

    def joined(
        self, parts: Observation, action: ArrayLike | None, reward: ArrayLike | None
    ) -> Observation:
        if not self.previous_step:
            return parts
        return (*parts, jnp.asarray(action, jnp.int32), jnp.asarray(reward, jnp.float32))


def as_history(
    observations: Observation, earlier: Observation | None, join: Any = jnp.concatenate
) -> History:
    """From a batch of what `Recall` gives."""
    if earlier is None:
        return tuple(part[None] for part in observations)
    pairs = zip(earlier, observations, strict=True)
    return tuple(join([older.swapaxes(0, 1), last[None]]) for older, last in pairs)
