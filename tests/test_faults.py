"""Damaged files, full disks, divergence and interrupts: each is named, and nothing is lost."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gyms
import jax.numpy as jnp
import numpy as np
import pytest
from studying import WALK, command, finish, trained, write_study
from support import (
    ROOT,
    SHORT,
    TINY,
    Countdown,
    as_flags,
    assert_same_arrays,
    assert_same_run,
    contents,
    edit_manifest,
    untimed,
)

import multiq
from multiq import DivergenceError, UsageError
from multiq.runs import files
from multiq.runs.reading import StoredRun
from multiq.training.evaluation import Evaluator

HARMS = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x7f"),
    "removed": Path.unlink,
}


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("manifest.json", "cut"),
        ("checkpoints/state-4000.safetensors", "zeroed"),
        *(
            pytest.param(f"checkpoints/{stem}.safetensors", harm, marks=pytest.mark.long)
            for stem, harm in (
                ("agent-4000", "flipped"),
                ("metrics-4000", "cut"),
                ("replay-4000-0", "removed"),
            )
        ),
    ],
)
def test_a_damaged_checkpoint_is_made_again_from_the_one_before(run, short, capsys, name, harm):
    HARMS[harm](run / name)
    multiq.resume(run, quiet=True)
    message = capsys.readouterr().err
    assert str(run / name) in message
    assert "checkpoint at step 3,600" in message
    assert_same_run(run, short)
    assert_same_arrays(multiq.load(run, "last").policy, multiq.load(short, "last").policy)


@pytest.mark.parametrize("harm", HARMS)
def test_loading_names_a_damaged_agent_and_gives_the_last_whole_one(run, short, capsys, harm):
    HARMS[harm](run / "checkpoints/agent-4000.safetensors")
    before = contents(run)
    assert_same_arrays(multiq.load(run, "last").policy, multiq.load(short, 3_600).policy)
    assert "agent-4000.safetensors" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"agent-4000\.safetensors .* Restore it"):
        multiq.load(run, 4_000)
    assert contents(run) == before


def test_the_next_best_agent_stands_in_for_a_damaged_one(run, capsys):
    def scored(manifest):
        for snapshot in manifest["snapshots"]:
            snapshot["selection_score"] = {800: 9, 1_600: 8}.get(snapshot["step"], 0)

    edit_manifest(run, scored)
    HARMS["cut"](run / "checkpoints/agent-800.safetensors")
    assert multiq.load(run).step == 1_600
    assert "agent-800.safetensors is damaged" in capsys.readouterr().err


def test_a_step_that_changed_in_the_manifest_is_noticed(run):
    edit_manifest(run, lambda manifest: manifest.update(step=4_400))
    assert multiq.load(run, "last").step == 3_600


@pytest.mark.parametrize("pattern", ["replay-*", "state-*", "metrics-*"])
def test_without_a_whole_checkpoint_nothing_is_changed(run, pattern):
    for path in run.glob(f"checkpoints/{pattern}"):
        HARMS["cut"](path)
    before = contents(run)
    with pytest.raises(UsageError, match=f"{pattern[:-1]}.* is damaged.* Restore it"):
        multiq.resume(run)
    assert contents(run) == before


def test_a_new_run_never_falls_back_to_the_one_that_it_replaced(run):
    multiq.load(run).save(run, overwrite=True)
    HARMS["cut"](run / "manifest.json")
    with pytest.raises(UsageError, match=r"manifest\.json is damaged"):
        multiq.load(run)


@pytest.mark.parametrize("name", ["evaluate", "resume", "report", "qmap", "video"])
def test_a_newer_format_is_refused_and_left_alone(run, cli, name):
    edit_manifest(run, lambda manifest: manifest.update(format_version=99))
    before = contents(run)
    status, _, errors = cli(name, run)
    assert (status, errors.count("\n"), contents(run)) == (2, 1, before)
    assert "format version 99" in errors


@pytest.mark.parametrize(
    "failing", [9, *(pytest.param(write, marks=pytest.mark.long) for write in (4, 11, 13, 14))]
)
def test_a_write_that_fails_leaves_a_run_that_resumes(short, monkeypatch, cli, failing):
    writes, replace = [], Path.replace

    def replace_until_full(partial, path):
        writes.append(path)
        if len(writes) >= failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_full)
        status, _, errors = cli("train", "flappy", "--out", "run", *as_flags(SHORT))
    saved = StoredRun("run").manifest.step
    assert (status, saved) == (2, 0 if failing < 9 else 400)
    assert "No space left on device. Free some space" in errors
    assert f"saved up to step {saved}. To go on: multiq resume run" in errors
    assert not list(Path("run").rglob(f"*{files.PARTIAL}"))
    multiq.resume("run", quiet=True)
    assert_same_run("run", short)


def with_mounts(script):
    """Runs a script in which `multiq` is the command, and whose mounts are its own."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs Linux's mount namespaces")
    defined = f'multiq() {{ {shlex.quote(sys.executable)} -m multiq "$@"; echo "status $?"; }}'
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(
        [*private, "bash", "-c", f"{defined}\n{script}"],
        env=variables,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr
    return done.stdout, done.stderr


@pytest.mark.long
def test_on_a_really_full_disk_a_run_stops_and_later_goes_on(short):
    output, errors = with_mounts(
        "mkdir disk; mount -t tmpfs -o size=160k none disk\n"
        f"multiq train flappy --out disk/run {shlex.join(as_flags(SHORT))}; cp -r disk/run run"
    )
    assert output == "status 2\n"
    assert "No space left on device" in errors
    assert 0 < multiq.load("run", "last").step < SHORT["steps"]
    multiq.resume("run", quiet=True)
    assert_same_run("run", short)


@pytest.mark.long
def test_on_a_really_full_disk_a_study_stops_and_later_goes_on():
    file = write_study({"seeds": 3})
    output, errors = with_mounts(
        "mkdir disk; mount -t tmpfs -o size=120k none disk\n"
        f"multiq study {file} --out disk/study; cp -r disk/study study"
    )
    assert output.endswith(("status 1\n", "status 2\n"))
    assert "No space left on device" in output + errors
    finish(command("study", file, "--out", "study"))
    multiq.train("support:Walk", settings=WALK, seed=2, out="alone", quiet=True)
    assert trained(multiq.load_study("study").run("base", 2)) == trained("alone")


@pytest.mark.long
def test_a_study_that_cannot_even_record_a_failure_stops_and_says_why(capfd):
    file = write_study({"seeds": 1})
    run = multiq.study(file, quiet=True).run("base", 0)
    (run / "study-outcome.json").unlink()
    (run / f"study-outcome.json{files.PARTIAL}").mkdir()
    with pytest.raises(multiq.UsageError, match=r"Can't write .*study-outcome\.json"):
        multiq.study(file, quiet=True)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.long
def test_a_read_only_run_can_be_used_and_not_changed(run):
    output, errors = with_mounts(
        "mount --bind run run; mount -o remount,bind,ro run\n"
        "multiq evaluate run; multiq qmap run --out map.png\n"
        "multiq resume run; multiq qmap run; multiq train flappy --out run/new\n"
        f"multiq study {write_study()} --out run/study"
    )
    statuses = [line[-1] for line in output.splitlines() if line.startswith("status")]
    assert statuses == ["0", "0", "2", "2", "2", "2"]
    assert errors.count("Read-only file system. Make it writable") == errors.count("\n") == 4


class Exploding(Countdown):
    """Its reward overflows at the 178th step of each of the four copies."""

    def step(self, state, action, key):
        state, observation, *_ = super().step(state, action, key)
        return state, observation, jnp.where(state["played"] < 89, 1, jnp.inf), False, False, {}


EXPLODING = SHORT | {"env.step_limit": None, "evaluation.step_limit": 3}


def test_divergence_names_the_step_and_keeps_the_last_finite_agent():
    each_round = EXPLODING | {"output.log_interval": 4}
    with pytest.raises(DivergenceError, match=r"by step 712\. .* is from step 708\.") as raised:
        multiq.train(Exploding, settings=each_round, out="run", quiet=True)
    last = multiq.load("run", "last")
    assert (last.step, multiq.load("run").step, StoredRun("run").manifest.step) == (708, 400, 400)
    assert np.isfinite(last.q_values(1)).all()
    assert_same_arrays(raised.value.agent.policy, last.policy)

    with pytest.raises(DivergenceError, match="by step 712"):
        multiq.resume("run", env=Exploding, quiet=True)
    assert [snapshot.step for snapshot in StoredRun("run").manifest.snapshots] == [400, 708]


@pytest.mark.long
def test_without_a_folder_the_error_holds_the_last_finite_agent():
    with pytest.raises(DivergenceError) as raised:
        multiq.train(Exploding, settings=EXPLODING, quiet=True)
    assert 680 <= raised.value.agent.step < 712
    assert np.isfinite(raised.value.agent.q_values(1)).all()


@pytest.fixture
def ctrl_c():
    """Presses it. A shell's background job would otherwise ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    "number", [3, *(pytest.param(number, marks=pytest.mark.long) for number in (1, 10, 11))]
)
def test_an_evaluation_that_is_interrupted_is_made_on_resuming(
    short, monkeypatch, capsys, ctrl_c, number
):
    calls, evaluate = [], Evaluator.evaluate

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == number:
            ctrl_c()
        return evaluate(*arguments)

    monkeypatch.setattr(Evaluator, "evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        multiq.train("flappy", settings=SHORT, out="run", quiet=True)
    step = min(400 * number, 4_000)
    assert f"saved at step {step:,}. To go on: multiq resume run" in capsys.readouterr().err
    assert int(untimed("run")[-1]["step"]) == step - 40 * (number <= 10)
    multiq.resume("run", quiet=True)
    assert_same_run("run", short)


def test_an_interrupt_does_not_wait_for_a_gymnasium_evaluation(ctrl_c):
    longest = []

    class Endless(gyms.Table):
        def step(self, action):
            longest[:] = [max([self.steps, *longest])]
            if self.steps == 500:
                ctrl_c()
            return super().step(action)

    settings = TINY | {"evaluation": {"interval": 100, "episodes": 1}, "env.step_limit": 10**6}
    with pytest.raises(KeyboardInterrupt):
        multiq.train(lambda: Endless([[0]], [[1]]), settings=settings, out="run", quiet=True)
    assert (longest, StoredRun("run").manifest.step) == ([500], 100)
