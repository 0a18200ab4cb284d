"""On Slurm: a job array through submitit, with a job for each run.

A submission's folder lists its runs, and names its jobs. Slurm is asked what became of them.
"""

import contextlib
import json
import math
import re
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Generator, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from multiq.config.study_schema import SlurmSettings
from multiq.errors import UsageError, extra
from multiq.runs.files import write_atomically
from multiq.studies.design import RUN_FOLDER
from multiq.studies.outcomes import has_outcome, record_loss
from multiq.studies.performing import perform
from multiq.studies.places.place import Place
from multiq.studies.tasks import SCRATCH, SUBMISSION, Activity, Recipe, Task

# Slurm's default MaxArraySize allows no more.
ARRAY_SIZE = 1_000
MOST_TIMEOUTS = 100
MEMORY_MARGIN = 1.5
LONGEST_PAUSE = 30
# Slurm looks at time limits this often, and so sends a warning up to this much sooner than asked.
CHECK_SECONDS = 30
RUNS = "runs.json"
OVER = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
OVER |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}


class Job:
    def __call__(self, task: Task) -> None:
        # The run saves first. Then submitit's own handler gets the signal, and requeues the job.
        perform(task, signal.SIGUSR2)

    def checkpoint(self, task: Task) -> Any:
        return extra("submitit", "--on slurm").helpers.DelayedSubmission(self, task)


class Slurm(Place):
    @cached_property
    def _recorded(self) -> set[str]:
        return set()

    def check(self, recipes: Iterable[Recipe]) -> None:
        extra("submitit", "--on slurm")
        if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise UsageError("There is no sbatch here. Run this on the cluster's login node.")
        if "%" in str(self.folder):
            raise UsageError(f"Slurm reads % in {self.folder} as a pattern. Use another folder.")
        _options(self.settings.slurm.options)

    def catch_up(self) -> bool:
        return bool(self._queued())

    def run(self, tasks: list[Task]) -> Generator[Activity]:
        queued, ours, began = self._queued(), list[Path](), time.monotonic()
        new = [task for task in tasks if task.runs[0] not in queued]
        waiting = {task.runs[0] for task in tasks}
        for first in range(0, len(new), ARRAY_SIZE):
            ours.append(self._submit(new[first : first + ARRAY_SIZE]))
        try:
            next_look = began
            while waiting:
                if (now := time.monotonic()) >= next_look:
                    # A busy controller often fails to answer, and the jobs go on all the same.
                    with contextlib.suppress(UsageError):
                        queued = self._queued()
                        ended, waiting = waiting - queued.keys(), waiting & queued.keys()
                        yield Activity(_running(queued), list(ended))
                    next_look = now + min((now - began) / 20, LONGEST_PAUSE)
                if not self.wait:
                    return
                time.sleep(0.5)
                yield Activity(_running(queued), [])
        except GeneratorExit:
            for submission in ours:
                _cancel(submission)
            raise

    def _submit(self, tasks: list[Task]) -> Path:
        submitit, settings = extra("submitit", "--on slurm"), self.settings.slurm
        submission = self.folder / SCRATCH / f"{SUBMISSION}{secrets.token_hex(4)}"
        submission.mkdir(mode=0o700)
        write_atomically(submission / RUNS, json.dumps([task.runs[0] for task in tasks]).encode())
        gigabytes = settings.memory_gb or MEMORY_MARGIN * max(task.bytes for task in tasks) / 2**30
        executor = submitit.SlurmExecutor(submission, max_num_timeout=MOST_TIMEOUTS)
        executor.update_parameters(
            job_name=submission.name,
            partition=settings.partition,
            time=settings.minutes,
            signal_delay_s=warning_seconds(settings),
            cpus_per_task=settings.cpus or max(task.recipe.cores for task in tasks),
            gpus_per_node=settings.gpus or None,
            mem=f"{math.ceil(1024 * gigabytes)}M",
            array_parallelism=settings.at_once,
            stderr_to_stdout=True,
            # From Slurm 22.05, srun doesn't inherit it.
            setup=['export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'],
            additional_parameters={"requeue": True} | _options(settings.options),
        )
        try:
            # submitit prints sbatch's complaint too.
            with contextlib.redirect_stderr(None):
                executor.map_array(Job(), tasks)
        except submitit.core.utils.FailedJobError as error:
            shutil.rmtree(submission)
            complaint = " ".join(str(error).split())
            raise UsageError(f"Slurm refused the jobs ({complaint}). Check study.slurm.") from None
        return submission

    def _queued(self) -> dict[str, str]:
        """The state of each run that has a job. Those whose job is over get an outcome."""
        lists = list((self.folder / SCRATCH).glob(f"{SUBMISSION}*/{RUNS}"))
        states, queued = _states([path.parent.name for path in lists]), {}
        for path in lists:
            submission, runs, over = path.parent, json.loads(path.read_bytes()), True
            for index, run in enumerate(runs):
                state = states.get((submission.name, index), "")
                if state and state not in OVER:
                    queued[run], over = state, False
                elif run not in self._recorded:
                    self._record(run, state, submission, index if len(runs) > 1 else None)
            if over:
                self._recorded.difference_update(runs)
                shutil.rmtree(submission, ignore_errors=True)
        return queued

    def _record(self, run: str, state: str, submission: Path, index: int | None) -> None:
        self._recorded.add(run)
        if not re.fullmatch(RUN_FOLDER, run) or has_outcome(self.folder / run):
            return
        logs = submission.glob("*_0_log.out" if index is None else f"*_{index}_0_log.out")
        log = "".join(path.read_text(errors="replace") for path in logs)[-4_000:].strip()
        last = f"Its log ends: {log.splitlines()[-1]}" if log else "It left no log."
        ending = f"as {state}" if state else "early"
        record_loss(self.folder / run, f"Its Slurm job ended {ending}. {last}", log)


