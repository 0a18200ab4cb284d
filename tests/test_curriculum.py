"""Curricula, and the shaping that only training sees, with either driver."""

from pathlib import Path

import jax
import numpy as np
import pytest
from support import TINY, assert_same_arrays, start, stored_replay

import multiq
from multiq import UsageError
from multiq.config.validation import dotted
from multiq.replay.storage import CONTINUED, KIND, NO_STEP, PAUSED, REWARD, TERMINATED
from multiq.training import resets

either_driver = pytest.mark.parametrize("env", ["support:Stairs", "gyms:Stairs"])

BRIEF = dotted(TINY) | {"steps": 40, "env.copies": 1, "env.lag": 0, "output.log_interval": 10}
LEVELS = {"curriculum.levels.pay": [1, 2], "curriculum.interval": 10}


def trained(env, settings):
    """The agent, and each slot of replay: the pay and the steps seen, the reward and the kind."""
    agent = multiq.train(env, settings=BRIEF | settings, out="run", quiet=True)
    replay = stored_replay("run")
    slots = np.column_stack([replay.observations[0], replay.steps[:, [REWARD, KIND]]])
    return agent, slots[: replay.newest[0]].tolist()


def episode(pay, steps=4, reward=None, kind=CONTINUED):
    slots = [[pay, step, reward or pay, TERMINATED if step == 3 else kind] for step in range(steps)]
    return slots if steps == 4 else [*slots, [pay, steps, 0, NO_STEP]]


@either_driver
def test_levels_follow_a_schedule_and_evaluation_plays_the_full_game(env):
    agent, slots = trained(env, LEVELS | {"evaluation.interval": 5})
    # An episode in progress is cut, and never joined to the next level's.
    assert slots == 2 * episode(1) + episode(1, 2) + 2 * episode(2) + episode(2, 2) + 5 * episode(9)
    assert agent.metrics["level"].tolist() == [0, 1, 1, 2, 2, 2, 2, 2]
    assert agent.metrics["episode_score"].tolist() == [4, 4, 8, 8, 36, 36, 36, 36]
    assert set(agent.metrics["evaluation_score"]) == {36} == set(agent.result.scores)


@either_driver
def test_a_level_is_left_only_once_it_is_passed(env, capsys):
    settings = BRIEF | LEVELS | {"curriculum.levels.pay": [2, 1], "curriculum.pass_score": 8}
    agent = multiq.train(env, settings=settings)
    assert agent.metrics["level"].tolist() == [1, 1, 1, 1]
    assert agent.metrics["episode_score"].tolist() == [8, 4, 4, 4]
    assert "passed 1 of 2 levels" in "".join(capsys.readouterr())


def test_unset_the_levels_share_half_of_the_steps():
    agent = multiq.train("support:Stairs", settings=BRIEF | {"curriculum.levels.pay": [1]})
    assert agent.metrics["level"].tolist() == [0, 1, 1, 1]


@pytest.mark.long
@pytest.mark.parametrize("stop", [100, 150])
def test_a_run_resumes_exactly_at_or_between_levels(stop):
    settings = dotted(TINY) | {"curriculum": {"levels": {"edge": [1, 2]}, "interval": 100}}
    settings |= {"learning.boost": True, "replay.sampling": "ranked", "network.history": 2}
    multiq.train("support:Walk", settings=settings, steps=stop, out="run", quiet=True)
    multiq.resume("run", steps=300, trust=True, quiet=True)
    multiq.train("run/config.toml", out="straight", quiet=True)
    assert_same_arrays(*(multiq.load(run, "last").policy for run in ("run", "straight")))
    assert multiq.load("run").metrics["level"][-1] == 2


@pytest.mark.parametrize(
    ("env", "levels", "message"),
    [
        ("support:Stairs", {"pay": [1, 2], "top": [99]}, "the same length"),
        ("support:Stairs", {"pay": 1}, "should be a list"),
        ("support:Stairs", {"pai": [1]}, "curriculum.levels.*pai"),
        ("multiq/Pong-v0", {"observation": ["pixels"]}, "changes the observations"),
        ("multiq/RaycastMaze-v0", {"size": [6, 2]}, "curriculum.levels.*size can't be 2"),
    ],
)
def test_a_bad_level_is_refused_before_any_training(env, levels, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(env, settings={"curriculum.levels": levels}, out="run")
    assert not Path("run").exists()


@either_driver
@pytest.mark.parametrize(
    ("shaping", "expected"),
    [
        ({"bonus": 0.5}, 3 * episode(9, reward=9.5)),
        ({"cut_steps": 3}, 4 * episode(9, 3)),
        ({"reward_ends": True}, 3 * episode(9, kind=PAUSED)),
    ],
    ids=["bonus", "cut_steps", "reward_ends"],
)
def test_shaping_reaches_replay_and_no_score(env, shaping, expected):
    agent, slots = trained(env, {"shaping": shaping, "steps": 12})
    assert slots == expected
    assert set(agent.result.scores) == set(agent.result.returns) == {36}


@pytest.mark.parametrize("env", ["support:Coin", "gyms:Timer"])
def test_a_bonus_that_the_environment_lacks_is_refused(env):
    with pytest.raises(UsageError, match=r"info\['bonus'\]"):
        multiq.train(env, settings=BRIEF | {"shaping.bonus": 1}, quiet=True)


def test_resets_on_demand_give_the_same_run_as_resets_made_ahead(monkeypatch):
    states = []
    for ahead in (False, True):
        monkeypatch.setattr(resets, "COSTLY_RESET", 10**9 * ahead)
        driver, state = start("support:Countdown", dotted(TINY) | {"env.copies": 5})
        assert driver.resets.ahead == ahead or jax.default_backend() != "cpu"
        states.append(driver.advance(state, 0, 60))
    assert_same_arrays(*states)
