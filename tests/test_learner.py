"""The learner's parts, against numbers worked out by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support import assert_same_arrays

from multiq.agent import schedule
from multiq.agent.learner import Learner
from multiq.agent.policy import q_values, untrained_policy
from multiq.agent.randomness import Stream, word_pairs
from multiq.config.sources import resolve
from multiq.envs.spaces import describe_spaces
from multiq.networks.features import no_scaling
from multiq.replay.windows import Windows

SPACE = spaces.Dict({"action_mask": spaces.MultiBinary(3)})
SPACES = describe_spaces(SPACE, spaces.Discrete(3))
ALL_LEGAL = [1, 1, 1]


def constant(network, values):
    """A linear network that gives each member these values in every state."""
    network = jax.tree.map(jnp.zeros_like, network)
    return eqx.tree_at(lambda n: n.head.layer.bias, network, jnp.float32(values))


def learner_with(online, target=None, **learning):
    learning = {"gamma": 0.5, "n_step": 2, "members": len(online), **learning}
    settings = resolve("x", {"network": {"hidden": [], "dueling": False}, "learning": learning})
    policy = untrained_policy(settings, SPACES, no_scaling(SPACES))
    learner = Learner(settings, SPACES)
    state = learner.initial_state(
        policy._replace(network=constant(policy.network, online)), observations(ALL_LEGAL)
    )
    return learner, state._replace(target=constant(state.target, target)) if target else state


def observations(*masks):
    return (jnp.array(masks, jnp.int8),)


def window(rewards, length, terminated=False, mask=ALL_LEGAL):
    return Windows(
        first_observation=observations(ALL_LEGAL),
        first_action=jnp.array([1]),
        rewards=jnp.float32([rewards]),
        length=jnp.array([length]),
        terminated=jnp.array([terminated]),
        last_observation=observations(mask),
    )


@pytest.mark.parametrize(
    ("rule", "batch", "expected"),
    [
        ("max", window([1, 2], 2), 1 + 0.5 * 2 + 0.25 * 40),
        ("double", window([1, 2], 2), 1 + 0.5 * 2 + 0.25 * 8),
        ("max", window([1, 0], 1), 1 + 0.5 * 40),
        ("max", window([1, 2], 2, terminated=True), 1 + 0.5 * 2),
        ("max", window([1, 0], 1, mask=[1, 1, 0]), 1 + 0.5 * 20),
        ("double", window([1, 0], 1, mask=[0, 1, 1]), 1 + 0.5 * 20),
        ("max", window([1, 0], 1, mask=[0, 0, 0]), 1 + 0.5 * 40),
    ],
)
def test_targets(rule, batch, expected):
    learner, state = learner_with([[3, 2, 1]], [[8, 20, 40]], rule=rule)
    assert learner.targets(state, batch).tolist() == [[expected]]


def test_without_a_target_network_the_network_values_itself():
    learner, state = learner_with([[3, 2, 1]], target_blend=0)
    assert state.target is None
    assert learner.targets(state, window([1, 0], 1)).tolist() == [[1 + 0.5 * 3]]


def test_members_have_their_own_targets_and_act_on_their_mean():
    learner, state = learner_with([[3, 2, 0], [0, 2, 3]], [[10, 0, 20], [30, 0, 40]])
    assert learner.targets(state, window([0, 0], 1)).tolist() == [[5], [20]]
    assert q_values(SPACES, state.policy, observations(ALL_LEGAL)).tolist() == [[1.5, 2, 1.5]]


def test_one_update_and_its_blend():
    learner, state = learner_with([[3, 2, 1]], [[8, 20, 40]], target_blend=0.25)
    state, losses = learner.update(state, window([1, 0], 1), jnp.float32(0.1))
    assert losses.tolist() == [(2 - (1 + 0.5 * 8)) ** 2]
    # Adam's first step is the learning rate, whatever the gradient's size.
    np.testing.assert_allclose(state.policy.network.head.layer.bias, [[3, 2.1, 1]], 1e-5)
    np.testing.assert_allclose(state.target.head.layer.bias, [[6.75, 15.525, 30.25]], 1e-5)


def test_an_empty_window_teaches_nothing():
    learner, before = learner_with([[3, 2, 1]], [[8, 20, 40]])
    after, losses = learner.update(before, window([0, 0], 0), jnp.float32(0.1))
    assert losses.tolist() == [0]
    assert_same_arrays(after.policy, before.policy)


def test_the_target_is_copied_at_its_interval():
    learner, state = learner_with([[3, 2, 1]], target_blend=1, target_interval_updates=3)
    update, copied = jax.jit(learner.update), []
    for _ in range(7):
        state, _ = update(state, window([9, 0], 1), jnp.float32(0.1))
        copied.append(bool(eqx.tree_equal(state.target, state.policy.network)))
    assert copied == [False, False, True, False, False, True, False]


@pytest.mark.parametrize(
    ("mask", "shares"), [(ALL_LEGAL, [0.8, 0.1, 0.1]), ([0, 1, 1], [0, 0.85, 0.15])]
)
def test_copies_explore_independently_among_legal_actions(mask, shares):
    learner, state = learner_with([[3, 2, 1]])
    copies = 20_000
    bits = jnp.asarray(word_pairs(0, Stream.ROUNDS, 0, copies))
    actions = learner.act(state, observations(*[mask] * copies), jnp.float32(0.3), bits)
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
