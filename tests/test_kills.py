"""Runs and studies that are killed at random moments end as those that are left alone."""

import random
import shutil
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
import tomli_w
from studying import WALK, alive, command, finish, trained, until, write_study
from support import EVERYTHING, SHORT, assert_same_run, untimed

import multiq
from multiq.config.validation import dotted
from multiq.runs.reading import StoredRun, previous_manifest

# Most of the time then goes to checkpoints.
SAVING = {"output.checkpoint_seconds": 0}
RUNS = {
    "flappy": SHORT | {"extends": "flappy"},
    "everything": dotted(SHORT | EVERYTHING) | {"extends": "flappy"},
    "rainbow": SHORT | {"extends": ["flappy", "rainbow"], "network.atoms": 5},
    "rollouts": WALK | {"extends": "pqn", "learning.n_step": 1, "curriculum.levels.edge": [1, 2]},
    "gymnasium": SHORT | {"env.id": "CartPole-v1", "replay.sampling": "proportional"},
}
STEPS = {"steps": 8_000}


def kill_again_and_again(arguments, folder, kills, seed, check):
    """`arguments()` starts or goes on. Work that ends is checked, and begun anew."""
    rng, found = random.Random(seed), Counter()

    def checkpoints():
        return set(folder.rglob("agent-*.safetensors"))

    while found["kills"] < kills:
        before, process = checkpoints(), command(*arguments())
        if rng.random() < 0.2:
            # While it starts, or takes the folder over.
            time.sleep(rng.uniform(0, 4))
        else:
            until(lambda: process.poll() is not None or checkpoints() - before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
        if process.poll() is None:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            # A study's workers too, as a power cut would, or only the study itself.
            for member in family if rng.random() < 0.5 else family[:1]:
                member.kill()
            process.communicate()
            until(lambda: not alive(family))  # noqa: B023
            found["kills"] += 1
            runs = [path.parent for path in folder.rglob("manifest.json")]
            found["within a checkpoint"] += any([*map(half_written, runs)])
        else:
            finish(process)
            check()
            shutil.rmtree(folder)
            found["ends"] += 1
    finish(command(*arguments()))
    check()
    print(dict(found))
    return found


def half_written(run):
    """Whether it has files that no manifest names. Those that are named must be whole."""
    stored = StoredRun(run)
    manifests = filter(None, (stored.manifest, previous_manifest(run)))
    named = {file.name for manifest in manifests for file in manifest.files()}
    for file in stored.manifest.files():
        stored.arrays(file)
    return bool({path.name for path in run.glob("checkpoints/*")} - named - {"previous.json"})


def killed_run(name, kills):
    Path("s.toml").write_text(tomli_w.dumps(RUNS[name] | STEPS | SAVING))
    finish(command("train", "s.toml", "--out", "calm"))

    def arguments():
        begun = Path("run/manifest.json").exists()
        return ("resume", "run", "--trust") if begun else ("train", "s.toml", "--out", "run")

    def same_schedule():
        columns = ("step", "updates", "epsilon", "learning_rate")
        killed, calm = ([[row[c] for c in columns] for row in untimed(r)] for r in ("run", "calm"))
        assert killed == calm
        assert len(multiq.evaluate("run").scores) == 5

    check = same_schedule if name == "gymnasium" else lambda: assert_same_run("run", "calm")
    return kill_again_and_again(arguments, Path("run"), kills, name, check)


def killed_study(kills, seed):
    tuning = {"trials": 2, "seeds": 1, "ranges": {"learning.gamma": [0.5, 0.9]}}
    file = write_study({"seeds": 3, "tuning": tuning}, WALK | SAVING | {"steps": 1_000})
    finish(command("study", file, "--out", "calm"))

    def check():
        calm, killed = multiq.load_study("calm"), multiq.load_study("study")
        for column in ("final", "best", "area", "folder"):
            assert killed.results[column].tolist() == calm.results[column].tolist()
        assert all(trained(killed.run("base", s)) == trained(calm.run("base", s)) for s in range(3))
        assert Path("study/results.csv").exists()

    arguments = ("study", file, "--out", "study")
    return kill_again_and_again(lambda: arguments, Path("study"), kills, seed, check)


@pytest.mark.kills
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.optimised
def test_thirty_kills_of_a_run(name):
    assert killed_run(name, 30)["within a checkpoint"]


@pytest.mark.kills
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.optimised
def test_twenty_five_kills_of_a_study(seed):
    assert killed_study(25, seed)["within a checkpoint"]


@pytest.mark.long
def test_a_few_kills_of_a_study():
    assert killed_study(3, seed=2)["kills"] == 3
