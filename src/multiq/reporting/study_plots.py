"""The plots of a study. A method's scores are an array of environments by seeds, as compared."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from multiq.explain.figures import COLOURS, evenly, plain
from multiq.reporting.run_plots import HEIGHT, one_panel
from multiq.runs.files import Arrays
from multiq.studies.comparing import Figures, figures, scored
from multiq.studies.statistics import Scores

LEGEND_ROW, DOT_ROW = 0.17, 0.3
MOST_TICKS, MOST_COUNTS = 12, 30


def learning_curves(env: str, runs: Mapping[str, Sequence[Arrays]]) -> Figure:
    """For each method, the runs' logged metrics."""
    figure, panel = _with_legend("steps", "score", runs, env)
    for index, logs in enumerate(runs.values()):
        at_step: dict[int, list[float]] = {}
        for log in logs:
            known = np.isfinite(log["evaluation_score"])
            for step, score in zip(log["step"][known], log["evaluation_score"][known], strict=True):
                at_step.setdefault(step, []).append(score)
        steps = evenly(sorted(at_step), 4 * MOST_COUNTS)
        _band(panel, steps, [figures([np.array(at_step[step])]) for step in steps], index)
    return figure


def seed_dots(env: str, scores: Mapping[str, Scores], lost: Mapping[str, int]) -> Figure:
    """For each method, one environment's own scores."""
    figure, panel = one_panel("score", "", 0.8 + DOT_ROW * len(scores))
    for row, own in enumerate(scores.values()):
        if (known := own[~np.isnan(own)]).size:
            middle = figures([known])
            panel.plot(
                [middle.iqm_low, middle.iqm_high],
                [row, row],
                color="C4",
                linewidth=9,
                alpha=0.5,
                solid_capstyle="butt",
            )
            panel.plot(middle.iqm, row, "|", color="black", markersize=12)
            panel.plot(
                known, row + np.linspace(-0.2, 0.2, len(known)), "o", color="C0", markersize=3
            )
    names = [name + f" ({lost[name]} missing)" * bool(lost[name]) for name in scores]
    panel.set_yticks(range(len(names)), [_wrapped(name, 26, 2) for name in names], fontsize=8)
    panel.set(ylim=(len(names) - 0.5, -0.5), title=_wrapped(env, 30, 2))
    return figure


def performance_profile(scores: Mapping[str, Scores], label: str) -> Figure:
    figure, panel = _with_legend(label, "share of runs above it", scores)
    every = np.concatenate([own[~np.isnan(own)] for own in scores.values()])
    margin = 0.03 * (np.ptp(every) or 1)
    levels = np.unique([every.min() - margin, *every, every.max() + margin])
    for index, own in enumerate(scores.values()):
        if strata := scored(own):
            above = [1 - np.sort(s).searchsorted(levels, "right") / len(s) for s in strata]
            panel.step(levels, np.mean(above, axis=0), where="post", color=COLOURS[index])
    return figure


def narrowing(scores: Mapping[str, Scores], label: str) -> tuple[Figure, Figure]:
    """The estimate, and the variance, from the first few seeds."""
    (first, estimate), (second, variance) = (
        _with_legend("seeds", y, scores) for y in (label, "variance between seeds")
    )
    for index, own in enumerate(scores.values()):
        counts = evenly(range(2, own.shape[1] + 1), MOST_COUNTS)
        found = [figures(scored(own[:, :count])) for count in counts]
        _band(estimate, counts, found, index)
        variance.plot(counts, [each.variance for each in found], ".-", color=COLOURS[index])
    for panel in (estimate, variance):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return first, second


def effect(key: str, by_value: Mapping[str, Sequence[Scores]], label: str) -> tuple[Figure, Figure]:
    """The estimate, and the variance, at each value of a setting, over the methods that have it."""
    (first, estimate), (second, variance) = (
        one_panel(_wrapped(key, 60, 1), y, 2.3) for y in (label, "variance between seeds")
    )
    values = list(by_value)
    if all(map(_is_number, values)):
        values.sort(key=float)
    # Each method is a stratum, so differences between them don't count as the seeds'.
    found = [figures(scored(np.vstack(by_value[value]))) for value in values]
    middle, low, high = np.array([each[3:] for each in found]).T
    estimate.vlines(range(len(values)), low, high)
    estimate.plot(middle, "o")
    variance.bar(range(len(values)), [each.variance for each in found], 0.6)
    ticks = evenly(range(len(values)), MOST_TICKS)
    for panel in (estimate, variance):
        slant = (
            {"rotation": 40, "ha": "right"} if sum(len(values[t]) + 2 for t in ticks) > 50 else {}
        )
        panel.set_xticks(ticks, [_wrapped(values[tick], 20, 1) for tick in ticks], **slant)
        panel.set_xlim(-0.6, len(values) - 0.4)
    return first, second


def _with_legend(x: str, y: str, names: Any, title: str = "") -> tuple[Figure, Any]:
    figure, panel = one_panel(x, y, HEIGHT + LEGEND_ROW * len(names))
    panel.set_title(_wrapped(title, 50, 2))
    keys = [Line2D([], [], color=colour) for colour in COLOURS[: len(names)]]
    labels = [_wrapped(name, 66, 1) for name in names]
    figure.legend(keys, labels, loc="outside lower left", fontsize=8, labelspacing=0.3)
    return figure, panel


def _band(panel: Any, x: Sequence[int], found: Sequence[Figures], index: int) -> None:
    middle, low, high = np.reshape([each[3:] for each in found], (-1, 3)).T
    panel.fill_between(x, low, high, color=COLOURS[index], alpha=0.15, linewidth=0)
    panel.plot(x, middle, ".-", color=COLOURS[index], markersize=3)


def _wrapped(text: str, width: int, most_lines: int) -> str:
    """Cut in the middle if need be, since methods' names differ at either end."""
    if len(text) > (room := width * most_lines):
        text = f"{text[: room // 2 - 1]}…{text[-room // 2 :]}"
    return plain(textwrap.fill(text, width))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
