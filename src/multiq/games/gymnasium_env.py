"""A built-in game as a Gymnasium environment that can be put in any state."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import gymnasium
import jax
import numpy as np
from numpy.typing import NDArray

from multiq.errors import UsageError, did_you_mean
from multiq.games import packed
from multiq.games.game import Game

Observation = NDArray[Any]


class GameEnv(gymnasium.Env[Observation, int]):
    """`rules` names a `Game` as `module:class`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, rules: str, render_mode: str | None = None, **options: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"There is no render mode {render_mode!r}. Use 'rgb_array'.")
        self.render_mode = render_mode
        # Made first, because it checks the options.
        self._game: Game[Any] = resolve_name(rules)(**options)
        self._rules = packed.shared(rules, **options)
        self.observation_space = self._game.observation_space
        self.action_space = self._game.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        if unknown := options.keys() - {"state"}:
            raise UsageError(f"Unknown reset option {min(unknown)!r}. The only one is 'state'.")
        state = self._rules.draw(self._draw_seed())
        if fields := options.get("state"):
            state = self._with_fields(jax.device_get(state), fields)
            state = jax.device_get(self._game.completed(state, fields))
        self._packed, observation, score = self._rules.pack(state)
        return np.array(observation), {"score": np.asarray(score).item()}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise UsageError(f"{action!r} is not an action. Choose from {self.action_space}.")
        self._packed, observation, reward, terminated, info = self._rules.step(
            self._packed, action, self._draw_seed()
        )
        return observation, reward, terminated, False, info

    def render(self) -> Any:
        if not self.render_mode:
            return None
        return self._game.render(self._state())

    def get_state(self) -> dict[str, Any]:
        """The fields that `reset(options={"state": ...})` takes."""
        return {name: value.tolist() for name, value in self._settable(self._state()).items()}

    def _state(self) -> Any:
        return jax.device_get(self._rules.unpack(self._packed))

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)

    def _settable(self, state: Any) -> dict[str, Any]:
        hidden = self._game.bookkeeping
        return {name: value for name, value in state._asdict().items() if name not in hidden}

    def _with_fields(self, state: Any, fields: Mapping[str, Any]) -> Any:
        drawn = self._settable(state)
        if unknown := [name for name in fields if name not in drawn]:
            hint = did_you_mean(unknown[0], drawn, otherwise=f"The fields are {', '.join(drawn)}.")
            raise UsageError(f"Unknown state field {unknown[0]!r}. {hint}")
        return state._replace(
            **{name: checked_like(drawn[name], name, fields[name]) for name in fields}
        )


def checked_like(drawn: NDArray[Any], name: str, value: Any) -> NDArray[Any]:
    # As objects first, so that ragged rows are a wrong shape and not NumPy's error.
    if np.asarray(value, object).shape == drawn.shape:
        given = np.asarray(value)
        is_number = given.dtype.kind in "biuf" and np.isfinite(given).all()
        if is_number and np.allclose(given.astype(drawn.dtype), given):
            return given.astype(drawn.dtype)
    raise UsageError(
        f"The state's {name} can't be {value!r}. It is {drawn.dtype} of shape {drawn.shape}."
    )
