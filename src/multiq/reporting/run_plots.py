"""The plots of one run."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from multiq.explain.figures import new_figure
from multiq.runs.files import Arrays

# Small enough that a phone shows the text at about its own size.
WIDTH, HEIGHT = 4.4, 2.7


def one_panel(x: str, y: str, height: float = HEIGHT) -> tuple[Figure, Any]:
    figure = new_figure(WIDTH, height)
    panel = figure.subplots()
    panel.set(xlabel=x, ylabel=y)
    if x == "steps":
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, panel


def learning_curve(metrics: Arrays) -> Figure:
    figure, panel = one_panel("steps", "score")
    _line(panel, metrics, "episode_score", "training episodes", color="C6", linewidth=1)
    _line(panel, metrics, "evaluation_score", "periodic evaluations", color="C0", marker="o")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def loss_curve(metrics: Arrays) -> Figure:
    figure, panel = one_panel("steps", "loss")
    _line(panel, metrics, "loss", "loss")
    known = metrics["loss"][np.isfinite(metrics["loss"])]
    if known.size and 0 < 20 * known.min() < known.max():
        panel.set_yscale("log")
    return figure


def predicted_against_real(metrics: Arrays) -> Figure:
    figure, panel = one_panel("steps", "discounted return")
    _line(panel, metrics, "predicted_q", "predicted", marker="o")
    _line(panel, metrics, "real_return", "real", marker="s")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def score_histogram(scores: Any) -> Figure:
    figure, panel = one_panel("score", "episodes")
    panel.hist(scores, bins=20, rwidth=0.9)
    return figure


def _line(panel: Any, metrics: Arrays, column: str, label: str, **style: Any) -> None:
    known = np.isfinite(metrics[column])
    panel.plot(metrics["step"][known], metrics[column][known], label=label, markersize=4, **style)
