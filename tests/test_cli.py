import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import SHORT, as_flags

import multiq

TRAIN = ["train", "flappy", *as_flags(SHORT)]


def test_training_ends_with_the_result_and_commands_that_work(cli):
    status, output, progress = cli(*TRAIN, "--seed", "3", "--steps", "2e3")
    assert status == 0
    assert re.search(r"step 2,000/2,000  score \S+  [\d,]+ steps/s  0:00:00 left", progress)
    assert "\x1b" not in progress
    assert "The run is in runs/flappy." in output
    assert multiq.load("runs/flappy").settings.seed == 3

    result = re.search("fresh episodes: (.*)", output)[1]
    assert cli("evaluate", "runs/flappy")[1].startswith(f"Mean score: {result}\nOverestimation: ")
    suggested = re.findall(r"^  multiq (.*)", output, re.MULTILINE)
    assert [cli(*command.split())[0] for command in suggested] == [0, 0, 0]
    assert multiq.load("runs/flappy", "last").step == 4_000


def test_a_run_that_ends_in_warm_up_says_so(cli):
    assert "The agent is untrained" in cli(*TRAIN, "--steps", 50)[1]


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert re.search("━.*4,000/4,000  score.*steps/s.*left", cli(*TRAIN)[2])


def test_a_second_run_gets_its_own_folder(cli):
    assert "runs/flappy." in cli(*TRAIN)[1]
    assert "runs/flappy-2." in cli(*TRAIN)[1]
    assert "runs/flappy." in cli(*TRAIN, "--overwrite")[1]


def test_evaluate_as_json(cli):
    cli(*TRAIN, "--out", "a run")
    status, output, _ = cli("evaluate", "a run", "--episodes", 3, "--checkpoint", 400, "--json")
    result = json.loads(output)
    assert status == 0
    assert [len(result[name]) for name in ("scores", "returns", "lengths")] == [3, 3, 3]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train flappy --set learning.gama=0.9", "learning.gamma"),
        ("train flappy --set learning.gamma=2", "less than or equal to 1"),
        ("train flappy --steps -5", "steps can't be -5"),
        ("train flappy --seed x", "seed can't be 'x'"),
        ("train missing.toml", "missing.toml"),
        ("train missing.py:make", "missing.py"),
        ("train ~missing.toml", "~missing.toml"),
        ("train missing.py", "missing.py:make_env"),
        ("train no_such_module:Env-v0", "no_such_module"),
        ("train json:lods", "Did you mean 'loads'"),
        ("train flapy", "Did you mean 'flappy'"),
        ("train NoSuchEnv-v0", "Unknown environment"),
        ("train Pendulum-v1", "continuous"),
        ("train flappy --set env.options.speed=2", "speed"),
        ("train flappy --set network.hidden=[65536,65536,65536,65536]", "GB is free"),
        ("train flappy --sed 1", "--sed"),
        ("train", "SOURCE"),
        ("trian flappy", "trian"),
        ("evaluate missing", "not a run"),
        ("resume missing", "not a run"),
    ],
)
def test_a_mistake_is_one_line_and_status_2_and_writes_nothing(cli, command, message):
    status, output, errors = cli(*command.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not list(Path().iterdir())


def test_a_buffer_that_cant_fit_is_refused_with_the_sizes(cli, monkeypatch):
    monkeypatch.setattr("multiq.training.run.free_bytes", lambda threads: 10**9)
    status, _, errors = cli("train", "flappy", "--set", "replay.capacity=1e8")
    assert status == 2
    assert "4.4 GB for replay (100,000,000 × 44 bytes)" in errors


def test_presets_and_settings_are_listed(cli):
    assert "\nflappy " in cli("presets")[1]
    assert 'learning.rule = "double"\n    The target rule' in cli("settings")[1]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "multiq", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "gymnasium", "pydantic", "rich"}
    assert "Train an agent" in process.stdout


def test_every_public_name_exists():
    assert all(callable(getattr(multiq, name)) for name in multiq.__all__)
