"""Pictures of where in its frames an agent looks, over an episode."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from multiq.errors import checked_number
from multiq.explain import figures
from multiq.explain.attention import Attender
from multiq.explain.playing import play, seen_picture
from multiq.explain.subject import Subject
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder
from multiq.training.trained import Agent

MOST_STEPS, MOST_FRAMES = 10_000, 24
ROWS = ("frame", "Grad-CAM", "saliency")
HEAT = "inferno"
LEAST_FILM_HEIGHT = 240


class GradCam(figures.Still):
    """Each array has an entry for each of `steps`. The heat maps are the size of the `frames`."""

    per_second = 10

    def __init__(
        self, subject: Subject, layer: int, seed: int | None, steps: int, frames: int
    ) -> None:
        attender, self._names = Attender(subject, layer), subject.action_names
        moments = [
            (moment, seen_picture(subject, moment))
            for moment in play(subject, seed, steps)
            if moment.action is not None
        ]
        self._attender, self._moments = attender, moments
        self.steps = figures.evenly(range(len(moments)), frames)
        self.actions = [self._names[self._best(step)] for step in self.steps]
        self.frames, self.cams, self.saliency = map(
            np.stack, zip(*map(self._at, self.steps), strict=True)
        )

    def images(self) -> Iterator[Image.Image]:
        """Of every step."""
        for step in range(len(self._moments)):
            row = Image.fromarray(np.hstack(_panels(*self._at(step))))
            zoom = -(-LEAST_FILM_HEIGHT // row.height)
            yield row.resize((zoom * row.width, zoom * row.height), Image.Resampling.NEAREST)

    def _best(self, step: int) -> int:
        return int(self._moments[step][0].values.argmax())

    def _at(self, step: int) -> tuple[NDArray[Any], ...]:
        moment, frame = self._moments[step]
        cam, saliency = self._attender(moment.history, self._best(step))
        enlarged = Image.fromarray(saliency).resize(frame.shape[1::-1], Image.Resampling.NEAREST)
        return frame, self._attender.spread(cam, frame.shape), np.asarray(enlarged)

    def _draw(self) -> Figure:
        columns, shape = len(self.steps), self.frames.shape[1] / self.frames.shape[2]
        figure = figures.new_figure(1.35 * columns + 1.1, 3 * 1.35 * np.clip(shape, 0.4, 2) + 0.5)
        grid = figure.subplots(len(ROWS), columns, squeeze=False)
        for column, step in enumerate(self.steps):
            grid[0, column].set_title(f"step {step:,}\n{figures.plain(self.actions[column])}")
            pictures = _panels(self.frames[column], self.cams[column], self.saliency[column])
            for panel, picture, name in zip(grid[:, column], pictures, ROWS, strict=True):
                panel.imshow(picture, interpolation="nearest")
                panel.set(xticks=[], yticks=[], frame_on=False, ylabel="" if column else name)
        scale = matplotlib.cm.ScalarMappable(cmap=HEAT)
        figure.colorbar(scale, ax=grid[1:].ravel().tolist(), label="share of the frame's highest")
        return figure


def _panels(frame: NDArray[Any], *heats: NDArray[Any]) -> Sequence[NDArray[np.uint8]]:
    grey, panels = frame.mean(axis=2, keepdims=True), [frame]
    for heat in heats:
        colours = 255 * matplotlib.colormaps[HEAT](heat / (heat.max() or 1))[..., :3]
        panels.append((0.35 * grey + 0.65 * colours).astype(np.uint8))
    return panels


def gradcam(
    agent: Agent | Folder,
    *,
    out: Folder | None = None,
    frames: int = 5,
    steps: int = 300,
    layer: int = -1,
    seed: int | None = None,
    checkpoint: Which | None = None,
    trust: bool = False,
    env: Any = None,
    encoder: Any = None,
) -> GradCam:
    """Grad-CAM and saliency of the best action, at `frames` moments of an episode's first `steps`.

    `layer` counts the encoder's convolutions from 0, or from the end if it is negative.
    """
    if out is not None:
        figures.kind_of(out)
    counts = (
        checked_number("steps", steps, 1, MOST_STEPS),
        checked_number("frames", frames, 1, MOST_FRAMES),
    )
    subject = Subject(agent, checkpoint, trust, env, encoder)
    subject.require("gradcam")
    picture = GradCam(subject, layer, seed, *counts)
    if out is not None:
        picture.save(out)
    return picture
