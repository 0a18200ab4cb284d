"""Studies that really train, on this machine."""

import os
import pickle
import re
import shutil
import signal
import sys
import types
from pathlib import Path

import numpy as np
import psutil
import pytest
from studying import (
    SLOW,
    WALK,
    alive,
    command,
    finish,
    holder,
    trained,
    under_way,
    until,
    write_study,
)
from support import ROOT

import multiq
from multiq.config.sources import resolve
from multiq.runs.reading import StoredRun
from multiq.studies.places import local
from multiq.studies.tasks import PROCESS_BYTES, Recipe, Task
from multiq.studies.watching import last_step
from multiq.training.memory import Needs

ONE_PROCESS = {"local": {"processes": 1}}


def stamps(study):
    return {
        run.folder: (study.path / run.folder / "manifest.json").stat().st_mtime_ns
        for run in study.records.compared
    }


def test_a_run_is_the_same_alone_and_only_what_is_missing_is_done(capsys):
    first = multiq.study(write_study({"seeds": 2} | ONE_PROCESS), settings={"seed": 3})
    output, errors = capsys.readouterr()
    assert str(first) in output
    assert "2/2 runs" in errors
    alone = multiq.train("support:Walk", settings=WALK, seed=4, out="alone", quiet=True)
    assert trained(first.run("base", 4)) == trained("alone")
    curve = alone.metrics["evaluation_score"]
    last = multiq.evaluate("alone", checkpoint="last", trust=True)
    assert [first.results[name][1] for name in ("score", "best", "area")] == pytest.approx(
        [last.mean_score, alone.result.mean_score, np.nanmean(curve)]
    )
    kept = {path.name.partition("-")[0] for path in first.path.rglob("*.safetensors")}
    assert kept == {"agent", "metrics"}
    assert not (first.path / ".scratch").exists()
    assert multiq.load(first.run("base", 4)).step == alone.step

    # The grid gives the base another name.
    before, grown = stamps(first), {"seeds": 3, "grid": {"learning.gamma": [0.5, 0.99]}}
    second = multiq.study(write_study(grown), settings={"seed": 3}, quiet=True)
    assert second.results["status"].tolist() == 6 * ["finished"]
    assert stamps(second).items() > before.items()
    before, again = stamps(second), multiq.study("s.toml", settings={"seed": 3}, quiet=True)
    assert stamps(again) == before

    changed = multiq.study("s.toml", settings={"seed": 3, "steps": 402}, dry_run=True)
    assert set(changed.results["status"]) == {"unfinished"}


def test_a_stored_study_of_format_1_opens_whole():
    shutil.copytree(ROOT / "tests/data/study-format-1", "old")
    study, stored = (
        multiq.load_study("old"),
        {p.name: p.read_text() for p in Path("old").glob("*.csv")},
    )
    assert study.finished
    assert len(stored) == 3
    study.write_tables()
    for name, text in stored.items():
        # As far as the figures that depend on NumPy's random draws.
        cells = [
            [row.split(",")[:9] for row in t.splitlines()]
            for t in (text, Path("old", name).read_text())
        ]
        assert cells[0] == cells[1]
    assert multiq.load(study.run("base", 0)).step > 0
    # A new setting must stay out of the digests while it is at its default.
    assert multiq.study("old/study.toml", out="old", dry_run=True).finished


CELL = """
import os, gymnasium, gyms

class Mine(gyms.Stairs):
    def __init__(self, pay=1.0, fault=""):
        super().__init__(pay=pay)
        self.fault, self.count = fault, 0

    def step(self, action):
        self.count += 1
        if self.count > 9 and self.fault and os.path.exists("faulty"):
            if self.fault == "crash":
                os._exit(9)
            raise KeyError("no such valve")
        return super().step(action)

gymnasium.register("Mine-v0", entry_point="__main__:Mine")
"""


@pytest.fixture
def notebook(monkeypatch):
    import gymnasium

    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    exec(CELL, vars(module))
    yield module
    del gymnasium.registry["Mine-v0"]


@pytest.mark.long
def test_a_fault_is_recorded_stops_no_other_run_and_is_tried_again(notebook, capsys):
    Path("faulty").touch()
    variants = {name: {"env.options.fault": name} for name in ("raise", "crash")}
    variants["wild"] = {"env.options.pay": 9.0, "shaping.step_reward": 1e12, "env.scaling": "none"}
    variants["wild"] |= {"learning.loss": lambda value, target: (value - target) ** 8}
    settings = WALK | {"env.lag": 0, "study.variants": variants}

    def run():
        return multiq.study(notebook.Mine, seeds=1, settings=settings)

    results = run().results
    assert results["status"].tolist() == ["finished", "failed", "failed", "diverged"]
    assert results["score"][0] == 4
    for cause, words in zip(
        results["cause"][1:], ("no such valve", "died 3 times", "NaN"), strict=True
    ):
        assert words in cause
    Path("faulty").unlink()
    assert run().results["status"].tolist() == [*3 * ["finished"], "diverged"]
    assert "Trying 2 failed runs again" in capsys.readouterr().err


