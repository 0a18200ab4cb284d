"""Seeing a planned study through, in a folder that is locked."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sized
from contextlib import closing, contextmanager
from pathlib import Path

from multiq.runs import files
from multiq.runs.reading import OUTCOME
from multiq.studies import wording
from multiq.studies.design import COMPARISON, DESIGN, RESULTS, TUNING
from multiq.studies.places.place import Place
from multiq.studies.planning import Plan
from multiq.studies.records import Record, Records, read_records
from multiq.studies.stored import Study
from multiq.studies.tasks import PICKLED, SCRATCH, SUBMISSION, Launch, Task
from multiq.studies.watching import Watch
from multiq.training.interrupts import deferred_interrupts


def conduct(plan: Plan, folder: Path, place: Place, *, quiet: bool) -> Study:
    _write_design(plan, folder)
    if not place.catch_up():
        _forget_failures(folder, read_records(folder, plan.design), quiet)
    # A loop, because the program's own signal handler may choose to carry on.
    while True:
        with deferred_interrupts() as interrupts:
            with _launch(plan, folder) as launch, closing(place):
                _run_stages(plan, launch, place, interrupts, quiet)
            study = Study(folder, plan.design)
            study.write_tables()
            if not interrupts:
                return study
            print("Stopped, and every run is saved. The same command goes on.", file=sys.stderr)


def _write_design(plan: Plan, folder: Path) -> None:
    content, path = plan.design.model_dump_json(indent=1).encode(), folder / DESIGN
    with files.writing(path):
        if not path.exists() or path.read_bytes() != content:
            # Removed first, so that none can be left describing another design.
            for name in (RESULTS, COMPARISON, TUNING):
                (folder / name).unlink(missing_ok=True)
            files.write_atomically(path, content)


def _forget_failures(folder: Path, records: Records, quiet: bool) -> None:
    failed = {
        r.folder: r.outcome for stage in records for r in stage if r.outcome.status == "failed"
    }
    if failed and not quiet:
        run, outcome = next(iter(failed.items()))
        count = wording.counted(len(failed), "failed run")
        print(f"Trying {count} again. {run}: {outcome.cause}", file=sys.stderr)
    for run in failed:
        with files.writing(folder / run):
            (folder / run / OUTCOME).unlink()


@contextmanager
def _launch(plan: Plan, folder: Path) -> Iterator[Launch]:
    scratch = folder.absolute() / SCRATCH / secrets.token_hex(8)
    with files.writing(scratch):
        # What is in it will be run, so it is the user's alone.
        scratch.mkdir(mode=0o700, parents=True)
    try:
        files.write_atomically(scratch / PICKLED, plan.pickled)
        yield Launch(folder.absolute(), scratch, Path.cwd(), [*map(os.path.abspath, sys.path)])
    finally:
        if not any(scratch.parent.glob(f"{SUBMISSION}*/*.json")):
            shutil.rmtree(scratch.parent, ignore_errors=True)


def _run_stages(plan: Plan, launch: Launch, place: Place, interrupts: Sized, quiet: bool) -> None:
    records = read_records(launch.study, plan.design)
    watch = Watch(launch.study, records, quiet=quiet)
    with watch.display:
        for stage in Records._fields:
            if not (tasks := _missing(plan, launch, getattr(records, stage))):
                continue
            with closing(place.run(tasks)) as activities:
                for activity in activities:
                    watch.show(activity)
                    if len(interrupts):
                        return
            if stage == "tuning":
                records = read_records(launch.study, plan.design)
                watch.expect(records)


def _missing(plan: Plan, launch: Launch, records: list[Record]) -> list[Task]:
    """Methods with the same settings share their runs."""
    tasks = {
        record.folder: Task(launch, plan.recipes[record.candidate.folder], (record.seed,))
        for record in records
        if record.candidate and record.outcome.status == "unfinished"
    }
    return list(tasks.values())
