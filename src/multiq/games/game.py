"""What a built-in game offers beyond a JAX environment: a state that can be set and drawn."""

from abc import ABC, abstractmethod
from collections.abc import Container
from importlib import import_module
from typing import Any

import gymnasium
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from multiq.config.users_code import USER_PREFIX

type Step[State] = tuple[State, Array, Float[Array, ""], Bool[Array, ""], bool, dict[str, Any]]


class Game[State](ABC):
    """Its state is a named tuple of arrays, whose whole numbers stay below 2²⁴.

    Its artwork is `draw(state)` in `MODULE_art`, which is given NumPy arrays.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    step_limit: int
    bookkeeping: tuple[str, ...] = ()
    """Fields of the state that users neither read nor set."""
    action_names: tuple[str, ...] = ()

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]: ...

    @abstractmethod
    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Step[State]: ...

    @abstractmethod
    def observe(self, state: State) -> Array: ...

    @abstractmethod
    def score(self, state: State) -> Array: ...

    def art_module(self) -> str:
        # A file that the settings name is imported under another name.
        return f"{type(self).__module__.removeprefix(USER_PREFIX)}_art"

    def render(self, state: State) -> Any:
        return import_module(self.art_module()).draw(state)

    def completed(self, state: State, given: Container[str]) -> State:
        """After the `given` fields of a fresh state were set: make the others follow them."""
        return state
