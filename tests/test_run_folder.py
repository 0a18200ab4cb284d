import csv
import json
import shutil
import tomllib
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from studying import trained
from support import ROOT, SHORT, Countdown, assert_same_arrays, contents, stored_replay

import multiq
from multiq import UsageError
from multiq.replay.samplers import make_sampler
from multiq.replay.storage import KIND
from multiq.runs import files
from multiq.runs.manifest import Snapshot, thinned
from multiq.runs.reading import StoredRun
from multiq.runs.writing import locked

OBSERVATION = [256, 0, 309, 50, 150, 453, 45, 145]


@pytest.fixture(scope="module")
def agent():
    """As training returned it, with the settings of `run`."""
    return multiq.train("flappy", settings=SHORT, quiet=True)


def test_other_programs_can_read_it(run, agent):
    assert tomllib.loads((run / "config.toml").read_text())["learning"]["batch_size"] == 8
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == list(range(40, 4_001, 40))
    assert (rows[0]["loss"], int(rows[-1]["updates"])) == ("", (4_000 - 100) // 3)
    assert float(rows[-1]["loss"]) == pytest.approx(agent.metrics["loss"][-1])
    system = json.loads((run / "manifest.json").read_text())["systems"][0]
    assert system["packages"]["jax"] == jax.__version__
    assert json.loads((run / "result.json").read_text())["scores"] == agent.result.scores.tolist()


def test_a_loaded_agent_is_the_trained_one_and_needs_no_replay(run, agent):
    for path in run.glob("checkpoints/replay-*"):
        path.unlink()
    loaded = multiq.load(run)
    np.testing.assert_array_equal(loaded.q_values(OBSERVATION), agent.q_values(OBSERVATION))
    np.testing.assert_equal(loaded.metrics | {"seconds": 0}, agent.metrics | {"seconds": 0})
    assert loaded.settings == agent.settings
    assert multiq.evaluate(run).as_json() == agent.result.as_json()


def test_best_last_and_a_step_can_be_loaded(run):
    assert multiq.load(run, "last").step == 4_000
    assert multiq.load(run, checkpoint=800).step == 800
    with pytest.raises(UsageError, match="best, last or a step: 400, 800"):
        multiq.load(run, checkpoint=801)


def test_the_best_agent_is_kept_when_later_ones_are_worse(monkeypatch):
    scores = iter([1, 7, 3, 7, 2, 2, 2, 2, 2, 0, 5])
    monkeypatch.setattr(
        "multiq.training.evaluation.Evaluation.mean_score", property(cache(lambda _: next(scores)))
    )
    agent = multiq.train("flappy", settings=SHORT | {"output.snapshots": 0}, out="run", quiet=True)
    assert agent.step == multiq.load("run").step == 1_600
    assert_same_arrays(multiq.load("run").policy, agent.policy)
    # And the one of the checkpoint before the last.
    assert len(list(Path("run").glob("checkpoints/agent-*"))) == 3


@pytest.mark.long
def test_with_a_large_replay_the_evaluated_agents_wait_for_the_next_checkpoint(short, monkeypatch):
    monkeypatch.setattr("multiq.runs.segments.SEGMENT_BYTES", 2_000)
    saved = set()

    def watch(row):
        saved.add(StoredRun("run").manifest.step)

    multiq.train("flappy", settings=SHORT, out="run", callback=watch, quiet=True)
    assert (saved, trained("run")) == ({0}, trained(short))
    assert_same_arrays(stored_replay("run"), stored_replay(short))


def test_snapshots_stay_few_and_spread():
    kept, file = [], files.ArrayFile(name="agent-0.safetensors", sha256="")
    for step in range(1, 1_001):
        kept = thinned([*kept, Snapshot(step=step, file=file, selection_score=-step)], 10)
    steps = [snapshot.step for snapshot in kept]
    assert (len(steps), steps[0], steps[-1]) == (12, 1, 1_000)
    assert np.diff(steps).max() < 200


def test_replay_on_disk_is_about_its_size_in_memory(run):
    on_disk = sum(path.stat().st_size for path in run.glob("checkpoints/replay-*"))
    assert 1_000 * 44 < on_disk < 2 * 1_000 * 44


def test_without_a_folder_nothing_is_written_until_the_agent_is_saved():
    agent = multiq.train("flappy", settings=SHORT, quiet=True)
    assert not list(Path().iterdir())
    agent.save("runs/mine")
    assert_same_arrays(multiq.load("runs/mine").policy, agent.policy)
    np.testing.assert_equal(multiq.load("runs/mine").metrics, agent.metrics)
    with pytest.raises(UsageError, match="without the replay"):
        multiq.resume("runs/mine")


def test_a_run_is_overwritten_only_on_request(run, agent):
    (run / "notes.txt").write_text("mine")
    before = contents(run)
    with pytest.raises(UsageError, match="--overwrite"):
        multiq.train("flappy", out=run)
    with pytest.raises(UsageError, match="--overwrite"):
        agent.save(run)
    with pytest.raises(UsageError, match="Unknown environment"):
        multiq.train("nothing", out=run, overwrite=True)
    assert contents(run) == before

    multiq.train("flappy", settings=SHORT, steps=200, out=run, overwrite=True, quiet=True)
    assert max(multiq.load(run).metrics["step"]) == 200
    assert not (run / "checkpoints/agent-4000.safetensors").exists()
    assert (run / "notes.txt").read_text() == "mine"


def test_files_that_are_not_a_runs_are_never_replaced():
    Path("config.toml").write_text('extends = "flappy"')
    with pytest.raises(UsageError, match="not from a multiq run"):
        multiq.train("config.toml", out=".", overwrite=True)
    assert contents(".") == {Path("config.toml"): b'extends = "flappy"'}


def test_two_processes_never_write_one_run(run):
    with locked(run), pytest.raises(UsageError, match="Another process"):
        multiq.resume(run)


def test_resume_refuses_an_edited_setting_or_a_smaller_total(run):
    with pytest.raises(UsageError, match="already taken 4,000"):
        multiq.resume(run, steps=1_000)
    config = run / "config.toml"
    config.write_text(config.read_text().replace("batch_size = 8", "batch_size = 9"))
    with pytest.raises(UsageError, match=r"learning\.batch_size was changed"):
        multiq.resume(run)


def test_an_object_must_be_handed_over_again(capsys):
    multiq.train(Countdown(longest=3), settings=SHORT, out="run")
    assert "multiq.resume('run', env=..., steps=8000)" in capsys.readouterr().out
    with pytest.raises(UsageError, match="hand it over with env="):
        multiq.evaluate("run", trust=True)
    assert multiq.evaluate(multiq.load("run", env=Countdown(longest=1))).mean_score == 1


def test_a_strided_array_is_saved_in_order():
    strided = np.arange(6).reshape(2, 3).T
    file = files.write_arrays(Path(), "state-0", {"array": strided})
    np.testing.assert_array_equal(files.read_arrays(Path(), file)["array"], strided)


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        ([1, 2], None, r"shape \(2,\)"),
        ([np.nan] * 8, None, "finite numbers"),
        (np.array([np.inf, -np.inf] * 4, np.float32), None, "finite numbers"),
        (np.array([0] * 7 + [np.inf], np.float32), None, "finite numbers"),
        (np.zeros(1, np.float32), None, r"shape \(1,\)"),
        (OBSERVATION, [1, 1, 1], "mask has shape"),
        (OBSERVATION, [0, 0], "allows no action"),
    ],
)
def test_the_agent_refuses_bad_input(agent, observation, mask, message):
    with pytest.raises(UsageError, match=message):
        agent.act(observation, mask=mask)


