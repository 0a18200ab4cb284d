"""Q-maps: an agent's values over a plane of states."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from multiq.errors import UsageError, checked_number, did_you_mean
from multiq.explain import figures
from multiq.explain.measuring import Measure, Show
from multiq.explain.planes import Plane, game_plane, vector_plane
from multiq.explain.scenes import SCENES
from multiq.explain.subject import Subject
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder, StoredRun
from multiq.training.trained import Agent, load

SURVEY_COLOURS = {"survey": "RdYlGn"}
MOST_IN_A_ROW = 6


class QMap(figures.Still):
    """`values` has a map for each of `steps`: rows go with `y` and columns with `x`.

    It is NaN where there is no such state, or where the agent's history could not lead there.
    """

    per_second = 2

    def __init__(
        self,
        subject: Subject,
        plane: Plane,
        maps: dict[int, NDArray[Any]],
        show: Show,
        colours: str,
    ) -> None:
        self.steps, self.values = list(maps), np.stack(list(maps.values()))
        self.x, self.y, self.show = plane.x.centres, plane.y.centres, show
        self._plane, self._colours, self._actions = plane, colours, subject.action_names

    def images(self) -> Iterator[Image.Image]:
        for index in range(len(self.steps)):
            with figures.styled():
                figure = self._draw([index])
            yield figures.as_image(figure)

    def _draw(self, chosen: Sequence[int] = ()) -> Figure:
        chosen, plane = chosen or range(len(self.steps)), self._plane
        columns = min(len(chosen), MOST_IN_A_ROW)
        rows, shape = (
            math.ceil(len(chosen) / columns),
            len(self.y) / len(self.x) if plane.scene else 0.8,
        )
        width = min(3.4, 4.2 / shape) * (1 if columns == 1 else 0.62)
        figure = figures.new_figure(
            columns * width + 1.1 + 0.5 * (not plane.scene), rows * (width * shape + 0.45)
        )
        panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
        for panel in panels[len(chosen) :]:
            panel.set_axis_off()
        for panel, index in zip(panels, chosen, strict=False):
            image = self._paint(panel, self.values[index])
            panel.set_title(f"step {self.steps[index]:,}")
        bar = figure.colorbar(image, ax=panels.tolist(), label=self._meaning(), aspect=25)
        bar.solids.set_alpha(1)  # type: ignore[union-attr]
        if self.show == "action":
            bar.set_ticks(range(len(self._actions)), labels=list(map(figures.plain, self._actions)))
            bar.minorticks_off()
        return figure

    def _paint(self, panel: Any, values: NDArray[Any]) -> Any:
        plane = self._plane
        style = {"interpolation": "nearest", **self._scale()}
        if not plane.scene:
            panel.set(xlabel=figures.plain(plane.x.name), ylabel=figures.plain(plane.y.name))
            panel.label_outer()
            if len(self.y) == 1:
                panel.set_yticks([])
            extent = (*plane.x.edges, *plane.y.edges)
            return panel.imshow(values, extent=extent, origin="lower", aspect="auto", **style)
        extent, backdrop = (*plane.x.edges, *plane.y.edges[::-1]), plane.scene.backdrop()
        panel.set_axis_off()
        panel.imshow(backdrop, extent=extent, interpolation="nearest")
        image = panel.imshow(values, extent=extent, **style)
        # Only the game's outlines go over the map, so that its colours are those of the bar.
        if plane.scene.views == 1:
            panel.imshow(_outlines(backdrop), extent=extent)
        return image

    def _scale(self) -> dict[str, Any]:
        """The same for every checkpoint."""
        if self.show == "action":
            count = len(self._actions)
            many = matplotlib.colormaps["turbo"].resampled(count)
            colours = (
                ListedColormap(figures.COLOURS[:count]) if count <= len(figures.COLOURS) else many
            )
            return {"cmap": colours, "norm": BoundaryNorm(np.arange(count + 1) - 0.5, count)}
        known = self.values[np.isfinite(self.values)]
        return {
            "cmap": self._colours,
            "norm": Normalize(*(known.min(), known.max()) if known.size else ()),
        }

    def _meaning(self) -> str:
        averaged = self._plane.scene and self._plane.scene.mean_of_actions
        return {
            "value": "mean Q-value over a turn" if averaged else "highest Q-value",
            "action": "best action",
            "disagreement": "standard deviation over the members",
        }[self.show]


def _outlines(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    light = picture.astype(np.int32)
    changes = (
        np.abs(np.diff(light, axis=a, prepend=light.take([0], a))).sum(axis=2) for a in (0, 1)
    )
    edges = np.maximum(*changes) > 195
    return (edges[..., None] * np.array([255, 255, 255, 230])).astype(np.uint8)


def qmap(
    agent: Agent | Folder,
    *,
    out: Folder | None = None,
    show: Show = "value",
    checkpoint: Which | None = None,
    checkpoints: int | None = None,
    colours: str = "viridis",
    state: Mapping[str, Any] | None = None,
    x: int | str | None = None,
    y: int | str | None = None,
    x_range: Sequence[float] | None = None,
    y_range: Sequence[float] | None = None,
    seed: int | None = None,
    trust: bool = False,
    env: Any = None,
    encoder: Any = None,
) -> QMap:
    """Colour a built-in game's picture, or two dimensions of an observation, by the agent's values.

    `checkpoints` asks for that many maps from along the run. `state` changes a game's scene, and
    `seed` picks the maze, or the episode whose state the other dimensions are held at.
    """
    if out is not None and figures.kind_of(out) in figures.MOVING and checkpoint is None:
        checkpoints = checkpoints or 10_000
    subject = Subject(agent, checkpoint, trust, env, encoder)
    subject.require("qmap")
    by_numbers = any(given is not None for given in (x, y, x_range, y_range))
    if type(subject.rules) in SCENES and not by_numbers:
        plane = game_plane(subject, seed, state or {})
    elif state:
        raise UsageError("state is for the picture of a built-in game. Leave it out, or x and y.")
    else:
        plane = vector_plane(subject, seed, (x, y), (x_range, y_range))
    if checkpoint is not None and checkpoints is not None:
        raise UsageError("Give one checkpoint, or a number of checkpoints, and not both.")
    picture = make_qmap(Measure(subject, plane, show), checkpoints, colours)
    if out is not None:
        picture.save(out)
    return picture


def make_qmap(measure: Measure, checkpoints: int | None, colours: str = "viridis") -> QMap:
    subject, plane, show = measure.subject, measure.plane, measure.show
    if (colours := SURVEY_COLOURS.get(colours, colours)) not in matplotlib.colormaps:
        hint = did_you_mean(
            colours, [*SURVEY_COLOURS, *matplotlib.colormaps], otherwise="Try survey."
        )
        raise UsageError(f"There are no colours {colours!r}. {hint}")
    agents = [subject.agent] if checkpoints is None else _along_the_run(subject, checkpoints)
    return QMap(subject, plane, {a.step: measure(a.policy) for a in agents}, show, colours)


def _along_the_run(subject: Subject, count: int) -> list[Agent]:
    if subject.agent.folder is None:
        raise UsageError(
            "This agent's run was not stored, so it is the only one. Train with `out`."
        )
    steps = [snapshot.step for snapshot in StoredRun(subject.agent.folder).manifest.snapshots]
    chosen = figures.evenly(steps, checked_number("checkpoints", count, 1, 10_000))
    return [load(subject.agent.folder, step, encoder=subject.encoder) for step in chosen]
