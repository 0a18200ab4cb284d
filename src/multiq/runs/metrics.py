"""The table of metrics, as columns and as CSV."""

import csv
import math
from typing import NamedTuple

import numpy as np

from multiq.runs.files import Arrays

OVERESTIMATION = ("predicted_q", "real_return", "overestimation")


class Row(NamedTuple):
    """Means are over what happened since the row before, and NaN where nothing did."""

    step: int
    updates: int
    episodes: int
    """Training episodes that ended since the row before."""
    episode_score: float
    episode_return: float
    episode_length: float
    loss: float
    epsilon: float
    learning_rate: float
    evaluation_score: float
    seconds: float
    predicted_q: float
    real_return: float
    overestimation: float
    level: int
    """The curriculum's levels that have been passed."""


def as_columns(rows: list[Row]) -> Arrays:
    return {
        name: np.array([getattr(row, name) for row in rows], kind)
        for name, kind in Row.__annotations__.items()
    }


def as_rows(columns: Arrays) -> list[Row]:
    return [Row(*row) for row in zip(*(columns[n].tolist() for n in Row._fields), strict=True)]


def from_csv(text: str) -> Arrays:
    """A row that is still being written is left out. A column that an older run lacks is NaN."""
    rows = list(csv.DictReader(text.splitlines()[: text.count("\n")]))
    columns = {name: [float(row.get(name) or "nan") for row in rows] for name in Row._fields}
    return {name: np.array(columns[name]) for name in columns} | {
        "step": np.array([int(row["step"]) for row in rows], int)
    }


def csv_header() -> str:
    return ",".join(Row._fields) + "\n"


def csv_line(row: Row) -> str:
    cells = (str(v) if isinstance(v, int) else "" if math.isnan(v) else f"{v:.7g}" for v in row)
    return ",".join(cells) + "\n"
