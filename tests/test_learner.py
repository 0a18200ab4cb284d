"""The learner's parts, against numbers worked out by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import ALL_LEGAL, ByHand, history, window
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support import assert_same_arrays

from multiq.agent import plateaus, schedule
from multiq.agent.randomness import Stream, word_pairs
from multiq.config.sources import resolve

pytestmark = pytest.mark.optimised


def bias(network):
    return np.asarray(network.head.layer.bias)


def test_members_act_on_their_mean():
    hand = ByHand([[3, 2, 0], [0, 2, 3]])
    assert hand.learner.actor.q_values(hand.state.policy, history(ALL_LEGAL)).tolist() == [
        [1.5, 2, 1.5]
    ]


def test_one_update_and_its_blend():
    hand = ByHand([[3, 2, 1]], [[8, 20, 40]], target_blend=0.25)
    assert hand.update(window([1, 0], 1)).losses.tolist() == [(2 - (1 + 0.5 * 8)) ** 2]
    # Adam's first step is the learning rate, whatever the gradient's size.
    np.testing.assert_allclose(bias(hand.state.policy.network), [[3, 2.1, 1]], 1e-5)
    np.testing.assert_allclose(bias(hand.state.target), [[6.75, 15.525, 30.25]], 1e-5)


def test_rmsprop_worked_by_hand():
    hand = ByHand([[3, 2, 1]], optimizer="rmsprop")
    # Gradients of 2·(2 − 5) and, once the bias and three weights have each moved by 1, 2·(6 − 5).
    hand.update(window([5, 0], 1, terminated=True))
    np.testing.assert_allclose(bias(hand.state.policy.network), [[3, 2 + 0.1 * 6 / 0.6, 1]], 1e-5)
    hand.update(window([5, 0], 1, terminated=True))
    second = -0.1 * 2 / np.sqrt(0.99 * 0.36 + 0.01 * 4)
    np.testing.assert_allclose(bias(hand.state.policy.network), [[3, 3 + second, 1]], 1e-5)


@pytest.mark.parametrize(
    ("settings", "target", "loss", "slope"),
    [
        ({}, 5, 9, -6),
        ({"loss": "huber"}, 5, 2.5, -1),
        ({"loss": "huber"}, 1.5, 0.125, 0.5),
        ({"loss": "huber", "loss_options": {"threshold": 2}}, 5, 4, -2),
        # The bias and three weights have the same slope, so the norm is twice its size.
        ({"gradient_clip": 1}, 5, 9, -0.5),
        ({"gradient_clip": 13}, 5, 9, -6),
        ({"gradient_clip": 1}, 2, 0, 0),
    ],
)
def test_losses_and_clipping(settings, target, loss, slope):
    hand = ByHand([[3, 2, 1]], **settings)
    misses = hand.update(window([target, 0], 1, terminated=True))
    assert (misses.losses.tolist(), misses.errors.tolist()) == ([loss], [abs(target - 2)])
    np.testing.assert_allclose(hand.gradient().head.layer.bias, [0, slope, 0], 1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0.5, 0), (0, 0.25), (0.5, 0.25)])
def test_penalties_reach_the_weights_and_not_the_biases(l1, l2):
    hand = ByHand([[3, 2, 1]], l1=l1, l2=l2)
    weight = np.float32([[[4, -2, 0]] * 3])
    hand.state = eqx.tree_at(
        lambda s: s.policy.network.head.layer.weight, hand.state, jnp.array(weight)
    )
    hand.update(window([0, 0], 0))
    layer = hand.gradient().head.layer
    np.testing.assert_allclose(layer.weight, [[l1 + 8 * l2, -l1 - 4 * l2, 0]] * 3, 1e-5)
    assert not layer.bias.any()


def test_an_importance_weight_scales_the_gradient_and_not_the_logged_loss():
    hand = ByHand([[3, 2, 1]])
    misses = hand.update(window([5, 0], 1, terminated=True)._replace(weights=jnp.array([0.25])))
    assert misses.losses.tolist() == [9]
    np.testing.assert_allclose(hand.gradient().head.layer.bias, [0, -1.5, 0], 1e-5)


def test_a_member_that_is_not_picked_keeps_its_parameters_and_its_optimiser():
    hand = ByHand([[3, 2, 1]] * 3, rule="multi")
    before = hand.state
    hand.update(window([9, 0], 1), words=(1, 0))
    for old, new in zip(
        *(jax.tree.leaves((s.policy.network, s.optimizer)) for s in (before, hand.state)),
        strict=True,
    ):
        assert [bool((a != b).any()) for a, b in zip(old, new, strict=True)] == [False, True, False]


def test_an_empty_window_teaches_nothing():
    hand = ByHand([[3, 2, 1]], [[8, 20, 40]])
    before = hand.state
    assert hand.update(window([0, 0], 0)).losses.tolist() == [0]
    assert_same_arrays(hand.state.policy, before.policy)


def test_the_target_is_copied_at_its_interval():
    hand, copied = ByHand([[3, 2, 1]], target_blend=1, target_interval_updates=3), []
    for _ in range(7):
        hand.update(window([9, 0], 1))
        copied.append(bool(eqx.tree_equal(hand.state.target, hand.state.policy.network)))
    assert copied == [False, False, True, False, False, True, False]


@pytest.mark.parametrize(
    ("mask", "shares"), [(ALL_LEGAL, [0.8, 0.1, 0.1]), ([0, 1, 1], [0, 0.85, 0.15])]
)
def test_copies_explore_independently_among_legal_actions(mask, shares):
    hand = ByHand([[3, 2, 1]])
    copies = 20_000
    bits = jnp.asarray(word_pairs(0, Stream.ROUNDS, 0, copies))
    seen, begins = history(*[mask] * copies), jnp.zeros(copies, bool)
    actions, _ = hand.learner.act(hand.state, seen, jnp.float32(0.3), bits, None, begins)
    counts, legal = np.bincount(actions), np.array(mask, bool)
    assert not counts[~legal].any()
    assert chisquare(counts[legal], np.array(shares)[legal] * copies).pvalue > 0.001


def test_schedules_worked_by_hand():
    settings = resolve(
        "x",
        {
            "env.copies": 10,
            "exploration": {"start": 1, "end": 0.2, "decay_steps": 20},
            "learning": {"learning_rate": 1, "final_rate_share": 0.5, "decay_steps": 25},
            "learning.warmup": 15,
            "learning.steps_per_update": 4,
        },
    )
    plan = schedule.plan(settings, 0, 4)
    np.testing.assert_allclose(plan.epsilon, [1, 0.6, 0.2, 0.2])
    np.testing.assert_allclose(plan.learning_rate, [1, 0.8, 0.6, 0.5])
    assert plan.updates_due.tolist() == [0, 1, 3, 6]


def test_exponential_epsilon_and_beta_worked_by_hand():
    exploration = {"start": 0.8, "end": 0.1, "decay": "exponential", "decay_steps": 30}
    replay = {"sampling": "ranked", "beta": 0.5, "beta_steps": 20}
    settings = resolve("x", {"env.copies": 10, "exploration": exploration, "replay": replay})
    np.testing.assert_allclose(
        schedule.plan(settings, 0, 5).epsilon, [0.8, 0.4, 0.2, 0.1, 0.1], 1e-6
    )
    np.testing.assert_allclose(
        schedule.plan(settings, 7, 2, restart_round=7).epsilon, [0.8, 0.4], 1e-6
    )
    np.testing.assert_allclose(schedule.plan(settings, 0, 4).beta, [0.5, 0.75, 1, 1])


def test_epsilon_restarts_when_a_stretch_scores_no_better():
    plateau, restarts = plateaus.fresh(1), []
    for stretch, episodes in enumerate(
        [(2, 2), (1, 3), (0, 0), (2, 6), (1, -5), (1, 0), (1, -1)], 1
    ):
        plateau = plateaus.judged(plateau._replace(episodes=np.float32([episodes])), stretch)
        restarts.append(int(plateau.restart_round))
    assert restarts == [0, 0, 0, 4, 4, 4, 7]


@given(st.integers(1, 1_000), st.integers(1, 1_000), st.integers(0, 10**6))
def test_updates_due_is_exact_for_any_ratio(steps_each, updates_each, steps):
    ratio = {"learning.steps_per_update": steps_each / updates_each, "learning.warmup": 0}
    assert schedule.updates_due(resolve("x", ratio), steps) == steps * updates_each // steps_each


@given(st.integers(0, 50), st.integers(1, 50))
def test_a_draw_depends_on_its_count_and_not_on_its_block(first, count):
    whole = word_pairs(7, Stream.UPDATES, 0, 100, (3,))
    np.testing.assert_array_equal(
        word_pairs(7, Stream.UPDATES, first, count, (3,)), whole[first : first + count]
    )