def test_an_array_in_the_spaces_dtype_has_the_values_that_a_list_has(agent):
    strided = np.repeat(np.array(OBSERVATION, np.float32), 2)[::2]
    assert agent.q_values(strided).tolist() == agent.q_values(strided.tolist()).tolist()


def test_a_run_stored_in_format_1_opens_and_resumes():
    shutil.copytree(ROOT / "tests/data/run-format-1", "run")
    agent = multiq.load("run", "last")
    np.testing.assert_allclose(agent.q_values(OBSERVATION), [-0.2029116, -0.4253947], 1e-5)
    assert agent.metrics["step"].tolist() == [200, 400]
    multiq.resume("run", steps=800, quiet=True)
    assert StoredRun("run").rows()[-1].updates == (800 - 100) // 3
    assert StoredRun("run").manifest.format_version == files.FORMAT_VERSION
    measured = ~np.isnan(multiq.load("run").metrics["overestimation"])
    assert measured.tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("sampling", "values"),
    [("proportional", [0.3123807, -0.3055739]), ("ranked", [-0.1480035, -0.1481809])],
)
def test_a_run_stored_in_format_2_opens_and_resumes(sampling, values):
    shutil.copytree(ROOT / f"tests/data/run-format-2-{sampling}", "run")
    np.testing.assert_allclose(multiq.load("run", "last").q_values(OBSERVATION), values, 1e-5)
    multiq.resume("run", steps=440, quiet=True)

    # The priorities from before and since must make one tree, of the slots that hold a step.
    run, sampler = StoredRun("run"), make_sampler(sampling, 4, 75, 0.6)
    tree = jax.numpy.asarray(run.arrays(run.manifest.state)["learner.memory.priorities.tree"])
    bits = np.random.default_rng(0).integers(2**32, size=(10**5, sampler.words), dtype=np.uint32)
    drawn = set(jax.jit(sampler.draw)(tree, bits)[0].tolist())
    steps = set(np.flatnonzero(stored_replay("run").steps[:, KIND]).tolist())
    assert drawn <= steps
    assert len(drawn) > 0.95 * len(steps)


@pytest.mark.long
def test_a_run_stored_in_format_4_opens_and_resumes():
    shutil.copytree(ROOT / "tests/data/run-format-4", "run")
    values = multiq.load("run", "last").q_values(np.full((48, 48, 3), 120, np.uint8))
    np.testing.assert_allclose(values, [0.0097852, -0.002913, -0.0027776, -np.inf, -np.inf], 1e-3)
    assert multiq.resume("run", steps=60, quiet=True).metrics["level"].tolist() == [0, 1, 1, 2, 2]


@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "values"), [("rainbow", [0.2456889, 0.024859]), ("pqn", [0.3595092, 0.3687602])]
)
def test_a_run_stored_in_format_5_opens_and_resumes(method, values):
    shutil.copytree(ROOT / f"tests/data/run-format-5-{method}", "run")
    np.testing.assert_allclose(multiq.load("run").q_values(OBSERVATION), values, 1e-4)
    metrics = multiq.resume("run", steps=128, quiet=True).metrics
    assert metrics["updates"][-1] == (128 - 20) // 2
    assert ("info.score" in metrics) == (method == "rainbow")
