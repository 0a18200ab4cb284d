"""A study's tables: as columns for Python, and as CSV."""

import csv
import io
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from multiq.runs.files import Arrays
from multiq.studies.comparing import Standing
from multiq.studies.records import Record

Rows = Sequence[Mapping[str, Any]]

# A spreadsheet runs a cell that begins with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
SHOWN_BESIDE_RUNS = Standing._fields[Standing._fields.index("mean") :]


def run_rows(records: list[Record], standings: Sequence[Standing] = ()) -> Rows:
    """A row for each run. The settings that vary follow, and then the figures of its method."""
    changes = [r.method.changes | (r.candidate.drawn if r.candidate else {}) for r in records]
    keys = list(dict.fromkeys(key for own in changes for key in own))
    figures = {
        row.method: {f"method_{name}": getattr(row, name) for name in SHOWN_BESIDE_RUNS}
        for row in standings
    }
    return [
        {
            "method": record.method.name,
            "env": record.env,
            "seed": record.seed,
            "score": record.score,
        }
        | record.outcome.model_dump(exclude={"traceback"})
        | {"folder": record.folder}
        | {key: _plain(own.get(key)) for key in keys}
        | figures.get(record.method.name, {})
        for record, own in zip(records, changes, strict=True)
    ]


def _plain(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def as_columns(rows: Rows) -> Arrays:
    columns = {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}
    # As objects where kinds are mixed, or NumPy would turn numbers into text.
    mixed = {name: _is_mixed(values) for name, values in columns.items()}
    return {name: np.array(columns[name], object if mixed[name] else None) for name in columns}


def _is_mixed(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    return len(kinds) > 1 and kinds != {int, float}


def as_csv(rows: Rows) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, rows[0]))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
