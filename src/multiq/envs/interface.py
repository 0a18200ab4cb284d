"""What a JAX environment must offer."""

from typing import Any, Protocol, runtime_checkable

import gymnasium
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree


@runtime_checkable
class JaxEnv(Protocol):
    """Pure functions for one copy of an environment. multiq batches, limits and resets it.

    An optional attribute `step_limit` cuts episodes after that many steps. For videos, an optional
    `render(state)` is given NumPy arrays and returns a picture, and `action_names` label the bars.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]

    def reset(self, key: PRNGKeyArray, /) -> tuple[PyTree, PyTree]:
        """Return the first `state, observation` of an episode."""

    def step(
        self, state: PyTree, action: Int[Array, "..."], key: PRNGKeyArray, /
    ) -> tuple[PyTree, PyTree, ArrayLike, ArrayLike, ArrayLike, dict[str, Any]]:
        """Return `state, observation, reward, terminated, truncated, info`, without resetting.

        `info["score"]`, if there is one, is the episode's score so far. `info["won"]`, if there is
        one, says that a termination is no loss.
        """