def warning_seconds(settings: SlurmSettings) -> int:
    """Leaves a job half of its time: one that is warned as it starts dies, or gets nowhere."""
    return max(min(settings.warning_seconds, 30 * settings.minutes - CHECK_SECONDS), 1)


def _options(given: dict[str, Any]) -> dict[str, Any]:
    """Under submitit's names, so that each replaces its own."""
    options = {name.lstrip("-").replace("-", "_"): value for name, value in given.items()}
    for name, value in options.items():
        if name in ("job_name", "array", "signal") or not f"{name}{value}".isprintable():
            raise UsageError(f"study.slurm.options can't set {name} to {value!r}. Leave it out.")
    return {name: value for name, value in options.items() if value is not False}


def _running(queued: dict[str, str]) -> list[str]:
    return [run for run, state in queued.items() if state == "RUNNING"]


def _states(names: list[str]) -> dict[tuple[str, int], str]:
    if not names:
        return {}
    asked = ["--all", "--array", "--noheader", "--states=all", f"--name={','.join(names)}"]
    rows = (line.split() for line in _ask("squeue", *asked, "--format=%j %K %T").splitlines())
    # A lone job is no array.
    return {(name, int(index) if index.isdigit() else 0): state for name, index, state in rows}


def _cancel(submission: Path) -> None:
    """The interrupt makes a job end once it has saved: submitit ignores the usual SIGTERM."""
    with contextlib.suppress(UsageError):
        _ask("scancel", f"--name={submission.name}", "--state=RUNNING", "--signal=INT")
    _ask("scancel", f"--name={submission.name}")
    (submission / RUNS).unlink(missing_ok=True)


def _ask(*command: str) -> str:
    # In its own session, so that Ctrl-C doesn't cut it short.
    answer = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    if answer.returncode:
        raise UsageError(f"{command[0]} failed ({' '.join(answer.stderr.split())}). Try again.")
    return answer.stdout
