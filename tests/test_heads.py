"""The distributional heads: their losses by hand and against rlax, and what they learn."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from by_hand import ByHand, window
from gymnasium import spaces
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy.stats import kstest, wasserstein_distance
from support import CONVERGING, TINY, Masked, Tabular

import multiq
from multiq.agent import support
from multiq.agent.randomness import Purpose
from multiq.config.validation import changed
from multiq.networks.distributions import projected, quantile_loss
from multiq.networks.heads import cos_pi
from multiq.replay.hashing import spun
from multiq.replay.storage import Steps

pytestmark = pytest.mark.optimised

C51 = {"head": "c51", "atoms": 3, "support": [0, 4]}
QR = {"head": "qr", "atoms": 2}
EVEN = [1 / 3] * 3


def logits(*members):
    return np.log(members).reshape(len(members), -1)


def flat(*members):
    return np.reshape(members, (len(members), -1))


def test_a_return_is_shared_by_nearness_and_none_is_lost_on_an_atom_or_past_the_ends():
    returns, chances = jnp.float32([[-9, 0, 0.5, 2, 4, 9]]), jnp.float32([[1, 2, 4, 8, 16, 32]])
    found = projected(returns, chances / 63, jnp.float32(0), jnp.float32(4), 3)
    np.testing.assert_allclose(63 * found, [[1 + 2 + 3, 1 + 8, 16 + 32]], 1e-6)


def test_c51s_loss_and_priority_by_hand():
    online = logits([EVEN, [0.5, 0.25, 0.25], EVEN])
    target = logits([EVEN, EVEN, [0.2, 0.2, 0.6]])
    # 1 + z / 2 is 1, 2 and 3, and the first and the last lie between two atoms.
    wanted = np.array([0.1, 0.1 + 0.2 + 0.3, 0.3])
    hand = ByHand(online, target, C51, rule="max")
    misses = hand.update(window([1, 0], 1))
    assert misses.losses.item() == pytest.approx(-wanted @ np.log([0.5, 0.25, 0.25]))
    assert misses.errors.item() == pytest.approx(wanted @ np.log(wanted / [0.5, 0.25, 0.25]))
    slopes = [[0, 0, 0], [0.5, 0.25, 0.25] - wanted, [0, 0, 0]]
    np.testing.assert_allclose(hand.gradient().head.layer.bias, np.ravel(slopes), atol=1e-6)


@pytest.mark.parametrize(
    ("threshold", "loss", "slopes"),
    [
        # The quantiles 1 and 3, at τ = ¼ and ¾, miss the targets 1.5 and 5 by 0.5, 4, −1.5 and 2.
        (0, (4.5 / 4 + 1.5 / 4 + 2 * 3 / 4) / 2, [-1 / 4, (1 / 4 - 3 / 4) / 2]),
        (1, ((0.125 + 3.5) / 4 + 1 / 4 + 1.5 * 3 / 4) / 2, [-1.5 / 8, (1 / 4 - 3 / 4) / 2]),
        (2, ((0.125 + 6) / 4 + 1.125 / 4 + 2 * 3 / 4) / 4, [-1.25 / 8, (0.75 / 4 - 3 / 4) / 2]),
    ],
)
def test_the_quantile_loss_by_hand(threshold, loss, slopes):
    online, target = flat([[0, 0], [1, 3], [0, 0]]), flat([[1, 8], [4, 4], [-9, 9]])
    hand = ByHand(online, target, QR, rule="max", quantile_threshold=threshold)
    assert hand.update(window([1, 0], 1)).losses.item() == pytest.approx(loss)
    np.testing.assert_allclose(hand.gradient().head.layer.bias, [0, 0, *slopes, 0, 0], atol=1e-6)


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("rule", ["max", "double"])
def test_losses_equal_rlax(rlax, rule, terminated):
    online, target = np.random.default_rng(3).standard_normal((2, 3, 5), np.float32) * 2
    batch, step = window([0.7, -0.2], 2, terminated), (1, 0.6, 0.0 if terminated else 0.25)
    picker, atoms = target if rule == "max" else online, jnp.linspace(-1, 1, 5)

    def ours(network):
        hand = ByHand(flat(online), flat(target), network | {"atoms": 5}, rule=rule)
        return hand.update(batch).losses.item(), hand.gradient().head.layer.bias.reshape(3, 5)

    def categorical(online):
        means = jax.nn.softmax(picker) @ atoms
        return rlax.categorical_double_q_learning(atoms, online, *step, atoms, target, means)

    def quantile(online):
        fractions = jnp.linspace(0.1, 0.9, 5)
        return rlax.quantile_q_learning(online.T, fractions, *step, picker.T, target.T, 1.0)

    for network, theirs in [(C51 | {"support": [-1, 1]}, categorical), (QR, quantile)]:
        for found, wanted in zip(ours(network), jax.value_and_grad(theirs)(online), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_the_loss_at_any_fractions_equals_rlax(rlax, threshold):
    quantiles, fractions, samples = jnp.float32(np.random.default_rng(0).random((3, 7)))
    ours = quantile_loss(4 * quantiles[None], fractions, 4 * samples[None], threshold)
    theirs = rlax.quantile_regression_loss(4 * quantiles, fractions, 4 * samples, threshold)
    assert ours.item() == pytest.approx(theirs.item(), 1e-5)


def test_iqn_equals_a_naive_twin_at_the_fractions_that_an_update_draws(rlax):
    hand = ByHand(None, None, {"head": "iqn", "atoms": 4}, rule="max", target_blend=0)
    actor, batch, words = hand.learner.actor, window([1, 0], 1), jnp.uint32([5, 6])
    head = jax.tree.map(lambda array: np.array(array[0]), hand.state.policy.network.head)
    inputs = actor.features(hand.state.policy, batch.windows.first_history)

    def returns(fractions):
        cosines = np.cos(np.pi * np.outer(fractions, np.arange(64)))
        gates = np.maximum(cosines @ head.embedding.weight + head.embedding.bias, 0)
        return (np.ravel(inputs.numbers) * gates) @ head.layer.weight.T + head.layer.bias

    own_words = spun(words, Purpose.MEMBERS, 0, 2)
    trained = actor.drawn(inputs, own_words, Purpose.TRAINED_PASS).fractions
    following = returns(actor.drawn(inputs, words, Purpose.TARGET_PASS).fractions)
    wanted = rlax.quantile_q_learning(returns(trained), trained, 1, 1.0, 0.5, *[following] * 2, 1.0)
    values = actor.q_values(hand.state.policy, batch.windows.first_history)
    np.testing.assert_allclose(values[0], returns([1 / 8, 3 / 8, 5 / 8, 7 / 8]).mean(0), atol=1e-5)
    assert hand.update(batch, words).losses.item() == pytest.approx(wanted.item(), 1e-4)

    many = jnp.asarray(np.random.default_rng(0).integers(2**32, size=(3_000, 2), dtype="uint32"))
    drawn = jax.vmap(lambda pair: actor.drawn(inputs, pair, Purpose.TRAINED_PASS).fractions)(many)
    assert kstest(np.ravel(drawn), "uniform").pvalue > 0.01


ONLINE = [[[3, 3], [2, 2], [1, 1]], [[1, 1], [3, 3], [2, 2]]]
TARGET = [[[6, 10], [19, 21], [37, 43]], [[2, 10], [9, 19], [-4, 8]]]


@pytest.mark.parametrize(
    ("rule", "mask", "quantiles"),
    [
        ("max", [1, 1, 1], [37, 43]),
        ("max", [1, 1, 0], [19, 21]),
        ("double", [1, 1, 1], [6, 10]),
        ("sarsa", [1, 1, 1], [19, 21]),
        ("clipped", [1, 1, 1], [2, 10]),
        ("multi", [1, 1, 1], [9, 19]),
        ("multi_min", [1, 0, 1], [2, 10]),
        ("multi_double", [0, 0, 1], [-4, 8]),
        ("soft", [1, 1, 0], [19, 21]),
    ],
)
def test_each_rule_bootstraps_from_the_distribution_behind_its_value(rule, mask, quantiles):
    hand = ByHand(flat(*ONLINE), flat(*TARGET), QR, rule=rule)
    aim = hand.aim(window([1, 0], 1, mask=mask, next_action=1), 0)
    np.testing.assert_allclose(aim.returns()[0, 0], 1 + np.array(quantiles) / 2, 1e-6)


def test_a_soft_rule_mixes_c51s_chances_and_adds_the_entropy_to_its_returns():
    target = logits([[0.4, 0.2, 0.4], [0.1, 0.8, 0.1], [0.01, 0.01, 0.98]])
    hand = ByHand(target, target, C51, rule="soft", temperature=3)
    aim = hand.aim(window([0, 0], 1, mask=[1, 1, 0]))
    np.testing.assert_allclose(aim.chances[0, 0], [0.25, 0.5, 0.25], 1e-5)
    np.testing.assert_allclose(2 * aim.returns()[0, 0], 3 * np.log(2) + np.array([0, 2, 4]), 1e-5)


@pytest.mark.parametrize("factor", [0.5, 0])
def test_a_users_rule_that_scales_the_value_scales_the_distribution(factor):
    target = logits([EVEN, EVEN, [0.2, 0.2, 0.6]])
    hand = ByHand(target, target, C51, rule="support:scaled_max", rule_options={"factor": factor})
    aim = hand.aim(window([1, 0], 1))
    np.testing.assert_allclose(aim.returns()[0, 0], 1 + factor * np.array([0, 1, 2]), 1e-6)
    assert aim.chances.sum().item() == pytest.approx(1)


def test_the_boost_is_one_return_and_label_smoothing_narrows_the_rest():
    online, target = flat([[0, 0], [5, 7], [3, 3]]), flat([[0, 8], [0, 0], [0, 0]])
    hand = ByHand(online, target, QR, rule="max", boost=True, label_smoothing=0.5)
    for ended, returns in [(True, [9, 9]), (False, [1, 5])]:
        batch = window([1, 0], 1)._replace(returns=(jnp.array([9.0]), jnp.array([ended])))
        assert hand.aim(batch).returns()[0, 0].tolist() == [(r + 3) / 2 for r in returns]


def test_dueling_is_applied_to_each_atom():
    hand = ByHand(flat([[10, 20], [0, 3], [3, 0], [0, 0]]), None, QR | {"dueling": True})
    found = hand.learner.actor.distributions(hand.state.policy, window([0, 0], 1).windows[0])
    assert found[0, :, 0].tolist() == [[9, 22], [12, 19], [9, 19]]


@eqx.filter_jit
def supported(rewards, endings, gamma):
    def step(carry, now):
        reward, ended = (array[None] for array in now)
        steps = Steps(jnp.zeros(1, int), reward, ended, ended, (), ())
        return support.widened(*carry, steps, gamma, 0.0), None

    return jax.lax.scan(step, (jnp.zeros(2), jnp.zeros((2, 1))), (rewards, endings))[0][0]


@examples(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 7)), min_size=20, max_size=20),
    st.sampled_from([0.0, 0.5, 0.9, 1.0]),
)
def test_the_learned_support_covers_every_return_that_was_collected(steps, gamma):
    rewards, endings = np.array(steps, np.float32).T
    low, high = supported(rewards, endings == 0, jnp.float32(gamma))
    following = 0
    for reward, goes_on in steps[::-1]:
        following = reward + gamma * following * bool(goes_on)
        assert low - 1e-4 <= following <= high + 1e-4


def test_it_is_no_wider_than_that_needs():
    found = supported(
        jnp.float32([-2, -2, 4, 4, 1]), jnp.array([0, 0, 0, 1, 0], bool), 0.5 * jnp.ones(())
    )
    assert found.tolist() == [1.5 * -3, 1.5 * 6]


class Gamble:
    """Action 0 pays `stake` with chance ½, and then again with ¼. Action 1 ends with a loss."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, stake=1.0):
        self.stake = stake

    def reset(self, key):
        return 0, 0

    def step(self, state, action, key):
        won = jax.random.uniform(key) < jnp.where(state == 0, 0.5, 0.25)
        reward = self.stake * jnp.where(action == 0, won, -0.5)
        return 1, 1, reward, (state == 1) | (action == 1), False, {}


