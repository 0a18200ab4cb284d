"""Beginning from logged transitions, or from another run's agent."""

from pathlib import Path

import gyms
import inventory
import jax
import numpy as np
import pytest
from studying import planned
from support import CONVERGING, TINY, Countdown, Tabular, Walk, assert_same_arrays

import multiq
from multiq.config.sources import resolve
from multiq.config.validation import dotted
from multiq.replay import windows
from multiq.runs.reading import StoredRun
from multiq.training import filling
from multiq.training.equipment import Equipment, Handed
from multiq.training.run import Run

BASE = dotted(TINY) | {"replay.capacity": 1_000}
LOGGED = BASE | {"start.log": "log.npz"}


def counting_log():
    """Observations count up. Episodes end at rows 2 (truly) and 4 (cut), and 7 doesn't follow 6."""
    seen = np.array([0, 1, 2, 10, 11, 20, 21, 30, 31])
    rows = np.arange(9)
    columns = {"observation": seen, "next_observation": seen + 1, "action": 5 + rows % 2}
    return columns | {"reward": rows + 0.5, "terminated": rows == 2, "truncated": rows == 4}


def stored_windows(settings, frames=1):
    settings = resolve("object:env", LOGGED | settings)
    run = Run(settings, Equipment(settings, Handed(Countdown), trust=True))
    replay = run.state.learner.memory.replay
    read = jax.tree.map(
        np.array, windows.read(replay, jax.numpy.arange(len(replay.steps)), 9, frames)
    )
    return jax.tree.map(
        lambda a: a[:, read.length > 0] if a.shape[0] == frames else a[read.length > 0], read
    )


@pytest.mark.parametrize("chunk_bytes", [2**25, 40])
def test_replay_holds_the_logs_steps_and_links_only_those_of_one_episode(monkeypatch, chunk_bytes):
    monkeypatch.setattr(filling, "CHUNK_BYTES", chunk_bytes)
    np.savez("log.npz", **counting_log())
    read = stored_windows({"shaping.step_reward": 0.5, "shaping.terminal_reward": -9})
    # The two copies take five rows each, and the second goes round to row 0.
    assert read.first_history[0][0].tolist() == [0, 1, 2, 10, 11, 20, 21, 30, 31, 0]
    assert read.first_action.tolist() == [0, 1, 0, 1, 0, 1, 0, 1, 0, 0]
    assert read.rewards[:, 0].tolist() == [1, 2, 3 - 9, 4, 5, 6, 7, 8, 9, 1]
    assert read.length.tolist() == [3, 2, 1, 2, 1, 2, 1, 2, 1, 1]
    assert read.terminated.tolist() == 3 * [True] + 7 * [False]
    assert read.last_history[0][0, 3:].tolist() == [12, 12, 22, 22, 32, 32, 1]


def test_histories_and_previous_steps_come_from_the_log_and_need_its_order():
    settings = {"network.history": 2, "network.previous_step": True, "env.copies": 1}
    np.savez("log.npz", **counting_log())
    with pytest.raises(multiq.UsageError, match=r"order of time.*row 6\."):
        stored_windows(settings)
    np.savez("log.npz", **{name: column[:5] for name, column in counting_log().items()})
    seen, actions, rewards = (part.T.tolist() for part in stored_windows(settings, 2).first_history)
    assert seen == [[0, 0], [0, 1], [1, 2], [10, 10], [10, 11]]
    assert actions == [[-1, -1], [-1, 0], [0, 1], [-1, -1], [-1, 1]]
    assert rewards == [[0, 0], [0, 0.5], [0.5, 1.5], [0, 0], [0, 3.5]]


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "sampling"),
    [
        (Tabular([[0, 0]] * 2, [[0, 0]] * 2), "uniform"),
        (gyms.Table([[0, 0]] * 2, [[0, 0]] * 2), "ranked"),
    ],
)
def test_it_learns_the_logs_values_before_it_acts(env, sampling):
    seen, action = np.tile([0, 0, 1, 1], 50), np.tile([0, 1], 100)
    columns = {"observation": seen, "next_observation": seen * 0 + 1, "action": action}
    np.savez("log.npz", **columns, reward=seen + 2 * action, terminated=seen == 1)
    settings = {"start": {"log": "log.npz", "updates": 2_500}, "replay.sampling": sampling}
    settings |= {"steps": 4, "learning.learning_rate": 0.003, "learning.steps_per_update": 8}
    agent = multiq.train(env, settings=CONVERGING | settings, quiet=True)
    assert agent.metrics["updates"].tolist() == [2_500]
    np.testing.assert_allclose([*map(agent.q_values, (0, 1))], [[2.7, 4.7], [1, 3]], atol=0.05)


@pytest.mark.long
def test_a_run_with_a_log_skips_the_warm_up_and_resumes_exactly_without_the_file():
    np.savez("log.npz", **counting_log())
    settings = LOGGED | {"start.updates": 7, "replay.capacity": 60, "learning.boost": True}
    multiq.train(Countdown, settings=settings, steps=20, out="run", quiet=True)
    Path("log.npz").rename("away.npz")
    assert multiq.resume("run", steps=200, trust=True, quiet=True).metrics["updates"][-1] == 207
    Path("away.npz").rename("log.npz")
    multiq.train("run/config.toml", out="straight", quiet=True)
    assert_same_arrays(
        *(run.arrays(run.manifest.state) for run in map(StoredRun, ("run", "straight")))
    )


def changed_at(column, row, value):
    column = column.astype(np.result_type(column, value))
    column[row] = value
    return column


