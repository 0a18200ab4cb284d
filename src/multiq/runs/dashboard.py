"""A run's metrics as TensorBoard events."""

import math
import time
from pathlib import Path
from typing import Any

from multiq.config.schema import Settings
from multiq.errors import extra
from multiq.runs import files
from multiq.runs.metrics import Row

FOLDER, SUFFIX = "tensorboard", ".multiq"


def tensorboard() -> Any:
    return extra("tensorboardX", "output.tensorboard")


def check(settings: Settings) -> None:
    if settings.output.tensorboard:
        tensorboard()


class Dashboard:
    """Its file is made anew on resuming, so it always agrees with `metrics.csv`."""

    def __init__(self, run: Path, rows: list[Row]) -> None:
        self.folder, self._began = run / FOLDER, time.time() - (rows[-1].seconds if rows else 0)
        with files.writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            # Not `SummaryWriter`, whose queue would lose rows to a kill.
            make = tensorboard().event_file_writer.EventsWriter
            self._writer = make(str(self.folder.absolute() / "events"), SUFFIX)
        self.log(*rows)

    def log(self, *rows: Row) -> None:
        events, scalar = tensorboard().proto.event_pb2, tensorboard().summary.scalar
        with files.writing(self.folder):
            for row in rows:
                for name, value in row.cells().items():
                    if name != "step" and math.isfinite(value):
                        when = {"step": row.step, "wall_time": self._began + row.seconds}
                        self._writer.write_event(events.Event(summary=scalar(name, value), **when))
            self._writer.flush()

    def close(self) -> None:
        with files.writing(self.folder):
            self._writer.close()


def remove_events(run: Path) -> None:
    for path in (run / FOLDER).glob(f"events.out.tfevents.*{SUFFIX}"):
        path.unlink()