@pytest.mark.long
def test_an_id_that_a_cell_registered_reaches_the_processes(notebook):
    settings = WALK | {"env.id": "Mine-v0", "env.options.pay": 2.0}
    assert multiq.study("Mine-v0", seeds=1, settings=settings).scores("base").tolist() == [8]


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {
            "env.id": "CartPole-v1",
            "env.lag": 16,
            "network.history": 2,
            "network.previous_step": True,
        },
        {
            "curriculum.levels.edge": [1, 2],
            "curriculum.pass_score": -9,
            "exploration.stuck_steps": 50,
        },
    ],
)
def test_a_seed_leaves_nothing_to_the_next_in_its_process(settings):
    study = multiq.study(write_study({"seeds": 2} | ONE_PROCESS, WALK | settings), quiet=True)
    multiq.train("support:Walk", settings=WALK | settings, seed=1, out="alone", quiet=True)
    assert trained(study.run("base", 1)) == trained("alone")


@pytest.mark.long
def test_later_seeds_compile_nothing(monkeypatch):
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")

    def compiled(seeds):
        file = write_study({"seeds": seeds} | ONE_PROCESS)
        return finish(command("study", file, "--out", seeds))[1].count("Compiling ")

    assert compiled(1) == compiled(4) > 0


@pytest.mark.long
def test_tuning_runs_and_then_its_winner_does():
    tuning = {"trials": 4, "seeds": 1, "ranges": {"env.options.pay": [1, 3]}}
    base = WALK | {"env.id": "support:Stairs"}
    study = multiq.study(write_study({"seeds": 2, "tuning": tuning}, base), quiet=True)
    assert set(study.tuning["score"]) == {4, 12}
    assert (study.results["seed"].tolist(), study.scores("base").tolist()) == ([0, 1], [12, 12])


@pytest.mark.long
@pytest.mark.optimised
def test_stopped_in_every_way_it_ends_as_one_left_alone():
    file = write_study({"seeds": 4}, SLOW)
    finish(command("study", file, "--out", "calm"))

    study = command(
        "study",
        file,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    run, workers = under_way(), psutil.Process(study.pid).children()
    # Held still, or a quick machine would finish the study meanwhile.
    for worker in workers:
        worker.suspend()
    if hasattr(os, "sched_getaffinity"):
        pinned = sorted(core for worker in workers for core in worker.cpu_affinity())
        assert (pinned, len(workers)) == (local.available_cores(), min(len(pinned), 4))
    assert "Another process" in finish(command("study", file), 2)[1]
    os.killpg(study.pid, signal.SIGINT)
    for worker in workers:
        worker.resume()
    assert "The same command goes on" in finish(study, 130)[1]
    assert alive(workers) == []
    assert StoredRun(run).manifest.step >= last_step(run)

    study = command("study", file)
    until(lambda: holder(under_way())).kill()
    workers = psutil.Process(study.pid).children()
    study.kill()
    study.communicate()
    until(lambda: not alive(workers), 10)

    finish(command("study", file))
    calm, stopped = multiq.load_study("calm"), multiq.load_study("studies/s")
    for name in ("final", "best", "area"):
        assert stopped.results[name].tolist() == calm.results[name].tolist()
    assert all(trained(stopped.run("base", s)) == trained(calm.run("base", s)) for s in range(4))
    assert not list(stopped.path.rglob("replay-*"))


@pytest.mark.long
def test_code_that_is_edited_meanwhile_is_not_run():
    Path("sim.py").write_text("from support import Walk\n")
    study = command(
        "study", write_study({"seeds": 2} | ONE_PROCESS, SLOW | {"env.id": "sim.py:Walk"})
    )
    under_way()
    Path("sim.py").write_text("from support import Countdown as Walk\n")
    assert re.search(r"seed-1: .*sim.py has changed", finish(study, 1)[0])


def tasks(gigabytes, seeds=4, name="a", **settings):
    needs = Needs(int(gigabytes * 1e9) - PROCESS_BYTES, 0, 0)
    recipe = Recipe(name, resolve("flappy", settings), {}, needs, batchable=True)
    return [pickle.loads(pickle.dumps(Task(None, recipe, (seed,)))) for seed in range(seeds)]


def test_processes_get_cores_of_their_own_as_far_as_the_memory_goes(monkeypatch):
    monkeypatch.setattr(local, "available_cores", lambda: [2, 3, 4, 5])
    assert local.core_shares(tasks(1), None, 9e9) == [[2], [3], [4], [5]]
    assert local.core_shares(tasks(1, threads=2), None, 9e9) == [[2, 3], [4, 5]]
    assert local.core_shares(tasks(4), None, 9 * 10**9) == [[2, 3], [4, 5]]
    assert local.core_shares(tasks(1, seeds=1), None, 9e9) == [[2, 3, 4, 5]]


def test_a_large_run_waits_for_memory_and_a_process_keeps_to_what_it_compiled():
    queue = local.Queue(tasks(5, 2, "large") + tasks(1, 2, "small") + tasks(5, 1, "other"), 7e9)
    slots = [local.Slot([core]) for core in range(3)]

    def take(slot):
        slot.task = None
        slot.task = queue.take(slot, slots)
        slot.compiled = slot.task and slot.task.recipe.folder
        return slot.compiled

    assert [take(slot) for slot in slots] == ["large", "small", "small"]
    assert [take(slots[n]) for n in (1, 0, 0, 0)] == [None, "large", "other", None]


def test_batches_are_even_and_fit_in_memory():
    def sizes(most, memory):
        return [len(task.seeds) for task in local.batched(tasks(1.7, 10), most, memory)]

    assert sizes(16, 10**11) == [10]
    assert sizes(8, 10**11) == [5, 5]
    assert sizes(16, 7 * 10**9) == [3, 3, 2, 2]
