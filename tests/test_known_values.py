"""Whole runs on environments whose Q-values can be derived."""

import numpy as np
import pytest
from support import CONVERGING, Coin, Masked, Tabular, learned

import multiq

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("n_step", [1, 3, 8])
def test_a_time_limit_is_not_an_ending(n_step):
    env = Tabular([[0]], [[1]], step_limit=5)
    np.testing.assert_allclose(learned(env, {"learning.n_step": n_step}), [[10]], atol=0.02)


@pytest.mark.parametrize("n_step", [1, 3])
def test_an_ending_stops_the_return(n_step):
    env = Tabular([[1], [2], [3], [-1]], [[1], [0], [2], [10]])
    expected = [[1 + 0.9 * 9.9], [0.9 * 11], [2 + 0.9 * 10], [10]]
    np.testing.assert_allclose(learned(env, {"learning.n_step": n_step}), expected, atol=0.02)


def test_an_ending_on_the_last_allowed_step_is_an_ending():
    env = Tabular([[1], [-1]], [[1], [1]], step_limit=2)
    np.testing.assert_allclose(learned(env, {}), [[1.9], [1]], atol=0.02)


@pytest.mark.parametrize("n_step", [1, 4])
def test_a_cut_episode_bootstraps_from_its_true_last_observation(n_step):
    # Every episode is cut in state 1, worth 10, and the next begins in state 0, worth 4.
    env = Tabular([[1], [1]], [[-5], [1]], step_limit=2)
    np.testing.assert_allclose(learned(env, {"learning.n_step": n_step}), [[4], [10]], atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {"learning.rule": "double"},
        {"learning.rule": "max", "network.dueling": False, "network.normalization": "none"},
        {"learning.rule": "max", "learning.target_blend": 0, "env.copies": 1},
        {"learning.target_blend": 1, "learning.target_interval_updates": 50, "learning.members": 2},
    ],
    ids=["double", "max", "no target network", "copied targets and two members"],
)
def test_random_play_finds_the_optimal_values(settings):
    # Action 0 leaves with a small prize, and action 1 walks on towards a large one.
    env = Tabular([[-1, 1], [-1, 2], [-1, 0]], [[1, 0], [2, 0], [10, -1]], (0, 1, 2), step_limit=3)
    expected = [[1, 8.1], [2, 9], [10, -1 + 0.9 * 8.1]]
    np.testing.assert_allclose(learned(env, settings), expected, atol=0.05)


def test_n_step_returns_sum_the_rewards_of_the_actions_really_taken():
    # From state 0, one step bootstraps from the better action, and two average over both.
    env = Tabular([[1, 1], [-1, -1]], [[0, 0], [0, 2]])
    np.testing.assert_allclose(learned(env, {"learning.n_step": 1})[0], 0.9 * 2, atol=0.02)
    averaged = learned(env, {"learning.n_step": 2, "replay.capacity": 40_000})
    np.testing.assert_allclose(averaged[0], 0.9 * 1, atol=0.06)


def test_random_endings_give_the_expected_value():
    values = learned(Coin(), {"replay.capacity": 40_000})
    np.testing.assert_allclose(values, 1 / (1 - 0.9 * 0.5), atol=0.04)


def test_an_illegal_action_counts_nowhere():
    agent = multiq.train(Masked, settings=CONVERGING, quiet=True)
    _, observation = Masked().reset(None)
    np.testing.assert_allclose(agent.q_values(observation), [10, 9, -np.inf], atol=0.02)
    assert agent.metrics["episode_return"].max() <= 10
