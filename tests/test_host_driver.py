"""The host driver: the same learner and the same right answers, with an environment in Python."""

import shutil
import time
from contextlib import closing

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gyms import Dials, Drift, Prize, Spot, Table, Timer
from scipy.stats import chisquare
from support import CONVERGING, EVERYTHING, ROOT, TINY, assert_same_arrays, start

import multiq
from multiq.agent import schedule
from multiq.config.validation import dotted
from multiq.replay.storage import ACTION, CONTINUED, KIND, NO_STEP, TERMINATED, Replay
from multiq.runs.reading import StoredRun

pytestmark = pytest.mark.long

QUICK = dotted(CONVERGING) | {"steps": 20_000, "learning.steps_per_update": 1}
SMALL = dotted(TINY) | {"env.lag": 10}


def played(env, settings, *pieces):
    driver, state = start(env, settings)
    with closing(driver):
        for first, rounds in pieces:
            state = driver.advance(state, first, rounds)
    return state


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (Table([[0]], [[1]], limit=5), {"learning.n_step": 3}, [[10]]),
        (Table([[1], [1]], [[-5], [1]]), {"env.step_limit": 2}, [[4], [10]]),
        (Table([[1], [-1]], [[1], [1]], limit=2), {"learning.n_step": 3}, [[1.9], [1]]),
        (
            Table([[-1, 1], [-1, 2], [-1, 0]], [[1, 0], [2, 0], [10, -1]], limit=4),
            {},
            [[1, 8.1], [2, 9], [10, -1 + 0.9 * 8.1]],
        ),
    ],
    ids=["a cut is no ending", "its last observation", "an ending at the limit", "optimal values"],
)
def test_known_values(env, settings, expected):
    agent = multiq.train(env, settings=QUICK | settings, quiet=True)
    np.testing.assert_allclose(
        [agent.q_values(s) for s in range(len(expected))], expected, atol=0.05
    )


@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_an_illegal_action_counts_nowhere(source):
    settings = QUICK | {"env.options.source": source, "env.step_limit": 10}
    agent, seen = multiq.train(Prize, settings=settings, quiet=True), Prize(source).seen
    np.testing.assert_allclose(agent.q_values(seen, mask=Prize.MASK), [10, 9, -np.inf], atol=0.05)
    assert np.nanmax(agent.metrics["episode_return"]) <= 10
    if source != "observation":
        with pytest.raises(multiq.UsageError, match=r"trained with a mask\. Give mask="):
            agent.act(seen)


def test_every_combination_of_several_choices_is_an_action():
    multiq.train(Dials, settings=QUICK | {"steps": 6_000}, out="run", quiet=True)
    agent, mask = multiq.load("run"), Dials().action_masks()
    values = agent.q_values(Dials.SEEN, mask=mask)
    np.testing.assert_allclose(values, [5, 6, -np.inf, 15, 16, -np.inf], atol=0.05)
    for same in (mask, ([1, 1], [1, 1, 0]), [[1, 1, 0], [1, 1, 0]], [1, 1, 0, 1, 1, 0]):
        assert agent.act(Dials.SEEN, mask=same).tolist() == [1, 6]


class Ring:
    """A JAX game without chance, which has masks, losses, wins and cuts."""

    observation_space = spaces.Dict(
        {"action_mask": spaces.MultiBinary(4), "place": spaces.Box(0, 9, (1,))}
    )
    action_space, step_limit = spaces.MultiDiscrete([2, 2]), 7

    def observe(self, place):
        return {"action_mask": jnp.arange(4) != place, "place": jnp.float32([place])}

    def reset(self, key):
        return 0, self.observe(0)

    def step(self, place, action, key):
        place = (place + 2 * action[0] + action[1]) % 9
        return place, self.observe(place), place - 2, place >= 7, False, {"won": place == 8}