FAULTS = {
    r"no array 'reward'\. Is it 'rewards'": lambda log: log.update(rewards=log.pop("reward")),
    "no array 'next_action_mask'": lambda log: log.pop("next_action_mask"),
    "no array 'observation.cost'": lambda log: log.pop("observation.cost"),
    "'truncations' is not used": lambda log: log.update(truncations=log.pop("truncated")),
    r"'action' has shape \(90,\).*\(91,\)": lambda log: log.update(action=log["action"][1:]),
    r"'observation.stock' has shape \(91, 2\)": lambda log: log.update(
        {"observation.stock": np.zeros((91, 2))}
    ),
    r"action_mask has shape \(4,\)": lambda log: log.update(action_mask=log["action_mask"][:, 1:]),
    "'reward' holds a NaN.*row 7": lambda log: log.update(
        reward=changed_at(log["reward"], 7, np.nan)
    ),
    "'next_observation.stock' holds a NaN": lambda log: log["next_observation.stock"].fill(np.inf),
    "'observation.weekday' holds 7": lambda log: log["observation.weekday"].fill(7),
    "doesn't have, in row 3": lambda log: log.update(action=changed_at(log["action"], 3, 5)),
    "doesn't have, in row 4": lambda log: log.update(action=changed_at(log["action"], 4, 0.5)),
    "forbids, in row 0 and 90 more": lambda log: log["action_mask"].fill(False),
    "'terminated' holds something other": lambda log: log.update(terminated=np.full(91, 2)),
    "'reward' holds <U": lambda log: log.update(reward=log["reward"].astype(str)),
    "can't be read.*Object arrays": lambda log: log.update(reward=log["reward"].astype(object)),
    "no transitions": lambda log: log.update({name: column[:0] for name, column in log.items()}),
    "Raise replay.capacity to at least 1,1": lambda log: log.update(
        {n: np.concatenate([c] * 12) for n, c in log.items()}
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_log_is_refused_before_anything_is_written(message):
    inventory.write_log("log.npz", 1)
    log = dict(np.load("log.npz"))
    FAULTS[message](log)
    np.savez("log.npz", **log)
    with pytest.raises(multiq.UsageError, match=message):
        multiq.train(inventory.Depot, settings=LOGGED, out="run")
    assert not Path("run").exists()


def test_so_is_a_file_that_is_missing_or_is_no_archive():
    for message in ("FileNotFound", "BadZipFile"):
        with pytest.raises(multiq.UsageError, match=f"log.npz.*{message}"):
            multiq.train(Countdown, settings=LOGGED)
        Path("log.npz").write_text("observation,action\n")


def test_a_study_checks_the_log_first_and_trains_anew_when_it_changes():
    def folder():
        study = planned(base=LOGGED | {"env.id": "support:Countdown"})
        return next(iter(study.design.methods[0].candidates.values()))[0].folder

    with pytest.raises(multiq.UsageError, match="In the log"):
        folder()
    np.savez("log.npz", **counting_log())
    first = folder()
    assert folder() == first
    np.savez("log.npz", **counting_log() | {"reward": np.ones(9)})
    assert folder() != first


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    multiq.train(Walk, settings=BASE, out=folder, quiet=True)
    return folder


@pytest.mark.long
def test_a_run_starts_from_anothers_best_agent_and_so_does_its_target(earlier, cli):
    flags = [f"--set={key}={value}" for key, value in BASE.items()]
    assert (
        cli("train", "support:Walk", "--from", earlier, "--out", "run", *flags, "--steps", 2)[0]
        == 0
    )
    best, run = multiq.load(earlier), StoredRun("run")
    assert_same_arrays(multiq.load("run").policy.network, best.policy.network)
    target = run.arrays(run.manifest.state)["learner.target.head.layer.bias"]
    np.testing.assert_array_equal(target, best.policy.network.head.layer.bias)
    assert run.settings.start.agent == str(earlier)
    handed = multiq.train(Walk, settings=BASE, steps=2, start_from=best, quiet=True)
    assert_same_arrays(handed.policy, multiq.load("run").policy)


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        (Countdown, {}, r"has observation.action_mask bool\[3\].* and 3 actions, and this run has"),
        (
            Walk,
            {"network.hidden": [5], "learning.members": 2},
            r"hidden = \[4\], learning.members = 1",
        ),
        (Walk, {"network.dueling": False}, "network.dueling = True"),
        (Walk, {"env.scaling": "none"}, "env.scaling = 'running'"),
    ],
)
def test_an_agent_that_doesnt_fit_is_refused(earlier, env, changes, message):
    with pytest.raises(multiq.UsageError, match=message):
        multiq.train(env, settings=BASE | changes, start_from=earlier, out="run")
    assert not Path("run").exists()


@pytest.mark.long
def test_the_run_that_it_starts_from_is_never_replaced(earlier):
    with pytest.raises(multiq.UsageError, match="would replace"):
        multiq.train(Walk, settings=BASE, start_from=earlier, out=earlier, overwrite=True)
    with pytest.raises(multiq.UsageError, match="is not a run"):
        multiq.train(Walk, settings=BASE, start_from="nowhere")


@pytest.mark.long
def test_resuming_reads_nothing_outside_the_run_without_trust():
    def stop(row):
        raise KeyboardInterrupt

    np.savez("log.npz", **counting_log())
    with pytest.raises(KeyboardInterrupt):
        multiq.train(Countdown, settings=LOGGED, out="run", callback=stop, quiet=True)
    with pytest.raises(multiq.UsageError, match="would begin again by reading"):
        multiq.resume("run", env=Countdown)
    multiq.resume("run", trust=True, quiet=True)
    multiq.train("run/config.toml", out="straight", quiet=True)
    for run in ("run", "straight"):
        multiq.resume(run, steps=500, trust=True, quiet=True)
    assert_same_arrays(*(multiq.load(run, "last").policy for run in ("run", "straight")))