@pytest.mark.long
@pytest.mark.parametrize(
    ("head", "stake", "threshold"),
    [("c51", 1, 0), ("c51", 1e-3, 0), ("qr", 1, 0), ("qr", 1e3, 1), ("iqn", 1, 0)],
)
def test_each_head_recovers_a_known_distribution(head, stake, threshold):
    settings = {"network.head": head, "learning.quantile_threshold": threshold}
    settings |= {"env.options.stake": stake, "learning.gamma": 0.5, "replay.capacity": 40_000}
    agent = multiq.train(Gamble, settings=CONVERGING | settings, quiet=True)
    returns, chances = agent.distribution(0)
    # The nearest single number is 0.5 away.
    truths = [([0, 0.5, 1, 1.5], [3 / 8, 1 / 8, 3 / 8, 1 / 8]), ([-0.5], [1])]
    for action, (outcomes, odds) in enumerate(truths):
        distance = wasserstein_distance(returns[action] / stake, outcomes, chances[action], odds)
        assert distance < (0.1 if threshold else 0.05)
    np.testing.assert_allclose((returns * chances).sum(axis=1), agent.q_values(0), 1e-4)


@pytest.mark.long
def test_c51s_support_reaches_a_value_that_no_cut_episode_collects():
    env = Tabular([[0]], [[1]], step_limit=5)
    settings = CONVERGING | {"network.head": "c51", "env.scaling": "none"}
    assert multiq.train(env, settings=settings, quiet=True).q_values(0) == pytest.approx(10, 0.01)


@pytest.mark.long
def test_a_distribution_has_every_members_atoms_in_order_and_none_for_a_forbidden_action():
    settings = TINY | {"network.head": "qr", "network.atoms": 4, "learning.members": 2}
    multiq.train(Masked, settings=settings, out="run", quiet=True)
    agent, observation = multiq.load("run"), {"action_mask": [1, 1, 0], "level": [1]}
    returns, chances = agent.distribution(observation, mask=[0, 1, 1])
    assert np.isnan([returns[[0, 2]], chances[[0, 2]]]).all()
    assert (np.diff(returns[1]) >= 0).all()
    assert chances[1].tolist() == [1 / 8] * 8
    assert returns[1].mean() == pytest.approx(agent.q_values(observation)[1], 1e-5)

    agent.settings = changed(agent.settings, {"network.head": "scalar"})
    with pytest.raises(multiq.UsageError, match="only means"):
        agent.distribution(observation)


def test_the_series_gives_the_cosine():
    x = np.linspace(0, 64, 100_001, dtype=np.float32)
    np.testing.assert_allclose(cos_pi(jnp.asarray(x)), np.cos(np.pi * x.astype(float)), atol=5e-7)