class HostedRing(gymnasium.Env):
    observation_space, action_space = Ring.observation_space, Ring.action_space
    move = staticmethod(jax.jit(Ring().step))

    def reset(self, *, seed=None, options=None):
        self.place, seen = Ring().reset(None)
        return seen, {}

    def step(self, action):
        self.place, *outcome = jax.device_get(self.move(self.place, action, None))
        outcome[-1]["won"] = bool(outcome[-1]["won"])
        return tuple(outcome)


@pytest.mark.parametrize(
    "settings",
    [
        {"env.lag": 0, "exploration.end": 0.3, "network": {"history": 3, "previous_step": True}},
        {"env.lag": 21, "exploration.end": 1, "learning.steps_per_update": 0.5} | EVERYTHING,
    ],
    ids=["acting on what it learns", "every method, with a lag"],
)
def test_both_drivers_store_the_same_transitions_and_learn_the_same(settings):
    shaping = {"shaping": {"clip": 3, "step_reward": 0.5, "terminal_reward": -4}}
    settings = SMALL | {"env.copies": 3, "env.step_limit": 7} | shaping | dotted(settings)
    compiled, host = (played(env, settings, (0, 90)) for env in (Ring, HostedRing))
    assert set(np.unique(host.learner.memory.replay.steps[:, KIND])) == {0, 1, 2}
    assert_same_arrays(host.learner.memory.replay, compiled.learner.memory.replay)
    assert_same_arrays(host.tally.episodes, compiled.tally.episodes)
    assert int(host.learner.updates) == int(compiled.learner.updates) > 0
    ours, theirs = (state.learner.policy.network.head.layer.weight for state in (host, compiled))
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


class Dawdling(Drift):
    def step(self, action):
        print("An environment may print.")
        time.sleep(0.002 * (self.steps == 2))
        return super().step(action)


def test_timing_workers_and_where_calls_end_change_nothing():
    settings = SMALL | {"env.copies": 3, "network.history": 2, "exploration.stuck_steps": 50}
    whole = played(Drift, settings, (0, 130))
    pieces = [(0, 1), (1, 2), (3, 50), (53, 77)]
    assert_same_arrays(played(Dawdling, settings, *pieces), whole)
    assert_same_arrays(played(Drift, settings | {"env.workers": 2}, *pieces), whole)
    other = played(Drift, settings | {"seed": 1}, (0, 130))
    assert (np.asarray(other.tally.episodes) != np.asarray(whole.tally.episodes)).any()


def test_each_copy_explores_on_its_own_and_updates_follow_the_steps():
    settings = {"env.copies": 7, "steps": 7_000, "replay.capacity": 7_007, "exploration.end": 1}
    settings |= {"learning.steps_per_update": 4, "learning.warmup": 200}
    state = played(lambda: Table([[0, 0]], [[0, 0]]), SMALL | settings, (0, 1_000))
    actions = np.asarray(state.learner.memory.replay.steps[:, ACTION], int).reshape(7, -1)
    assert chisquare(np.bincount(2 * actions[0] + actions[1])).pvalue > 0.001
    assert state.learner.updates == (7_000 - 200) // 4


def test_a_lost_life_ends_the_target_and_not_the_score():
    settings = {"env.options": {"shortest": 7, "longest": 7}, "shaping.life_ends": True}
    settings |= {"shaping.clip": 1, "learning.n_step": 2, "steps": 8_000}
    agent = multiq.train(Timer, settings=QUICK | settings, quiet=True)
    values = [agent.q_values(step)[0] for step in range(7)]
    np.testing.assert_allclose(values, [2.71, 1.9, 1, 2.71, 1.9, 1, 1], atol=0.02)
    assert set(agent.metrics["episode_score"]) == {14} == set(agent.result.scores)
    assert agent.result.real_return == pytest.approx((2 * 5.61 + 1) / 7)
    assert agent.result.overestimation == pytest.approx(0, abs=0.02)


def test_evaluation_plays_fresh_whole_episodes_and_favours_no_length():
    agent = multiq.train(Timer, settings=SMALL | {"env.copies": 8}, quiet=True)
    many = multiq.evaluate(agent, episodes=2_000)
    assert chisquare(np.bincount(many.lengths)[1:]).pvalue > 0.001
    np.testing.assert_array_equal(many.returns, 2 * many.lengths)
    assert many.lengths[:2].tolist() == agent.result.lengths.tolist()
    assert agent.result.mean_score != agent.metrics["evaluation_score"][-1]


