"""How a run of a study ended. The file is written last, so a run without one is unfinished."""

import math
import traceback
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from multiq.errors import DivergenceError, MultiqError, describe
from multiq.runs import files
from multiq.runs.reading import OUTCOME


class Outcome(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    status: Literal["finished", "diverged", "failed", "unfinished"]
    final: float = math.nan
    best: float = math.nan
    area: float = math.nan
    minutes: float = math.nan
    cause: str = ""
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        return cls(
            status="diverged" if isinstance(error, DivergenceError) else "failed",
            cause=" ".join(str(error).split())
            if isinstance(error, MultiqError)
            else describe(error),
            traceback="".join(traceback.format_exception(error)),
        )

    @property
    def settled(self) -> bool:
        """A run that diverged would do so again. One that failed may have been unlucky."""
        return self.status in ("finished", "diverged")

    def write(self, run: Path) -> None:
        files.write_with_folders(run / OUTCOME, self.model_dump_json(exclude_unset=True).encode())


def read_outcome(run: Path) -> Outcome:
    path = files.inside(run, OUTCOME)
    try:
        return Outcome.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Outcome(status="unfinished")
    except (OSError, ValueError) as error:
        return Outcome(status="failed", cause=f"Can't read {OUTCOME} ({describe(error)}).")


def has_outcome(run: Path) -> bool:
    # By a listing, since a network file system remembers for a while that a name was missing.
    return run.is_dir() and any(path.name == OUTCOME for path in run.iterdir())


def record_loss(run: Path, cause: str, details: str = "") -> None:
    """For a run whose process is gone, unless it recorded its own outcome first."""
    if not has_outcome(run):
        Outcome(status="failed", cause=cause, traceback=details).write(run)
