"""Every rule's target, against values worked out by hand and against rlax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import ByHand, window
from scipy.stats import chisquare

from multiq.agent.losses import huber
from multiq.agent.rules import RULES, Next
from multiq.config.catalogue import settings
from multiq.replay.windows import NO_ACTION

pytestmark = pytest.mark.optimised

ONLINE = [[3, 2, 1], [1, 3, 2], [1, 2, 3]]
TARGET = [[8, 20, 40], [6, 14, 2], [30, 4, 10]]


def test_the_schema_offers_every_rule():
    assert settings()["learning.rule"].choices == tuple(RULES)


@pytest.mark.parametrize(
    ("rule", "batch", "expected"),
    [
        ("max", window([1, 2], 2), 1 + 0.5 * 2 + 0.25 * 40),
        ("double", window([1, 2], 2), 1 + 0.5 * 2 + 0.25 * 8),
        ("sarsa", window([1, 2], 2, next_action=1), 1 + 0.5 * 2 + 0.25 * 20),
        ("max", window([1, 0], 1), 1 + 0.5 * 40),
        ("max", window([1, 2], 2, terminated=True), 1 + 0.5 * 2),
        ("max", window([1, 0], 1, mask=[1, 1, 0]), 1 + 0.5 * 20),
        ("double", window([1, 0], 1, mask=[0, 1, 1]), 1 + 0.5 * 20),
        ("max", window([1, 0], 1, mask=[0, 0, 0]), 1 + 0.5 * 40),
        # After an ending, the next slot's action is another episode's, and may be illegal.
        ("sarsa", window([1, 0], 1, terminated=True, mask=[0, 1, 1]), 1),
    ],
)
def test_one_member(rule, batch, expected):
    assert ByHand(ONLINE[:1], TARGET[:1], rule=rule).targets(batch).tolist() == [[expected]]


@pytest.mark.parametrize(
    ("rule", "mask", "values"),
    [
        ("max", [1, 1, 1], [40, 14, 30]),
        ("double", [1, 1, 1], [8, 14, 10]),
        ("sarsa", [1, 1, 1], [8, 6, 30]),
        ("clipped", [1, 1, 1], [6, 4, 2]),
        ("clipped", [1, 0, 1], [6, 2, 2]),
    ],
)
def test_rules_that_update_every_member(rule, mask, values):
    hand = ByHand(ONLINE, TARGET, rule=rule)
    assert not hand.learner.method.one_member
    assert hand.targets(window([1, 0], 1, mask=mask)).tolist() == [[1 + v / 2] for v in values]


@pytest.mark.parametrize(
    ("rule", "mask", "values"),
    [
        # For each learner, with the member after it as the other, and then the one before it.
        ("multi", [1, 1, 1], [(14, 30), (30, 40), (40, 14)]),
        ("multi", [0, 1, 0], [(14, 4), (4, 20), (20, 14)]),
        ("multi_min", [1, 1, 1], [(14, 14), (30, 30), (14, 14)]),
        ("multi_double", [1, 1, 1], [(6, 30), (4, 20), (40, 2)]),
    ],
)
def test_rules_that_update_one_member(rule, mask, values):
    hand, batch = ByHand(ONLINE, TARGET, rule=rule), window([1, 0], 1, mask=mask)
    assert hand.learner.method.one_member
    actual = [[hand.targets(batch, i, (0, word)).item() for word in (0, 1)] for i in range(3)]
    assert actual == (1 + np.array(values) / 2).tolist()


def test_many_members_value_a_step_as_few_do():
    hand = ByHand(ONLINE * 2, [*TARGET, [1, 0, 0], [50, 0, 0], [9, 9, 9]], rule="multi_min")
    assert [hand.targets(window([0, 0], 1), i).item() for i in (0, 3)] == [0.5, 4.5]


@pytest.mark.parametrize(
    ("rule", "learner", "expected"), [("max", None, [[2], [3]]), ("multi", 0, [[3]])]
)
def test_without_a_target_network_the_networks_give_the_values(rule, learner, expected):
    hand = ByHand([[4, 2, 1], [0, 6, 0]], target_blend=0, rule=rule)
    assert hand.state.target is None
    assert hand.targets(window([0, 0], 1), learner).tolist() == expected


def test_where_no_action_followed_sarsa_draws_a_legal_one():
    one = window([0, 0], 1, mask=[1, 1, 0], next_action=NO_ACTION).windows
    many = jax.tree.map(lambda a: jnp.repeat(a, 20_000, axis=int(a.ndim == 3)), one)
    hand = ByHand(ONLINE[:1], TARGET[:1], rule="sarsa")
    targets = hand.targets(window([0, 0], 1)._replace(windows=many), epsilon=0.4)
    values, counts = np.unique(targets, return_counts=True)
    assert values.tolist() == [4, 10]
    assert chisquare(counts, [4_000, 16_000]).pvalue > 0.001


@pytest.mark.parametrize(
    ("online", "learner", "first_mask", "ended", "expected"),
    [
        ([[1, 2, 0]], None, [1, 1, 1], True, 77),
        ([[1, 2, 0]], None, [1, 1, 1], False, 5),
        ([[3, 2, 0]], None, [1, 1, 1], True, 5),
        ([[3, 2, 0]], None, [0, 1, 1], True, 77),
        # The agent's greedy action is the members' mean's, whichever one is updated.
        ([[3, 2, 0], [0, 2, 3]], 0, [1, 1, 1], True, 77),
        ([[1, 2, 0], [9, 0, 0]], 0, [1, 1, 1], True, 5),
    ],
)
def test_the_boost(online, learner, first_mask, ended, expected):
    batch = window([5, 0], 1, terminated=True, first_mask=first_mask)
    batch = batch._replace(returns=(jnp.array([77.0]), jnp.array([ended])))
    assert ByHand(online, boost=True).targets(batch, learner).tolist() == [[expected]]


@pytest.mark.parametrize(("first_mask", "mean"), [([1, 1, 1], 3), ([0, 1, 1], 1.5)])
def test_label_smoothing(first_mask, mean):
    batch = window([8, 0], 1, terminated=True, first_mask=first_mask)
    targets = ByHand([[6, 2, 1]], label_smoothing=0.25).targets(batch)
    assert targets.tolist() == [[0.75 * 8 + 0.25 * mean]]


@pytest.mark.parametrize("actions", [2, 10])
def test_max_is_too_high_by_the_known_amount_and_decoupled_rules_are_not(actions):
    online, target, other = jnp.float32(
        np.random.default_rng(0).uniform(-1, 1, (3, 10**5, actions))
    )
    at = Next(
        online,
        target,
        other,
        other[:, None],
        jnp.zeros(len(online), int),
        jnp.full(len(online), 1e-6),
    )
    means = {name: float(jax.vmap(RULES[name])(at).mean()) for name in RULES}
    bias = (actions - 1) / (actions + 1)
    expected = {"double": 0, "multi_double": 0, "sarsa": 0, "clipped": -1 / 3}
    assert means == pytest.approx(dict.fromkeys(RULES, bias) | expected, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_errors_equal_rlax(rlax, seed):
    rng = np.random.default_rng(seed)
    online, target = jnp.float32(rng.standard_normal((2, 2, 3)))
    rewards, next_action = rng.standard_normal(2), int(rng.integers(3))
    terminated = seed == 0
    step = online[0], 1, rewards[0] + 0.5 * rewards[1], 0.0 if terminated else 0.25
    errors = {
        "max": rlax.q_learning(*step, target[0]),
        "double": rlax.double_q_learning(*step, target[0], online[0]),
        "sarsa": rlax.sarsa(*step, target[0], next_action),
        "clipped": rlax.double_q_learning(*step, target.min(axis=0), online[0]),
        "multi": rlax.q_learning(*step, target[1]),
        "multi_min": rlax.q_learning(*step, target[1]),
        "multi_double": rlax.double_q_learning(*step, target[1], online[0]),
    }
    batch = window(rewards, 2, terminated, next_action=next_action)
    for rule in errors:
        hand = ByHand(online, target, rule=rule)
        ours = hand.targets(batch, 0 if hand.learner.method.one_member else None)[0, 0]
        assert float(ours - online[0, 1]) == pytest.approx(float(errors[rule]), abs=1e-5), rule


def test_huber_equals_rlax(rlax):
    errors = jnp.linspace(-4, 4, 33)
    ours = jax.vmap(lambda error: huber(error, jnp.float32(0), 1.5))(errors)
    np.testing.assert_allclose(ours, rlax.huber_loss(errors, 1.5), 1e-6)
