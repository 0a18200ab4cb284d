"""What every place offers."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from pathlib import Path

from multiq.config.study_schema import StudySettings
from multiq.studies.tasks import Activity, Recipe, Task

SECONDS_TO_SAVE = 60
SECONDS_BETWEEN_REPORTS = 0.2


class Place(ABC):
    def __init__(self, folder: Path, settings: StudySettings, *, wait: bool) -> None:
        self.folder, self.settings, self.wait = folder, settings, wait

    def check(self, recipes: Iterable[Recipe]) -> None:  # noqa: B027
        """Refuse what could not run here."""

    def catch_up(self) -> bool:
        """Record what became of runs that an earlier command left here. True if any goes on."""
        return False

    @abstractmethod
    def run(self, tasks: list[Task]) -> Generator[Activity]:
        """Reports often, until every run has an outcome. If closed sooner, runs save and stop."""

    def close(self) -> None:  # noqa: B027
        """Give up whatever was started for the study."""
