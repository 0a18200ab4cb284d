"""A study, as users hold it."""

from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from multiq.config.sources import user_path
from multiq.errors import UsageError, did_you_mean
from multiq.runs.files import Arrays, write_atomically
from multiq.runs.reading import Folder
from multiq.studies import tables, wording
from multiq.studies.comparing import Standing, comparable_scores, compare, figures, scored
from multiq.studies.design import COMPARISON, RESULTS, TUNING, Design, read_design
from multiq.studies.records import Record, read_records


class Study:
    """Its runs as they stood when it was opened. Printing it gives the comparison."""

    def __init__(self, path: Path, design: Design) -> None:
        self.path, self.design = path, design
        self.records = read_records(path, design)

    @cached_property
    def standings(self) -> list[Standing]:
        return compare(self.design, self.records.compared)

    @property
    def finished(self) -> bool:
        """Every run has ended, well or not."""
        return all(record.outcome.status != "unfinished" for record in self.records.compared)

    @property
    def failures(self) -> list[Record]:
        return [run for stage in self.records for run in stage if run.outcome.status == "failed"]

    @property
    def results(self) -> Arrays:
        """The columns of `results.csv`, with an entry for each run that is compared."""
        return tables.as_columns(self._rows(RESULTS))

    @property
    def comparison(self) -> Arrays:
        """The columns of `comparison.csv`, with an entry for each method, the best first."""
        return tables.as_columns(self._rows(COMPARISON))

    @property
    def tuning(self) -> Arrays:
        """The columns of `tuning.csv`. These scores picked the winners, so they flatter them."""
        return tables.as_columns(self._rows(TUNING))

    def scores(self, method: str, env: str | None = None) -> NDArray[np.float64]:
        """Each seed's own score, and NaN for a run that didn't finish."""
        return np.array([record.score for record in self._runs(method, env)])

    def run(self, method: str, seed: int, env: str | None = None) -> Path:
        """A run's folder, for `multiq.load`."""
        for record in self._runs(method, env):
            if record.seed == seed and record.candidate:
                return self.path / record.folder
        raise UsageError(f"{method!r} has no run of seed {seed!r}. `results` lists the runs.")

    def narrowing(self, method: str, seeds: Iterable[int] | None = None) -> Arrays:
        """A method's figures from its first 2 seeds, its first 3, and so on, or from `seeds`."""
        scores = comparable_scores(self.design, self.records.compared)
        own = scores[_known("method", method, scores)]
        counts = range(2, len(self.design.seeds) + 1) if seeds is None else seeds
        return tables.as_columns(
            [{"seeds": n} | figures(scored(own[:, :n]))._asdict() for n in counts]
        )

    def write_tables(self) -> None:
        (self.path / TUNING).unlink(missing_ok=True)
        for name in (RESULTS, COMPARISON, TUNING):
            if rows := self._rows(name):
                write_atomically(self.path / name, tables.as_csv(rows))

    def _rows(self, table: str) -> tables.Rows:
        if table == TUNING:
            return tables.run_rows(self.records.tuning)
        if table == RESULTS:
            return tables.run_rows(self.records.compared, self.standings)
        return [standing._asdict() for standing in self.standings]

    def _runs(self, method: str, env: str | None) -> list[Record]:
        envs = list(self.design.envs)
        _known("method", method, [each.name for each in self.design.methods])
        env = envs[0] if env is None and len(envs) == 1 else _known("environment", env, envs)
        return [r for r in self.records.compared if (r.method.name, r.env) == (method, env)]

    def __str__(self) -> str:
        return wording.summary(self.design, self.records, self.standings)

    def __repr__(self) -> str:
        return f"<multiq.Study in {self.path}: {wording.extent(self.design)}>"


def load_study(folder: Folder) -> Study:
    """Open a study, finished or not. It imports none of the user's code, and changes nothing."""
    return Study(user_path(folder), read_design(user_path(folder)))


def _known(kind: str, name: str | None, names: Collection[str]) -> str:
    if name is None or name not in names:
        hint = did_you_mean(str(name), names, otherwise=f"Name one, such as {next(iter(names))!r}.")
        raise UsageError(f"The study has no {kind} {name!r}. {hint}")
    return name
