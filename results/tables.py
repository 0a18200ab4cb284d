"""Prints the tables of docs/results.md, from each study's `results.csv` in this folder."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from multiq.studies.significance import Verdict, judge
from multiq.studies.statistics import Scores
from multiq.training.results import mean_with_interval

HERE = Path(__file__).parent
DRAWS = 10_000
TABLE_4 = {"DQN": "28.79", "DDQN": "16.97", "MDQN2 1.0": "17.20", "MDQN2 0.0": "14.08"}
TABLE_4 |= {"MDQN3 1.0": "12.15", "MDQN3 0.0": "9.33"}
SCORES = {"Last agent": "final", "Best agent": "best", "Area": "area"}


def read(study: str, column: str) -> dict[str, Scores]:
    """Each method's, without any step size in its name. A run that diverged has the lowest."""
    found = defaultdict(list)
    with (HERE / study / "results.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            cell = "nan" if row["status"] == "diverged" else row[column]
            found[row["method"].rpartition(", ")[2]].append(float(cell))
    lowest = np.nanmin(list(found.values()))
    return {method: np.nan_to_num(scores, nan=lowest) for method, scores in found.items()}


def number(value: float) -> str:
    digits = 0 if abs(value) >= 1_000 else 1 if abs(value) >= 1 else 2
    return f"{value:,.{digits}f}".replace("-", "−")


def estimate(scores: Scores) -> str:
    mean, low, high = mean_with_interval(scores)
    return number(mean) + f" ({number(low)} to {number(high)})" * (low < high)


def verdicts(
    scores: dict[str, Scores], baseline: str, better: str = "better", worse: str = "worse"
) -> dict[str, str]:
    def shown(verdict: Verdict) -> str:
        word = {"better": better, "worse": worse}.get(verdict.kind)
        chance = "< 0.001" if verdict.p_value < 0.001 else f"= {verdict.p_value:.3f}"
        return f"**{word}** (p {chance})" if word else verdict.kind

    baselines = {method: baseline for method in scores if method != baseline}
    judged = judge({method: [own] for method, own in scores.items()}, baselines)
    return {baseline: ""} | {method: shown(verdict) for method, verdict in judged.items()}


def table(heads: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" + "|--:" * (len(heads) - 1) + "|", *lines[1:]])


def standings(study: str, baseline: str = "base", surveys: Mapping[str, str] = {}) -> str:
    """`surveys` has the paper's score for each method."""
    final, area, minutes = (read(study, column) for column in ("final", "area", "minutes"))
    by_final, by_area = verdicts(final, baseline), verdicts(area, baseline)
    rows = [
        (
            f"`{name}`",
            *([surveys[name]] if surveys else []),
            estimate(final[name]),
            by_final[name],
            estimate(area[name]),
            by_area[name],
            f"{np.median(minutes[name]):.1f}",
        )
        for name in sorted(area, key=lambda name: -area[name].mean())
    ]
    ours = ["Last agent", "Verdict", "Area", "Verdict", "Minutes"]
    return table(["Method", *["The survey"] * bool(surveys), *ours], rows)


def spreads(study: str) -> str:
    """Distances from the median are compared, as in Brown and Forsythe's test."""
    area = read(study, "area")
    distances = {name: abs(scores - np.median(scores)) for name, scores in area.items()}
    judged = verdicts(distances, "base", "wider", "narrower")
    rows = [
        (f"`{name}`", number(area[name].var(ddof=1)), estimate(distances[name]), judged[name])
        for name in area
    ]
    return table(["Method", "Variance", "Distance from the median", "Verdict"], rows)


def narrowing(study: str) -> str:
    (area,), rng = read(study, "area").values(), np.random.default_rng(0)
    rows = []
    for seeds in (5, 10, 20, 40):
        variances = rng.choice(area, (DRAWS, seeds)).var(axis=1, ddof=1)
        others = " to ".join(map(number, np.quantile(variances, [0.025, 0.975])))
        rows.append((str(seeds), estimate(area[:seeds]), number(area[:seeds].var(ddof=1)), others))
    return table(["First seeds", "Area", "Variance", "Variance of other draws"], rows)


def pair(study: str, method: str, baseline: str = "base") -> str:
    """One comparison, chosen before the study ran, and so not corrected for any others."""
    rows = []
    for name, column in SCORES.items():
        scores = read(study, column)
        both = {key: scores[key] for key in (method, baseline)}
        rows.append((name, *map(estimate, both.values()), verdicts(both, baseline)[method]))
    return table(["Score", f"`{method}`", f"`{baseline}`", "Verdict"], rows)


def alone(study: str) -> str:
    rows = []
    for name, column in (SCORES | {"Minutes": "minutes"}).items():
        (scores,) = read(study, column).values()
        rows.append((name, estimate(scores), ", ".join(map(number, scores))))
    return table(["", "Mean", "Each seed"], rows)


def tables() -> list[str]:
    return [
        alone("survey-dqn"),
        standings("survey-table-4", "DDQN", TABLE_4),
        standings("pong-as-surveyed", "DDQN"),
        pair("pong-terminal-reward", "shaping.terminal_reward=0"),
        standings("pong-variants", "DDQN"),
        standings("maze-variants", "DDQN"),
        pair("survey-boost", "learning.boost=false"),
        standings("flappy-methods"),
        pair("flappy-methods", "gru", "relu"),
        pair("flappy-mdqn", "multi"),
        standings("flappy-networks"),
        spreads("flappy-networks"),
        narrowing("flappy"),
    ]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
