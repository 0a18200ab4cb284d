"""The same seed gives the same bits, however the run is watched, stopped or killed."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    EVERYTHING,
    SHORT,
    Countdown,
    as_flags,
    assert_same_arrays,
    assert_same_run,
    final_state,
)

import multiq
from multiq.runs import files
from multiq.runs.reading import StoredRun

pytestmark = pytest.mark.long

COMMAND = [sys.executable, "-m", "multiq"]
# Long enough to be caught in the middle. Only the total differs, so it is the same program.
LONG = SHORT | {"steps": 600_000}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    multiq.train("flappy", settings=LONG, out=folder, quiet=True)
    return folder


def test_the_seed_decides_the_parameters_and_watching_does_not(short):
    watched = {
        "output.log_interval": 33,
        "evaluation.interval": 777,
        "output.checkpoint_seconds": 0,
    }
    multiq.train("flappy", settings=SHORT | watched, out="same", quiet=True)
    multiq.train("flappy", settings=SHORT, seed=1, out="other", quiet=True)
    same, other, reference = (multiq.load(run, "last").policy for run in ("same", "other", short))
    assert_same_arrays(same, reference)
    assert not np.allclose(other.network.head.layer.weight, reference.network.head.layer.weight)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs pinning")
@pytest.mark.optimised
def test_the_number_of_cores_changes_nothing():
    # Wide enough that XLA would share its products among the cores.
    wide = SHORT | {"steps": 400, "network.hidden": [512, 512], "learning.batch_size": 512}
    multiq.train("flappy", settings=wide, out="free", quiet=True)
    core = min(os.sched_getaffinity(0))
    pinned = f"import os; os.sched_setaffinity(0, [{core}]); from multiq.cli import main; main()"
    arguments = ["train", "flappy", "--out", "pinned", *as_flags(wide)]
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    subprocess.run([sys.executable, "-c", pinned, *arguments], check=True, env=uncached)
    assert_same_run("pinned", "free")


def started(arguments, after_step):
    # A shell's background job ignores SIGINT, and would pass that on.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, process_group=0
    )
    signal.signal(signal.SIGINT, before)
    while not Path("run/manifest.json").exists() or StoredRun("run").manifest.step < after_step:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


def stopped_midway(arguments, number, after_step):
    process = started(arguments, after_step)
    process.send_signal(number)
    errors = process.communicate()[1]
    assert StoredRun("run").manifest.step < LONG["steps"]
    return process.returncode, errors


def test_a_run_killed_twice_ends_as_one_left_alone(long):
    stopped_midway(["train", "flappy", "--out", "run", *as_flags(LONG)], signal.SIGKILL, 1)
    stopped_midway(["resume", "run"], signal.SIGKILL, 100_000)
    multiq.resume("run", quiet=True)
    assert_same_run("run", long)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_an_interrupt_saves_and_says_how_to_go_on(long, number, status):
    stopped = stopped_midway(["train", "flappy", "--out", "run", *as_flags(LONG)], number, 1)
    assert stopped[0] == status
    assert "To go on: multiq resume run" in stopped[1]
    assert "Traceback" not in stopped[1]
    multiq.resume("run", quiet=True)
    assert_same_run("run", long)


def test_ctrl_c_in_a_terminal_leaves_the_workers_to_finish_the_round():
    arguments = ["train", "CartPole-v1", "--out", "run", "--steps", "1e7", "--set", "env.workers=2"]
    process = started([*arguments, *as_flags({"output.checkpoint_seconds": 0})], after_step=1)
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate()[1]
    assert (process.returncode, len(workers)) == (130, 2)
    assert "To go on: multiq resume run" in errors
    assert not any(worker.is_running() for worker in workers)


def test_a_signal_that_the_program_handles_does_not_cut_the_run_short(short, monkeypatch):
    def signal_once(display, step, score):
        if step == SHORT["env.copies"]:
            signal.raise_signal(signal.SIGTERM)

    handled = []
    monkeypatch.setattr("multiq.training.progress.Display.show", signal_once)
    previous = signal.signal(signal.SIGTERM, lambda number, frame: handled.append(number))
    try:
        multiq.train("flappy", settings=SHORT, out="run", quiet=True)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert handled == [signal.SIGTERM]
    assert_same_run("run", short)


@pytest.mark.parametrize("dying_write", [2, 3, 5, 8, 9, 12, 13, 53])
def test_a_death_during_any_write_loses_nothing(short, monkeypatch, dying_write):
    class Death(BaseException):
        pass

    writes, replace = [], Path.replace

    def replace_or_die(partial, path):
        writes.append(path)
        if len(writes) == dying_write:
            partial.write_bytes(b"half")
            raise Death
        return replace(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_die)
        with pytest.raises(Death):
            multiq.train("flappy", settings=SHORT, out="run", quiet=True)
    multiq.resume("run", quiet=True)
    assert_same_run("run", short)
    assert not list(Path("run").rglob(f"*{files.PARTIAL}"))


@pytest.mark.parametrize("sampling", ["proportional", "ranked"])
def test_a_run_with_every_kind_of_state_resumes_exactly(sampling):
    settings = SHORT | EVERYTHING | {"replay.sampling": sampling}
    multiq.train("flappy", settings=settings, steps=1_404, out="run", quiet=True)
    multiq.resume("run", steps=3_000, quiet=True)
    multiq.train("run/config.toml", out="straight", quiet=True)
    assert final_state("run")["plateau.restart_round"] > 0
    np.testing.assert_equal(final_state("run"), final_state("straight"))


def test_a_longer_total_keeps_the_schedules():
    multiq.train(Countdown, settings=SHORT, out="run", quiet=True)
    agent = multiq.resume("run", steps=6_000, trust=True, quiet=True)
    assert agent.settings.exploration.decay_steps == 800
    # Its config.toml has the new total and the old schedules.
    multiq.train("run/config.toml", out="straight", quiet=True)
    assert StoredRun("straight").manifest.step == 6_000
    assert_same_run("run", "straight")
