"""A built-in game as a Gymnasium environment that can be put in any state."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import gymnasium
import jax
import numpy as np
from numpy.typing import NDArray

from multiq.errors import UsageError, did_you_mean

Observation = NDArray[Any]


class GameEnv(gymnasium.Env[Observation, int]):
    """`rules` names the game as `module:class`. Its artwork is `draw` in `module_art`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, rules: str, render_mode: str | None = None, **options: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"There is no render mode {render_mode!r}. Use 'rgb_array'.")
        self.render_mode = render_mode
        game = resolve_name(rules)(**options)
        self.observation_space = game.observation_space
        self.action_space = game.action_space
        self._art = f"{type(game).__module__}_art"
        self._reset = jax.jit(lambda seed: game.reset(jax.random.key(seed))[0])
        self._step = jax.jit(lambda state, move, seed: game.step(state, move, jax.random.key(seed)))
        self._observe = jax.jit(game.observe)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        if unknown := options.keys() - {"state"}:
            raise UsageError(f"Unknown reset option {min(unknown)!r}. The only one is 'state'.")
        self._state = _with_fields(self._reset(self._draw_seed()), options.get("state", {}))
        return np.array(self._observe(self._state)), {"score": 0}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise UsageError(f"{action!r} is not an action. Choose from {self.action_space}.")
        self._state, observation, reward, terminated, _, info = self._step(
            self._state, np.int32(action), self._draw_seed()
        )
        score = {"score": int(info["score"])}
        return np.array(observation), float(reward), bool(terminated), False, score

    def render(self) -> Any:
        return import_module(self._art).draw(self._state) if self.render_mode else None

    def get_state(self) -> dict[str, Any]:
        """The fields that `reset(options={"state": ...})` takes."""
        return {name: value.tolist() for name, value in _settable(self._state).items()}

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


def _settable(state: Any) -> dict[str, jax.Array]:
    return {name: value for name, value in state._asdict().items() if name != "score"}


def _with_fields(state: Any, fields: Mapping[str, Any]) -> Any:
    drawn = _settable(state)
    for name, value in fields.items():
        if name not in drawn:
            hint = did_you_mean(name, drawn, otherwise=f"The fields are {', '.join(drawn)}.")
            raise UsageError(f"Unknown state field {name!r}. {hint}")
        given, like = np.asarray(value), drawn[name]
        fits = (
            given.dtype.kind in "biuf"
            and given.shape == like.shape
            and np.isfinite(given).all()
            and np.allclose(given.astype(like.dtype), given)
        )
        if not fits:
            raise UsageError(
                f"The state's {name} can't be {value!r}. It is {like.dtype} of shape {like.shape}."
            )
        state = state._replace(**{name: jax.device_put(given.astype(like.dtype))})
    return state
