"""Whole runs of each method, on environments where what it should learn can be derived."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import CONVERGING, Tabular, learned

import multiq
from multiq.agent.rules import RULES

pytestmark = pytest.mark.long

FOLLOWING = np.array([[-1, 1], [0, 2], [-1, 0]])
REWARDS = np.array([[0.2, 0], [0, -0.3], [2, 0]])
SLIP = 0.2


class Slippery(Tabular):
    """One action in five has the other one's effect."""

    def __init__(self):
        super().__init__(FOLLOWING, REWARDS, (0, 1, 2), step_limit=3)

    def step(self, state, action, key):
        return super().step(state, action ^ jax.random.bernoulli(key, SLIP), key)


def iterated(value):
    q = np.zeros((3, 2))
    for _ in range(500):
        effects = REWARDS + 0.9 * np.where(FOLLOWING < 0, 0, value(q)[FOLLOWING])
        q = (1 - SLIP) * effects + SLIP * effects[:, ::-1]
    return q


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_finds_its_fixed_point(rule):
    epsilon = 0.7 if rule == "sarsa" else 0
    expected = iterated(lambda q: (1 - epsilon) * q.max(axis=1) + epsilon * q.mean(axis=1))
    settings = {
        "steps": 160_000,
        "replay.capacity": 100_000,
        "exploration": {"start": 0.7, "end": 0.7},
        "learning.steps_per_update": 4,
        "learning.rule": rule,
        "learning.members": {"max": 1, "double": 1, "sarsa": 1, "multi_min": 3}.get(rule, 2),
    }
    np.testing.assert_allclose(learned(Slippery(), settings), expected, atol=0.04)


def test_label_smoothing_pulls_a_states_values_together():
    # Each value is (1 − s)·r + s·mean, so the mean stays and the gap shrinks by 1 − s.
    values = learned(Tabular([[-1, -1]], [[0, 4]]), {"learning.label_smoothing": 0.25})
    np.testing.assert_allclose(values, [[0.5, 3.5]], atol=0.02)


def test_the_boost_learns_real_returns_for_greedy_actions_only():
    # From state 0, action 1 is greedy. Play is random, so its real return averages what follows.
    env = Tabular([[1, 1], [-1, -1]], [[-3, 0], [0, 2]])
    values = learned(env, {"learning.boost": True, "replay.capacity": 40_000})
    np.testing.assert_allclose(values, [[-3 + 0.9 * 2, 0.9 * 1], [0, 2]], atol=0.06)


def test_with_the_boost_a_time_limit_is_still_not_an_ending():
    env = Tabular([[1], [1]], [[-5], [1]], step_limit=5)
    settings = {"learning.boost": True, "replay.capacity": 1_000}
    np.testing.assert_allclose(learned(env, settings), [[4], [10]], atol=0.02)


class Lottery:
    """One step. One in ten pays 10, and `won` if `wins`."""

    observation_space = action_space = spaces.Discrete(1)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        won = jax.random.bernoulli(key, 0.1)
        return 0, 0, 10.0 * won, True, False, {"won": won}


LOTTERY = {"replay.capacity": 40_000, "network.hidden": [], "learning.batch_size": 64}


def test_the_huber_loss_finds_its_own_centre():
    # 0.9·q = 0.1·1, where the squared loss would give the mean, 1.
    values = learned(Lottery(), LOTTERY | {"learning.loss": "huber"})
    np.testing.assert_allclose(values, 1 / 9, atol=0.02)


@pytest.mark.parametrize("sampling", ["proportional", "ranked"])
def test_importance_weights_undo_the_samplers_bias(sampling):
    settings = LOTTERY | {"replay.sampling": sampling, "replay.beta": 1}
    np.testing.assert_allclose(learned(Lottery(), settings), 1, atol=0.1)
    assert learned(Lottery(), settings | {"replay.importance_weights": False}) > 2


def test_shaping_changes_the_values_and_not_the_scores():
    shaping = {"shaping": {"step_reward": 0.5, "terminal_reward": -2}}
    np.testing.assert_allclose(learned(Lottery(), LOTTERY | shaping), 1 + 0.5 - 0.9 * 2, atol=0.1)

    agent = multiq.train(
        Tabular([[0]], [[1]], step_limit=5), settings=CONVERGING | shaping, quiet=True
    )
    assert agent.q_values(0) == pytest.approx(15, abs=0.05)
    assert {*agent.result.returns, *agent.result.scores, *agent.metrics["episode_return"]} == {5}
    assert agent.result.real_return == pytest.approx(15, abs=0.05)


def test_epsilon_goes_back_up_while_the_score_is_stuck():
    exploration = {"start": 1, "end": 0, "decay_steps": 400, "stuck_steps": 400}
    settings = {"steps": 1_600, "exploration": exploration, "output.log_interval": 200}
    # The score is always the same, and the episode's length shows which action was taken.
    env = Tabular([[-1, 1], [-1, -1]], [[1, 0], [1, 1]])
    metrics = multiq.train(env, settings=CONVERGING | settings, quiet=True).metrics
    assert metrics["epsilon"].tolist() == [0.5, 0, 0, 1] * 2
    assert metrics["episode_length"][3] < 1.02 < 1.2 < metrics["episode_length"][4]


class Noisy:
    """Six steps, with ten actions that are all worth 0 and pay up to ±1."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(10)

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        reward = jax.random.uniform(key, minval=-1)
        return state + 1, jnp.minimum(state + 1, 5), reward, state == 5, False, {}


def test_max_overestimates_and_decoupled_rules_do_so_less():
    def logged(rule, members):
        settings = {
            "steps": 100_000,
            "replay.capacity": 100_000,
            "env.scaling": "none",
            "network.hidden": [],
            "network.dueling": False,
            "learning.rule": rule,
            "learning.members": members,
            "learning.learning_rate": 0.05,
            "learning.final_rate_share": 1,
            "learning.steps_per_update": 8,
            "learning.target_blend": 1,
            "learning.target_interval_updates": 100,
            "evaluation": {"interval": 5_000, "episodes": 2_000},
        }
        metrics = multiq.train(Noisy, settings=CONVERGING | settings, quiet=True).metrics
        evaluated = ~np.isnan(metrics["evaluation_score"])
        assert (evaluated == ~np.isnan(metrics["overestimation"])).all()
        assert abs(metrics["real_return"][evaluated]).max() < 0.05
        return metrics["overestimation"][evaluated][10:].mean()

    biased = logged("max", 1)
    assert biased > 0.5
    assert max(logged("double", 1), logged("multi_double", 2)) < 0.7 * biased


@pytest.mark.parametrize("limit", [None, 2])
def test_overestimation_worked_by_hand(limit):
    env = Tabular([[1], [2], [-1]], [[1], [2], [4]], step_limit=limit)
    agent = multiq.train(
        env, steps=4, settings={"learning.gamma": 0.5, "env.copies": 4}, quiet=True
    )
    q = [agent.q_values(state).item() for state in range(3)]
    predicted, returns = (q[:2], [2 + q[2] / 4, 2 + q[2] / 2]) if limit else (q, [3, 4, 4])
    expected = [np.mean(predicted), np.mean(returns), np.mean(predicted) - np.mean(returns)]
    names = ["predicted_q", "real_return", "overestimation"]
    assert [getattr(agent.result, name) for name in names] == pytest.approx(expected, abs=1e-5)
    assert [agent.metrics[name][-1] for name in names] == pytest.approx(expected, abs=1e-5)