def test_the_agent_acts_as_it_was_evaluated():
    remembering = {"network": {"history": 3, "recurrence": "gru", "previous_step": True}}
    agent = multiq.train(Drift, settings=SMALL | remembering, quiet=True)
    values = []

    class Checked(Drift):
        def reset(self, *, seed=None, options=None):
            agent.reset()
            self.reward = None
            return super().reset(seed=seed)

        def step(self, action):
            seen, info = self.observe()
            known = {"mask": info["action_mask"], "reward": self.reward}
            values.append(agent.q_values(seen, **known).max())
            assert action == agent.act(seen, **known)
            outcome = super().step(action)
            self.reward = outcome[1]
            return outcome

    result = multiq.evaluate(agent, episodes=1, env=Checked)
    assert result.predicted_q == pytest.approx(np.mean(values), 1e-4)
    assert result.scores == len(values) / 2 > 1


def test_an_endless_episode_is_cut_sooner_in_periodic_evaluations():
    settings = SMALL | {"evaluation.step_limit": 1_500, "evaluation.interval": 400}
    agent = multiq.train(Table([[0]], [[1]]), settings=settings, quiet=True)
    assert (agent.metrics["evaluation_score"][-1], agent.result.mean_score) == (1_000, 1_500)


def stored_steps(folder, copies, slots):
    run = StoredRun(folder)
    template = Replay(
        (np.zeros(copies * slots, np.int32),),
        np.zeros((copies * slots, 3), np.float32),
        np.zeros(copies, np.int32),
    )
    replay = run.replay(template)
    return replay.observations[0].reshape(copies, -1), replay.steps[:, KIND].reshape(copies, -1)


@pytest.mark.parametrize(
    ("rounds", "limit", "seen", "kinds"),
    [
        (2, 9, [0, 1, 2, 0, 1], [CONTINUED, CONTINUED, NO_STEP, CONTINUED, CONTINUED]),
        # The next episode had begun, so it is the one that is cut, before its first step.
        (3, 9, [0, 1, 2, 0, 0], [CONTINUED, CONTINUED, TERMINATED, NO_STEP, CONTINUED]),
        (2, 2, [0, 1, 2, 0, 0], [CONTINUED, CONTINUED, NO_STEP, NO_STEP, CONTINUED]),
    ],
    ids=["in an episode", "after an ending", "after a cut"],
)
def test_resuming_cuts_the_episode_in_progress_and_keeps_the_schedules(rounds, limit, seen, kinds):
    settings = SMALL | {"env.options": {"shortest": 3, "longest": 3}, "env.step_limit": limit}
    settings |= {"steps": 2 * rounds, "exploration.decay_steps": 100, "learning.warmup": 2}
    settings |= {"replay.sampling": "proportional", "learning.boost": True}
    first = multiq.train(Timer, settings=settings, out="run", quiet=True)
    agent = multiq.resume("run", steps=40, trust=True, quiet=True)
    observations, found = stored_steps("run", 2, 50)
    assert (observations[:, :5].tolist(), found[:, :5].tolist()) == ([seen] * 2, [kinds] * 2)
    assert np.count_nonzero(found) == 40
    assert agent.metrics["updates"][-1] == 38
    assert agent.metrics["epsilon"][-1] == schedule.epsilon(first.settings, 40) < 0.7


def test_a_run_stored_in_format_3_opens_and_resumes():
    shutil.copytree(ROOT / "tests/data/run-format-3", "run")
    picture = np.arange(37 * 40).reshape(37, 40) % 256
    np.testing.assert_allclose(
        multiq.load("run", "last").q_values(picture), [0.0314008, -0.01370328], 1e-4
    )
    agent = multiq.resume("run", steps=60, env=Spot, quiet=True)
    assert agent.metrics["updates"][-1] == 40
