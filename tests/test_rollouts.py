"""Learning from rollouts: λ-returns, the order of the batches, and when the updates fall."""

import gyms
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import SHORT, TINY, Coin, Masked, Tabular, Walk, assert_same_arrays, learned, start

import multiq
from multiq.agent.policy import masked
from multiq.config.sources import resolve
from multiq.config.validation import dotted
from multiq.networks.members import member_values
from multiq.replay import rollouts, windows
from multiq.replay.storage import CONTINUED, KIND, NO_STEP, REWARD
from multiq.training import shuffles

PQN = {"learning.rollout": 8, "learning.n_step": 1, "learning.target_blend": 0}


def returns(rewards, targets, goes_on, trace=0.5, gamma=0.5):
    """Of one copy, from its one-step targets."""
    steps = jnp.float32(targets)[:, None, None], jnp.float32(rewards)[:, None]
    goes_on = jnp.array(goes_on, bool)[:, None]
    return np.ravel(rollouts.lambda_returns(*steps, goes_on, jnp.float32(gamma), trace)).tolist()


def test_by_hand_up_to_an_ending_or_a_cut():
    # Each v is 4, so each one-step target is r + 2.
    assert returns([1, 2, 6], [3, 4, 8], [1, 1, 0]) == [1 + (4 + 5) / 4, 2 + 12 / 4, 8]
    assert returns([1, 2, 6], [3, 2, 8], [1, 0, 0]) == [1 + (4 + 2) / 4, 2, 8]
    assert returns([1, 4, 6], [3, 6, 8], [1, 0, 0]) == [1 + (4 + 6) / 4, 6, 8]


@pytest.mark.parametrize("trace", [0.0, 0.65, 1.0])
def test_they_equal_rlax(rlax, trace):
    rng = np.random.default_rng(0)
    rewards, values, ended = rng.standard_normal(9), rng.standard_normal((9, 3)), np.arange(9) == 4
    discounts = 0.9 * ~ended
    ours = returns(
        rewards, rewards + discounts * values.max(axis=1), ~ended & (np.arange(9) < 8), trace, 0.9
    )
    theirs = rlax.q_lambda(np.zeros((9, 3)), np.zeros(9, int), rewards, discounts, values, trace)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("env", [Walk, gyms.Drift])
def test_each_driver_makes_the_returns_of_a_naive_twin(env):
    settings = PQN | {"learning.warmup": 10**6, "env.scaling": "none", "env.step_limit": 4}
    settings |= {"network.history": 2, "learning.gamma": 0.9, "env.lag": 6, "learning.members": 2}
    driver, state = start(env, TINY | settings | {"learning.rule": "max"})
    state = driver.advance(state, 0, 43)
    # As at a new level, or on resuming a Gymnasium run: every episode is cut short.
    driver.close()
    driver = start(env, TINY | settings | {"learning.rule": "max"})[0]
    learner = driver.advance(driver.take_over(state, 43), 43, 5).learner
    driver.close()

    replay, rollout = learner.memory.replay, jax.tree.map(np.array, learner.memory.rollout)
    steps, slots = np.array(replay.steps), replay.slots
    following = windows.read(replay, jnp.arange(len(steps)), 1, 2).last_history
    actor, policy = driver.learner.actor, learner.policy
    values = masked(
        member_values(policy.network, actor.features(policy, following)), actor.legal(following)
    ).max(axis=2)

    def naive(row, values):
        after = row // slots * slots + (row + 1) % slots
        if steps[row, KIND] != CONTINUED:
            return steps[row, REWARD]
        further = values[row] if steps[after, KIND] == NO_STEP else naive(after, values)
        return steps[row, REWARD] + 0.9 * (0.35 * values[row] + 0.65 * further)

    assert len({*rollout.rows.flat}) == 16
    wanted = [[naive(row, each) for each in values] for row in rollout.rows.flat]
    np.testing.assert_allclose(rollout.targets.reshape(16, 2), wanted, atol=1e-5)


def test_each_pass_takes_every_step_once_in_a_new_order():
    sizes = {"env.copies": 3, "learning.batch_size": 6, "learning.steps_per_update": 2}
    settings = resolve("x", PQN | sizes | {"learning.warmup": 0})
    both = shuffles.batches(settings, 5, 12, 25)
    passes = both[:24].reshape(6, 24)
    assert (np.sort(passes) == np.arange(24)).all()
    assert len({tuple(order) for order in passes}) == 6
    np.testing.assert_array_equal(shuffles.batches(settings, 15, 1, 12), both[12:24])


@pytest.mark.long
def test_updates_wait_for_the_rollouts_end_wherever_the_blocks_end():
    settings = SHORT | PQN | {"learning.warmup": 0, "learning.steps_per_update": 5}
    driver, whole = start("flappy", settings)
    pieces, updates = start("flappy", settings)[1], []
    for first, rounds in [(0, 7), (7, 1), (8, 7), (15, 10), (25, 175)]:
        pieces = driver.advance(pieces, first, rounds)
        updates.append(int(np.array(pieces.learner.updates)))
    assert updates == [0, 32 // 5, 32 // 5, 96 // 5, 800 // 5]
    assert_same_arrays(pieces, driver.advance(whole, 0, 200))
    assert pieces.learner.target is None
    assert pieces.learner.memory.replay.slots == 3 * 8 + 2


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "values"),
    [
        (Tabular([[0]], [[1]], step_limit=5), [[10]]),
        (gyms.Table([[0]], [[1]], limit=5), [[10]]),
        (Coin(), [[1 / (1 - 0.45)]]),
        # Random play goes on, so Q(λ) finds a value between that policy's and the best one's:
        # 0.9 × (0.35 × 1 + 0.65 × 0.5).
        (Tabular([[1, 1], [-1, -1]], [[0, 0], [0, 1]]), [[0.6075, 0.6075], [0, 1]]),
    ],
)
def test_it_finds_known_values(env, values):
    np.testing.assert_allclose(learned(env, PQN), values, atol=0.03)


@pytest.mark.long
def test_an_illegal_action_counts_nowhere():
    settings = dotted(TINY) | PQN | {"learning.gamma": 0.5}
    settings |= {"steps": 20_000, "learning.trace": 0, "learning.learning_rate": 0.01}
    agent = multiq.train(Masked, settings=settings | {"evaluation.interval": 10**9}, quiet=True)
    values = agent.q_values({"action_mask": [1, 1, 0], "level": [1]})
    np.testing.assert_allclose(values, [2, 1, -np.inf], atol=0.05)
