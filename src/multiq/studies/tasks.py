"""What is sent to a place that trains, and what it reports."""

from pathlib import Path
from typing import NamedTuple

from multiq.config.schema import Settings
from multiq.studies.design import run_folder
from multiq.training.memory import Needs

# What Python, JAX and the compiler take, beside a run's own arrays.
PROCESS_BYTES = 700_000_000
# A run whose process dies is tried this often in all, each time from its last checkpoint.
ATTEMPTS = 3
SCRATCH, PICKLED, SUBMISSION = ".scratch", "handed.pickle", "multiq-"
# Or the first process would take three quarters of a GPU.
VARIABLES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Recipe(NamedTuple):
    """How to train any seed of a candidate."""

    folder: str
    settings: Settings
    files: dict[Path, str]
    """The user's source files, with their digests when the study was planned."""
    needs: Needs
    batchable: bool

    @property
    def cores(self) -> int:
        return max(self.settings.threads, self.settings.env.workers)


class Launch(NamedTuple):
    """What another process needs in order to see things as the user's own does."""

    study: Path
    scratch: Path
    """Holds the user's objects and compiled programs, while there are runs that need them."""
    working_directory: Path
    import_path: list[str]


class Task(NamedTuple):
    launch: Launch
    recipe: Recipe
    seeds: tuple[int, ...]

    @property
    def runs(self) -> list[str]:
        return [run_folder(self.recipe.folder, seed) for seed in self.seeds]

    @property
    def bytes(self) -> int:
        # A batch is in memory twice while it is stacked or taken apart.
        copies = 2 * len(self.seeds) if len(self.seeds) > 1 else 1
        return PROCESS_BYTES + copies * sum(self.recipe.needs)


class Activity(NamedTuple):
    running: list[str]
    ended: list[str]
    """Since the last report. Each has its outcome."""
