"""One copy of any environment, played from Python, that can also be looked at."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from numpy.typing import NDArray

from multiq.agent.randomness import as_keys, step_keys
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment
from multiq.envs.histories import History, Recall, as_history
from multiq.envs.host.atari import Atari
from multiq.envs.host.copies import Copies, Env, guarded
from multiq.envs.host.environment import HostEnvironment, PythonEnvironment
from multiq.envs.host.episodes import OVER, REWARD, SCORE, HostEpisodes
from multiq.envs.making import AnyEnvironment
from multiq.errors import UsageError
from multiq.games.game import Game

Image = NDArray[np.uint8]
Compile = Callable[[Any], Any]
RGB = "rgb_array"


class Reached(NamedTuple):
    score: float
    over: bool


class Camera(Protocol):
    def history(self) -> History:
        """What the agent sees now, as a batch of one."""

    def step(self, action: int) -> Reached: ...

    def render(self) -> Image | None:
        """The picture for people, if the environment has one."""

    def own_picture(self) -> Image | None:
        """The observation in all its colours and pixels, where those are known."""

    def close(self) -> None: ...


def open_camera(
    settings: Settings, environment: AnyEnvironment, compiled: Compile, words: Any, film: bool
) -> Camera:
    """`words` are the episode's random pair. Without `film`, it is not asked to render."""
    if isinstance(environment, Environment):
        return JaxCamera(environment, compiled, words)
    return HostCamera(settings, environment, compiled, words, film)


def can_render(environment: AnyEnvironment) -> bool:
    if isinstance(environment, Environment):
        return _artist(environment.env) is not None
    if isinstance(environment, PythonEnvironment):
        with closing(environment.make()) as env:
            return _offers_pictures(env)
    return True


def _artist(rules: Any) -> Callable[[Any], Any] | None:
    if isinstance(rules, Game) and not find_spec(rules.art_module()):
        return None
    return getattr(rules, "render", None)


class JaxCamera:
    def __init__(self, environment: Environment, compiled: Compile, words: Any) -> None:
        self.environment, self.words, self.artist = environment, words, _artist(environment.env)
        self._step = compiled(self._stepped)
        self.episode = compiled(self._begun)(words)

    def history(self) -> History:
        return _history(self.episode.observation, self.episode.earlier)

    def step(self, action: int) -> Reached:
        self.episode, outcome = self._step(self.episode, np.int32(action), self.words)
        return Reached(float(outcome.score), bool(outcome.ended))

    def render(self) -> Image | None:
        return _checked(guarded("render", self.artist, self._state())) if self.artist else None

    def own_picture(self) -> Image | None:
        rules = self.environment.env
        if not (isinstance(rules, Game) and rules.observation_space.dtype == np.uint8):
            return None
        picture = np.asarray(_observed(rules, self._state()))
        return picture if picture.shape[2:] == (3,) else None

    def close(self) -> None:
        """A JAX environment holds nothing."""

    def _state(self) -> Any:
        return jax.device_get(self.environment.unpack(self.episode.state))

    def _begun(self, words: Any) -> Any:
        return self.environment.begin(as_keys(words))

    def _stepped(self, episode: Any, action: Any, words: Any) -> Any:
        return self.environment.step(episode, action, step_keys(words, episode.length + 1))


@partial(jax.jit, static_argnums=0)
def _observed(rules: Game[Any], state: Any) -> Any:
    return rules.observe(state)


class HostCamera:
    def __init__(
        self,
        settings: Settings,
        environment: HostEnvironment,
        compiled: Compile,
        words: Any,
        film: bool,
    ) -> None:
        spaces, self.recall = environment.spaces, Recall(settings.network)
        self.env: Env | None = None
        self.screen = environment.open_screen() if isinstance(environment, Atari) else None
        if isinstance(environment, PythonEnvironment):
            copies = Copies(partial(_filmed, environment) if film else environment.make, spaces, 1)
            self.env = copies.envs[0] if film and _offers_pictures(copies.envs[0]) else None
        group = environment.open(1, in_step=True) if self.screen else copies
        self.played = HostEpisodes(group, spaces, environment.step_limit, settings.shaping)
        seeds = {0: int(words[0])}
        self.played.begin(seeds)
        self._shown = self.screen and self.screen.begin(seeds)()
        self._seen = compiled(self.recall.begin)(self._parts())
        self._after = compiled(self.recall.after)

    def history(self) -> History:
        return _history(*self._seen)

    def step(self, action: int) -> Reached:
        (outcome,) = self.played.step({0: action})
        self._shown = self.screen and self.screen.step({0: action})()
        reward = np.float32(outcome[REWARD])
        self._seen = self._after(*self._seen, self._parts(), np.int32(action), reward)
        return Reached(outcome[SCORE], bool(outcome[OVER]))

    def render(self) -> Image | None:
        return _checked(guarded("render", self.env.render)) if self.env else self.own_picture()

    def own_picture(self) -> Image | None:
        return self._shown.observations[0][0] if self._shown else None

    def close(self) -> None:
        self.played.group.close()
        if self.screen:
            self.screen.close()

    def _parts(self) -> Any:
        return tuple(part[0].copy() for part in self.played.observations)


def _offers_pictures(env: Env) -> bool:
    return env.render_mode == RGB or RGB in env.metadata.get("render_modes", ())


def _filmed(environment: PythonEnvironment) -> Env:
    env = environment.make()
    if env.render_mode == RGB or not _offers_pictures(env):
        return env
    with suppress(TypeError):
        filmed = environment.make(render_mode=RGB)
        env.close()
        return filmed
    # A function that takes no mode. Most environments read it only when they render.
    env.unwrapped.render_mode = RGB
    return env


def _history(observation: Any, earlier: Any) -> History:
    observation, earlier = jax.tree.map(lambda a: np.asarray(a)[None], (observation, earlier))
    return as_history(observation, earlier, np.concatenate)


def _checked(picture: Any) -> Image:
    array = np.asarray(picture)
    if array.ndim != 3 or array.shape[2] not in (3, 4) or array.dtype.kind not in "iuf":
        raise UsageError(
            f"The environment's render gave {array.dtype}{list(array.shape)}. It must give an "
            "array of height × width × 3, from 0 to 255."
        )
    return array[..., :3].astype(np.uint8)
