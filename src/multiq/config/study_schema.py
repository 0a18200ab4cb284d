"""Every setting of a `[study]` table."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from multiq.config.schema import Real, Section, Whole

MAX_RUNS = 20_000

Metric = Literal["final", "best", "area"]
Table = dict[str, Any]


def _name(name: str) -> str:
    if not (name.strip() and name.isprintable() and len(name) <= 100):
        raise ValueError("a name is one line of 1 to 100 characters")
    return name


Named = dict[Annotated[str, AfterValidator(_name)], Table]


class Range(Section):
    low: Whole | Real
    high: Whole | Real
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and with log = true above 0")
        return self

    def at(self, share: float) -> float:
        """The value that this share of draws falls below. Whole if both ends are."""
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        low, high = self.low, self.high + whole
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        # Four digits, so that a winner can be typed into a settings file.
        rounded = math.floor(value) if whole else float(f"{value:.4g}")
        return min(max(rounded, self.low), self.high)


class TuningSettings(Section):
    trials: Whole = Field(default=20, ge=1, le=MAX_RUNS)
    """Random draws from its ranges that each method gets, on each environment."""
    seeds: Whole = Field(default=3, ge=1, le=MAX_RUNS)
    """Runs of each draw. The comparison uses other seeds."""
    ranges: Table = {}
    """For every method: a list of choices, or `low`, `high` and `log`, for each setting to tune."""
    variants: Named = {}
    """More ranges, in a table for each variant's name or for `base`."""


class LocalSettings(Section):
    processes: Whole | None = Field(default=None, ge=1, le=4_096)
    """The most processes at a time. Unset: as many as the cores and the memory allow."""
    batch: Whole | None = Field(default=None, ge=1, le=4_096)
    """Seeds that one process trains together with `vmap`. Unset: 1 on a CPU, and 16 on a GPU."""


class SlurmSettings(Section):
    partition: str | None = None
    """Unset: the cluster's default."""
    minutes: Whole = Field(default=60, ge=1, le=10**6)
    """A job's time limit. A run that needs longer saves, is requeued and goes on."""
    warning_seconds: Whole = Field(default=90, ge=1, le=65_535)
    """How long before its limit a job is told to save. It keeps half of its time for work."""
    cpus: Whole | None = Field(default=None, ge=1, le=4_096)
    """For each job. Unset: `threads`, or `env.workers` if that is more."""
    gpus: Whole = Field(default=0, ge=0, le=64)
    """For each job."""
    memory_gb: Real | None = Field(default=None, gt=0, le=10**6)
    """For each job. Unset: an estimate from the runs' settings."""
    at_once: Whole = Field(default=256, ge=1, le=MAX_RUNS)
    """The most jobs of an array that run at a time."""
    options: Table = {}
    """Other options of `sbatch`, such as `account` or `constraint`."""


class RaySettings(Section):
    address: str | None = None
    """An existing cluster. Unset: the one in use or in `RAY_ADDRESS`, or else a new, local one."""
    gpus: Real = Field(default=0, ge=0, le=64)
    """For each run. A fraction lets runs share one."""


class StudySettings(Section):
    seeds: Whole = Field(default=10, ge=1, le=MAX_RUNS)
    """Runs of each method on each environment. Their seeds count up from `seed`."""
    metric: Metric = "final"
    """A run's score: of its last agent, of its best, or the mean height of its learning curve."""
    baseline: str | None = None
    """The method that the others are compared with. Unset: the unchanged settings."""
    grid: Table = {}
    """A list of values for each of some settings. Every combination is run."""
    ablate: Table = {}
    """A list of values for each of some settings. They are changed one at a time."""
    variants: Named = {}
    """A table of changes for each named method, or a list of bundles such as `["dqn", "pqn"]`."""
    envs: Named = {}
    """A table of changes for each named environment. Every method is run on each."""
    tuning: TuningSettings = TuningSettings()
    local: LocalSettings = LocalSettings()
    slurm: SlurmSettings = SlurmSettings()
    ray: RaySettings = RaySettings()
