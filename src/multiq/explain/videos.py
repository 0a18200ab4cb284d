"""Videos of an agent at play, with its Q-values alongside."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from multiq.errors import checked_number
from multiq.explain import figures
from multiq.explain.playing import Moment, play, seen_picture
from multiq.explain.subject import Subject
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder
from multiq.training.trained import Agent

MOST_STEPS = 10_000
HEIGHT, TALLEST, WIDEST = 320, 512, 800
PANEL, MARGIN, LINE, TRACE_HEIGHT, TRACE_STEPS = 230, 12, 20, 56, 150
PAPER, INK, BAR, CHOSEN = (255, 255, 255), (30, 30, 30), (205, 212, 220), (120, 190, 240)


class Video(figures.Film):
    """It plays the episode whenever its frames are asked for, so a long one takes no memory."""

    def __init__(self, subject: Subject, seed: int | None, steps: int, per_second: int) -> None:
        self._subject, self._seed, self._steps, self.per_second = subject, seed, steps, per_second

    def images(self) -> Iterator[Image.Image]:
        subject, size, highest = self._subject, None, list[float]()
        low, high = np.inf, -np.inf
        for moment in play(subject, self._seed, self._steps, film=True):
            rendered = moment.camera.render()
            game = Image.fromarray(seen_picture(subject, moment) if rendered is None else rendered)
            size = size or _fitted(game.size)
            frame = Image.new("RGB", (size[0] + PANEL, max(size[1], HEIGHT)), PAPER)
            sharp = size[0] >= game.width
            frame.paste(
                game.resize(size, Image.Resampling.NEAREST if sharp else Image.Resampling.BOX)
            )
            if moment.action is not None:
                legal = moment.values[np.isfinite(moment.values)]
                low, high = float(legal.min(initial=low)), float(legal.max(initial=high))
                highest.append(float(moment.values.max()))
            _draw_panel(frame, moment, subject.action_names, (low, high), highest[-TRACE_STEPS:])
            yield frame

    def as_gif(self) -> bytes:
        return figures.as_gif(self.images(), self.per_second)

    def _repr_html_(self) -> str:
        return f'<img alt="The agent at play" src="{figures.data_address(self.as_gif(), "gif")}">'


def _fitted(size: tuple[int, int]) -> tuple[int, int]:
    """Small pictures grow by a whole factor. Sides are even, as an MP4 needs."""
    zoom = min(-(-HEIGHT // size[1]), TALLEST / size[1], WIDEST / size[0])
    width, height = (2 * max(round(side * (int(zoom) or zoom) / 2), 1) for side in size)
    return width, height


def _draw_panel(
    frame: Image.Image, moment: Moment, names: list[str], scale: Any, highest: list[float]
) -> None:
    """Bars and the trace share a scale: from the lowest to the highest Q-value so far."""
    canvas, (low, high) = ImageDraw.Draw(frame), scale
    left, right, bottom = frame.width - PANEL + MARGIN, frame.width - MARGIN, frame.height - MARGIN

    def line(row: float, text: str, number: str = "") -> None:
        canvas.text((left + 3, MARGIN + row * LINE), text, INK, _font())
        canvas.text((right - 3, MARGIN + row * LINE), number, INK, _font(), "ra")

    def share(value: float) -> float:
        return float((value - low) / (high - low or 1))

    line(0, f"step {moment.step:,}", f"score {moment.score:,.6g}")
    if moment.action is None:
        line(1.5, "The episode is over.")
    else:
        line(1.5, "action", "Q-value")
        room = int((bottom - TRACE_HEIGHT - MARGIN) / LINE - 3.5)
        best = sorted(np.argsort(-moment.values, kind="stable")[:room].tolist())
        for row, action in enumerate(best):
            top, value = MARGIN + (row + 2.5) * LINE, moment.values[action]
            if np.isfinite(value):
                end = left + 3 + (right - left - 3) * share(value)
                canvas.rectangle(
                    (left, top, end, top + LINE - 4), CHOSEN if action == moment.action else BAR
                )
            line(row + 2.5, names[action][:16], f"{value:.4g}" if np.isfinite(value) else "illegal")
    line((bottom - TRACE_HEIGHT - MARGIN) / LINE - 1, "highest Q-value")
    canvas.rectangle((left, bottom - TRACE_HEIGHT, right, bottom), outline=BAR)
    xs = np.linspace(left, right, TRACE_STEPS).tolist()
    trace = [(x, bottom - TRACE_HEIGHT * share(q)) for x, q in zip(xs, highest, strict=False)]
    canvas.line(trace, figures.COLOURS[0], 2)


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 13)


def video(
    agent: Agent | Folder,
    *,
    out: Folder | None = None,
    steps: int = 500,
    fps: int = 30,
    seed: int | None = None,
    checkpoint: Which | None = None,
    trust: bool = False,
    env: Any = None,
    encoder: Any = None,
) -> Video:
    """The agent's play in an episode's first `steps`. `out` is a .gif or an .mp4."""
    if out is not None:
        figures.kind_of(out, figures.MOVING)
    counts = checked_number("steps", steps, 1, MOST_STEPS), checked_number("fps", fps, 1, 120)
    subject = Subject(agent, checkpoint, trust, env, encoder)
    subject.require("video")
    film = Video(subject, seed, *counts)
    if out is not None:
        film.save(out)
    return film
