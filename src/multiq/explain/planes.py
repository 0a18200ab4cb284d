"""The states of a Q-map: a plane of points, and the agent's history at each."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from multiq.agent.randomness import as_keys
from multiq.envs.describing import bounds_of
from multiq.envs.episodes import Environment, Episode
from multiq.envs.histories import History, as_history
from multiq.errors import UsageError, checked_number, did_you_mean
from multiq.explain.playing import play
from multiq.explain.scenes import SCENES, Point, Scene
from multiq.explain.subject import Subject
from multiq.networks.scaling import LARGEST_REAL_RANGE

SAMPLES = 200
STEPS_WATCHED = 500


class Axis(NamedTuple):
    name: str
    centres: NDArray[np.float64]

    @property
    def edges(self) -> tuple[float, float]:
        half = (self.centres[1] - self.centres[0]) / 2 if len(self.centres) > 1 else 0.5
        return self.centres[0] - half, self.centres[-1] + half


class Plane(NamedTuple):
    x: Axis
    y: Axis
    histories: Callable[[Array], tuple[History, Array]]
    """For a batch of points, with whether each could be reached."""
    scene: Scene | None = None


def game_plane(subject: Subject, seed: int | None, state: Mapping[str, Any]) -> Plane:
    environment, network = subject.environment, subject.settings.network
    assert isinstance(environment, Environment)
    key = as_keys(jnp.asarray(subject.episode_words(seed)[0]))
    scene = SCENES[type(subject.rules)](subject.rules, key, state)
    steps = network.frames - 1 + network.previous_step
    # An action that the agent lacks becomes its first, and the point may then not be reached.
    numbers = np.zeros(subject.spaces.own_action_count, np.int32)
    numbers[subject.spaces.kept_actions] = range(subject.spaces.action_count)

    def step(episode: Episode, action: Array) -> tuple[Episode, Array]:
        episode, outcome = environment.step(episode, jnp.asarray(numbers)[action], key)
        return episode, outcome.ended

    def reach(point: Point) -> tuple[Episode, Array]:
        earlier, actions = scene.before(point, steps)
        earlier = jax.tree.map(lambda a, like: jnp.asarray(a, like.dtype), earlier, scene.first)
        first = environment.begin_at(earlier, scene.game.observe(earlier))
        episode, ended = jax.lax.scan(step, first, actions)
        return episode, scene.is_at(environment.unpack(episode.state), point) & ~ended.any()

    def histories(points: Array) -> tuple[History, Array]:
        episodes, possible = jax.vmap(reach)(points)
        return as_history(episodes.observation, episodes.earlier), possible

    x, y = ((np.arange(side * scene.samples) + 0.5) / scene.samples for side in scene.size)
    return Plane(Axis(f"the {scene.subject}'s x", x), Axis("its y", y), histories, scene)


class Dimension(NamedTuple):
    name: str
    part: int
    place: int


def vector_plane(
    subject: Subject, seed: int | None, chosen: Sequence[int | str | None], limits: Sequence[Any]
) -> Plane:
    """The other numbers are those of the middle of an episode. Its history is moved as a whole."""
    if not subject.number_parts:
        raise UsageError("x and y pick from an observation's numbers, and this one is all picture.")
    watched = [moment.history for moment in play(subject, seed, STEPS_WATCHED)]
    held, every = watched[(len(watched) - 1) // 2], _dimensions(subject)
    picked = [None if asked is None else _find(asked, every) for asked in chosen]
    spare = (dimension for dimension in every if dimension not in picked)
    dimensions = [d for given in picked if (d := given or next(spare, None))]
    if len(set(dimensions)) < len(dimensions):
        raise UsageError(f"x and y are both {dimensions[0].name}. Choose two different ones.")
    axes = [_axis(subject, d, watched, own) for d, own in zip(dimensions, limits, strict=False)]

    def histories(points: Array) -> tuple[History, Array]:
        parts = [jnp.repeat(part, len(points), axis=1) for part in held]
        for column, (_, index, place) in enumerate(dimensions):
            flat, wanted = parts[index].reshape(*parts[index].shape[:2], -1), points[:, column]
            if jnp.issubdtype(flat.dtype, jnp.floating):
                wanted += flat[:, :, place] - flat[-1, :, place]
            parts[index] = (
                flat.at[:, :, place].set(wanted.astype(flat.dtype)).reshape(parts[index].shape)
            )
        return tuple(parts), jnp.ones(len(points), bool)

    return Plane(axes[0], axes[1] if axes[1:] else Axis("", np.zeros(1)), histories)


def _dimensions(subject: Subject) -> list[Dimension]:
    found = []
    for index in subject.number_parts:
        part = subject.spaces.parts[index]
        size, stem = math.prod(part.shape), ".".join(map(str, part.path))
        stem = stem if stem and not stem.isdigit() else part.name
        found += [Dimension(stem + f"[{n}]" * (size > 1), index, n) for n in range(size)]
    return found


def _find(asked: int | str, every: list[Dimension]) -> Dimension:
    if not isinstance(asked, str):
        return every[checked_number("A dimension", asked, 0, len(every) - 1)]
    names = {dimension.name: dimension for dimension in every}
    if asked not in names:
        hint = did_you_mean(
            asked, names, otherwise=f"Give a number, or a name such as {every[0].name}."
        )
        raise UsageError(f"The observation has no {asked!r}. {hint}")
    return names[asked]


def _axis(subject: Subject, dimension: Dimension, watched: list[History], limits: Any) -> Axis:
    part = subject.spaces.parts[dimension.part]
    low, high = (
        end[dimension.place] for end in bounds_of(subject.environment.observation_space, part)
    )
    if limits is not None:
        match np.asarray(limits).tolist():
            case [int() | float() as least, int() | float() as most] if 0 < most - least < math.inf:
                whole = np.dtype(part.dtype).kind != "f"
                low, high = (max(least, low), min(most, high)) if whole else (least, most)
            case _:
                raise UsageError(f"The range of {dimension.name} is two numbers. Give [low, high].")
    elif not 0 < high - low < LARGEST_REAL_RANGE:
        # Unbounded: what the episode covered, and as much again on each side.
        seen = [float(history[dimension.part][-1].ravel()[dimension.place]) for history in watched]
        margin = max(seen) - min(seen) or 1
        low, high = max(min(seen) - margin, low), min(max(seen) + margin, high)
    if np.dtype(part.dtype).kind == "f":
        return Axis(dimension.name, np.linspace(low, high, SAMPLES))
    if high < math.ceil(low):
        raise UsageError(f"The range holds no value of {dimension.name}. Widen it.")
    stride = math.ceil((high - low + 1) / (4 * SAMPLES))
    return Axis(
        dimension.name, np.arange(math.ceil(low), math.floor(high) + 1, stride, dtype=float)
    )
