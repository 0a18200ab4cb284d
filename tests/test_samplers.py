"""Each sampler's frequencies, against its formula."""

import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, rankdata
from support import SHORT, Countdown, assert_same_arrays, start

from multiq.replay import ReplayBuffer, priorities, storage
from multiq.replay.indexing import seen_again
from multiq.replay.samplers import make_sampler

pytestmark = pytest.mark.optimised

PRIORITISED = ["proportional", "ranked"]


def chances(sampling, errors, alpha):
    """From the formula, by sorting. A negative error marks a row that holds nothing."""
    masses, held = np.zeros(len(errors)), errors >= 0
    if sampling == "proportional":
        masses[held] = (errors[held].astype(float) + 1e-6) ** alpha
    else:
        fraction, exponent = np.frexp(np.clip(errors[held], 2.0**-32, 2.0**32))
        levels = -(8 * exponent + np.floor(16 * fraction))
        first, last = (rankdata(levels, end).astype(int) for end in ("min", "max"))
        totals = np.cumsum([0, *np.arange(1.0, len(levels) + 1) ** -alpha])
        masses[held] = (totals[last] - totals[first - 1]) / (last - first + 1)
    return masses / masses.sum()


def assert_follows(rows, expected):
    counts = np.bincount(rows, minlength=len(expected))
    assert not counts[expected == 0].any()
    # Rare rows are pooled, for the test to be valid.
    order = np.argsort(expected)
    pools = np.unique(np.cumsum(expected[order]) * len(rows) // 10, return_inverse=True)[1]
    pooled = (
        np.bincount(np.maximum(pools - 1, 0), c[order]) for c in (counts, expected * len(rows))
    )
    assert chisquare(*pooled).pvalue > 0.001


def bits(sampler, *shape, seed=0):
    rng = np.random.default_rng(seed)
    return jnp.asarray(rng.integers(2**32, size=(*shape, sampler.words), dtype=np.uint32))


def assigned(sampler, errors):
    rows = jnp.arange(len(errors))
    return jax.jit(sampler.assign)(sampler.create(), rows, jnp.asarray(errors), rows >= 0)


@pytest.mark.parametrize("sampling", PRIORITISED)
@pytest.mark.parametrize(
    ("rows", "alpha"), [(3, 0.7), (100, 1.0), (700, 0.0), (700, 2.0), (9_000, 0.5), (500_000, 0.7)]
)
def test_frequencies_and_chances_follow_the_formula(sampling, rows, alpha):
    rng = np.random.default_rng(1)
    errors = np.exp(rng.normal(0, 2, rows)).astype(np.float32)
    errors[2::7], errors[5::50] = -1, 0
    sampler, expected = make_sampler(sampling, 1, rows, alpha), chances(sampling, errors, alpha)
    drawn, log_chances = jax.jit(sampler.draw)(assigned(sampler, errors), bits(sampler, 400_000))
    assert_follows(np.asarray(drawn), expected)
    assert np.ptp(log_chances - np.log(expected[drawn])) < 0.005


def test_that_check_sees_ranks_drawn_evenly_or_by_a_near_exponent():
    errors = np.exp(np.arange(100) / 5).astype(np.float32)
    for alpha in (0.0, 0.68):
        rows = np.random.default_rng(0).choice(100, 400_000, p=chances("ranked", errors, alpha))
        with pytest.raises(AssertionError):
            assert_follows(rows, chances("ranked", errors, 0.7))


@pytest.mark.parametrize("sampling", PRIORITISED)
def test_a_million_updates_with_repeated_rows_leave_no_drift(sampling):
    updates, size, rng = 1_000_000, 600, np.random.default_rng(2)
    sampler = make_sampler(sampling, 1, size, 0.7)
    rows = rng.integers(size, size=(updates, 4), dtype=np.int32)
    rows[::2, 3] = rows[::2, 0]
    errors = np.exp(rng.normal(0, 2, rows.shape)).astype(np.float32)
    # Sums that were once huge would show any rounding that is carried along.
    errors[: updates // 2] *= 1e9

    def update(state, step):
        return priorities.after_learning(state, sampler, *step, jnp.ones(4, bool)), None

    state = jax.lax.scan(update, priorities.create(sampler, size, False), (rows, errors))[0]
    latest = np.float32(
        [
            error
            for _, error in sorted(
                dict(zip(rows[-9_999:].flat, errors[-9_999:].flat, strict=True)).items()
            )
        ]
    )
    drawn, _ = jax.jit(sampler.draw)(state.tree, bits(sampler, 400_000))
    assert_follows(np.asarray(drawn), chances(sampling, latest, 0.7))
    np.testing.assert_allclose(state.tree, assigned(sampler, latest), 1e-5)


@pytest.mark.parametrize("sampling", [*PRIORITISED, "uniform", "without_replacement"])
def test_the_buffers_frequencies_after_wrapping_around_and_repeated_indices(sampling):
    buffer, rng = ReplayBuffer(150, sampling, alpha=0.8, beta=0.5, seed=0), np.random.default_rng(3)
    errors, highest = np.zeros(150, np.float32), 1.0
    for number in range(700):
        buffer.add(number=number)
        errors[number % 150] = highest
        indices = np.repeat(buffer.sample(min(len(buffer), 3)).indices, 2)
        new = rng.normal(0, 3, len(indices))
        buffer.update_priorities(indices, new)
        errors[indices[1::2]], highest = abs(new[1::2]), max(highest, *abs(new))

    expected = chances(sampling, errors, 0.8) if sampling in PRIORITISED else np.full(150, 1 / 150)
    batches = [buffer.sample(20) for _ in range(5_000)]
    assert_follows(np.concatenate([batch.indices for batch in batches]), expected)
    # No place in a batch favours any row either.
    assert_follows(np.array([batch.indices[0] for batch in batches]), expected)
    for batch in batches[:20]:
        assert (batch.data["number"] % 150 == batch.indices).all()
        assert batch.data["number"].min() >= 550
        weights = expected[batch.indices] ** -0.5
        np.testing.assert_allclose(batch.weights, weights / weights.max(), 1e-3)


@pytest.mark.parametrize(
    ("copies", "filled", "batch"), [(1, 7, 3), (2, 4, 7), (3, 3, 5), (1, 5, 5)]
)
def test_every_set_of_different_rows_is_equally_likely(copies, filled, batch):
    sampler = make_sampler("without_replacement", copies, 10, 0.0)
    drawn = jax.jit(jax.vmap(sampler.draw, (None, 0)))(
        jnp.int32(filled), bits(sampler, 30_000, batch)
    )
    counts = Counter(map(tuple, np.sort(drawn).tolist()))
    rows = [copy * 10 + slot for copy in range(copies) for slot in range(filled)]
    assert counts.keys() == set(itertools.combinations(rows, batch))
    assert len(counts) == 1 or chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("filled", "batch"), [(3, 5), (2_000, 2_000), (2_100, 2_000)])
def test_no_row_comes_twice_however_few_there_are(filled, batch):
    sampler = make_sampler("without_replacement", 1, 3_000, 0.0)
    drawn = np.asarray(jax.jit(sampler.draw)(jnp.int32(filled), bits(sampler, batch)))
    assert len(set(drawn[drawn >= 0])) == (drawn >= 0).sum() == min(filled, batch)
    assert drawn.max() < filled


@given(st.sampled_from([1, 32, 45, 600]), st.integers(0, 99))
def test_repeats_are_found(count, seed):
    values = np.random.default_rng(seed).integers(count, size=count).tolist()
    expected = [value in values[place + 1 :] for place, value in enumerate(values)]
    assert jax.jit(seen_again)(jnp.array(values)).tolist() == expected


@pytest.mark.parametrize("sampling", PRIORITISED)
def test_the_learner_draws_every_stored_step_and_nothing_else(sampling):
    settings = {"replay.sampling": sampling, "replay.alpha": 0.0, "replay.capacity": 120}
    driver, state = start(Countdown, SHORT | settings | {"env.step_limit": 7})
    memory, sampler = (
        driver.advance(state, 0, 200).learner.memory,
        driver.learner.experience.sampler,
    )
    tree = jnp.asarray(np.asarray(memory.priorities.tree))
    drawn, _ = jax.jit(sampler.draw)(tree, bits(sampler, 50_000))
    holds_step = np.asarray(memory.replay.steps)[:, storage.KIND] != storage.NO_STEP
    assert_follows(np.asarray(drawn), holds_step / holds_step.sum())


@pytest.mark.parametrize("sampling", PRIORITISED)
def test_prebatched_errors_count_from_the_next_step_on(sampling):
    sampler, rng = make_sampler(sampling, 1, 100, 0.7), np.random.default_rng(4)
    tree = assigned(sampler, np.ones(100, np.float32))
    direct, held = (priorities.create(sampler, 100, on)._replace(tree=tree) for on in (False, True))
    learn = jax.jit(lambda state, *step: priorities.after_learning(state, sampler, *step))
    store = jax.jit(lambda state: priorities.after_storing(state, sampler, jnp.array([[4, 5, 5]])))
    for updates in (30, 1, 0):
        before = held.tree
        for _ in range(updates):
            step = rng.integers(100, size=8), rng.random(8, np.float32) * 5, rng.random(8) < 0.9
            direct, held = learn(direct, *step), learn(held, *step)
        assert_same_arrays(held.tree, before)
        direct, held = store(direct), store(held)
        np.testing.assert_allclose(held.tree, direct.tree, 1e-6)
