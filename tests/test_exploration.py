"""Noisy networks, and episodes that follow one member."""

import equinox as eqx
import gyms
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import ALL_LEGAL, ByHand, history, window
from scipy.stats import chisquare, kstest
from support import TINY, Tabular, start

from multiq.agent.randomness import Purpose
from multiq.networks.layers import Dense, Readout
from multiq.networks.noise import Draws
from multiq.replay.hashing import spun
from multiq.replay.storage import ACTION, KIND


def pairs(count):
    return jnp.asarray(np.random.default_rng(0).integers(2**32, size=(count, 2), dtype="uint32"))


def test_each_factor_is_the_signed_root_of_its_own_normal_draw():
    draws = Draws(pairs(2_000))
    factors = np.concatenate([draws.factors(3), draws.factors(2)], axis=1)
    assert kstest(np.ravel(factors * abs(factors)), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef(factors.T), np.eye(5), atol=0.08)


@pytest.mark.parametrize("draws", [1, 3])
@pytest.mark.parametrize("kind", [Dense, Readout])
def test_a_noisy_layer_equals_a_matrix_for_each_row(kind, draws):
    rng = np.random.default_rng(0)
    layer = kind(16, 5, 0.5, rng=rng)
    assert {*layer.noise.weight_spread.flat, *layer.noise.bias_spread} == {0.5 / 4}
    layer = jax.tree.map(lambda array: jnp.float32(rng.standard_normal(array.shape)), layer)
    x, twin = jnp.float32(rng.standard_normal((6, 16))), Draws(pairs(draws))
    before, after = twin.factors(16), twin.factors(5)
    mean, spread = (w if kind is Dense else w.T for w in (layer.weight, layer.noise.weight_spread))
    wanted = [
        row @ (mean + spread * np.outer(before[i % draws], after[i % draws]))
        + (layer.bias + layer.noise.bias_spread * after[i % draws])
        for i, row in enumerate(x)
    ]
    np.testing.assert_allclose(layer(x, Draws(pairs(draws))), wanted, atol=1e-5)
    np.testing.assert_allclose(layer(x), x @ mean + layer.bias, atol=1e-5)


def noisy(values, **learning):
    hand = ByHand(values, values, {"noise": 0.5}, **learning)
    spreads = lambda s: [n.head.layer.noise.bias_spread for n in (s.policy.network, s.target)]  # noqa: E731
    hand.state = eqx.tree_at(spreads, hand.state, [jnp.ones((1, 3))] * 2)
    return hand


def test_an_update_draws_apart_for_each_of_its_three_passes_and_trains_the_spread():
    hand, words = noisy([[0, 0, 0]], rule="double"), jnp.uint32([1, 2])

    def values(words, purpose):
        draws = Draws(spun(words, purpose, 0, 2)[None])
        draws.factors(3)
        return np.array(draws.factors(3)[0])

    trained = values(spun(words, Purpose.MEMBERS, 0, 2), Purpose.TRAINED_PASS)
    online, target = values(words, Purpose.ONLINE_PASS), values(words, Purpose.TARGET_PASS)
    assert len({*trained, *online, *target}) == 9
    error = trained[1] - (1 + 0.5 * target[online.argmax()])
    assert hand.update(window([1, 0], 1), words).losses.item() == pytest.approx(error**2, 1e-5)
    slopes = hand.gradient().head.layer.noise.bias_spread
    np.testing.assert_allclose(slopes, [0, 2 * error * trained[1], 0], atol=1e-5)


def test_each_copy_has_its_own_noise_which_never_picks_an_illegal_action():
    hand, copies = noisy([[0, 0, 9]]), 4_000
    seen, begins = history(*[[1, 1, 0]] * copies), jnp.zeros(copies, bool)
    actions, _ = hand.learner.act(hand.state, seen, jnp.float32(0), pairs(copies), None, begins)
    assert chisquare(np.bincount(actions), [2_000, 2_000]).pvalue > 0.001
    values = hand.learner.actor.q_values(hand.state.policy, history(ALL_LEGAL))
    assert values.tolist() == [[0, 0, 9]]


def played(env, settings, network=lambda network: network):
    """The actions of each copy's episodes of four steps, without ε or any update."""
    quiet = {"exploration.epsilon_greedy": False, "learning.warmup": 10**6, "env.copies": 3}
    sizes = {"replay.capacity": 3_000, "steps": 3_000, "env.step_limit": 4, "env.lag": 9}
    driver, state = start(env, TINY | quiet | sizes | settings)
    state = eqx.tree_at(lambda state: state.learner.policy.network, state, replace_fn=network)
    steps = np.array(driver.advance(driver.placed(state), 0, 400).learner.memory.replay.steps)
    driver.close()
    return steps[steps[:, KIND] > 0, ACTION].astype(int).reshape(3, 100, 4)


BANDITS = [lambda: Tabular([[0] * 3], [[0] * 3]), lambda: gyms.Table([[0] * 3], [[0] * 3])]


@pytest.mark.long
@pytest.mark.parametrize("env", BANDITS, ids=["compiled", "host"])
def test_an_episode_follows_one_member_and_each_is_as_likely(env):
    def opinions(network):
        biases = 100 * jnp.eye(3)
        return eqx.tree_at(lambda network: network.head.layer.bias, network, biases)

    settings = {"exploration.bootstrapped": True, "learning.members": 3, "network.dueling": False}
    actions = played(env, settings, opinions)
    assert (actions == actions[:, :, :1]).all()
    for apart in (actions[0, :, 0] - actions[1, :, 0], np.diff(actions[:, :, 0]), actions[:, :, 0]):
        assert chisquare(np.bincount(np.ravel(apart) % 3, minlength=3)).pvalue > 0.001


@pytest.mark.long
@pytest.mark.parametrize("env", BANDITS, ids=["compiled", "host"])
def test_without_epsilon_only_noise_varies_the_actions(env):
    assert len(np.unique(played(env, {}))) == 1
    actions = played(env, {"network.noise": 50})
    assert (actions[0] != actions[1]).mean() > 0.5 < (np.diff(actions) != 0).mean()
