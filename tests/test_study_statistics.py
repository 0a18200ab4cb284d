"""The statistics, against values worked by hand, SciPy, and simulated scores."""

import math

import numpy as np
import pytest
from scipy import stats

from multiq.studies.significance import holm, judge, least_seeds, permutation_tails
from multiq.studies.statistics import bootstrap_interval, interquartile_mean, probability_of_beating


def arrays(*rows):
    return [np.array(row, float) for row in rows]


def against_base(scores):
    return judge(scores, {name: "base" for name in scores if name != "base"})


def test_the_interquartile_mean():
    assert interquartile_mean(np.array([100.0, 3, 1, 4, -50, 2, 5, 6])) == 3.5
    for count in range(1, 14):
        scores = np.random.default_rng(count).normal(size=count)
        assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_the_probability_of_beating_halves_ties_and_weighs_environments_alike():
    assert probability_of_beating(arrays([1, 3]), arrays([1, 2])) == (0.5 + 0 + 1 + 1) / 4
    assert probability_of_beating(arrays([1], [0, 0, 0]), arrays([0], [1, 1, 1])) == 0.5


def test_the_bootstrap_resamples_within_environments_as_scipy_does():
    assert bootstrap_interval(arrays([0, 0, 0, 0], [8, 8, 8, 8])) == (4, 4)
    rng = np.random.default_rng(0)
    strata = [rng.normal(0, 1, 200), rng.normal(1, 3, 200)]
    expected = stats.bootstrap(
        strata,
        lambda *each, axis: stats.trim_mean(np.concatenate(each, axis), 0.25, axis=axis),
        method="percentile",
        rng=rng,
    )
    assert bootstrap_interval(strata) == pytest.approx(expected.confidence_interval, abs=0.02)


@pytest.mark.parametrize(("environments", "seeds"), [(1, 5), (1, 10), (3, 4)])
def test_the_interval_holds_the_truth_about_as_often_as_it_says(environments, seeds):
    draws = np.random.default_rng(1).normal(size=(600, environments, seeds))
    held = [low < 0 < high for low, high in (bootstrap_interval(list(each)) for each in draws)]
    assert 0.91 < np.mean(held) < 0.985


@pytest.mark.parametrize("sizes", [(3, 3), (4, 6), (7, 7)])
def test_exact_tails_equal_scipys_with_ties(sizes):
    rng = np.random.default_rng(sum(sizes))
    ours, theirs = (1e6 + rng.integers(4, size=size) / 8 for size in sizes)
    expected = [
        stats.permutation_test(
            (ours - 1e6, theirs - 1e6), lambda a, b: a.mean() - b.mean(), alternative=side
        ).pvalue
        for side in ("less", "greater")
    ]
    assert permutation_tails([ours], [theirs], 4_000) == pytest.approx(expected)


def test_labels_are_exchanged_within_an_environment():
    # Of 2 × 2 labellings, only the real one wins both. The environments' levels don't matter.
    assert permutation_tails(arrays([1], [101]), arrays([0], [100]), 100) == (1, 1 / 4)


def test_drawn_labellings_agree_with_all_of_them_and_never_give_zero():
    rng = np.random.default_rng(2)
    ours, theirs = list(rng.normal(0.5, 1, (2, 5))), list(rng.normal(0, 1, (2, 5)))
    exact = permutation_tails(ours, theirs, 252**2)
    assert permutation_tails(ours, theirs, 20_000) == pytest.approx(exact, abs=0.01)
    assert permutation_tails([np.arange(50.0) + 99], [np.arange(50.0)], 999)[1] == 1 / 1_000


def test_holms_correction():
    p_values = np.array([0.04, 0.01, 0.03, 0.6])
    assert holm(p_values, 4) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm(p_values, 5) == pytest.approx([0.12, 0.05, 0.12, 1])


def test_with_too_few_seeds_it_says_how_many_could_decide():
    # C(6, 3) = 20, C(8, 4) = 70, C(12, 6) = 924 and C(14, 7) = 3,432.
    assert (least_seeds(1, 0.05), least_seeds(1, 0.05 / 30), least_seeds(2, 0.05)) == (4, 7, 3)
    three = against_base({"base": arrays([0, 1, 2]), "a": arrays([90, 91, 92])})["a"]
    assert three == ("too few seeds", pytest.approx(2 / 20), 4)
    four = against_base({"base": arrays([0, 1, 2, 3]), "a": arrays([-9, -8, -7, -6])})["a"]
    assert four[:2] == ("worse", pytest.approx(2 / 70))


def test_the_seeds_needed_are_those_of_the_tables_of_power():
    # Cohen's table: for 80% power at 0.05, 17 in each group find 1 deviation, and 64 find half.
    spread = stats.zscore(np.arange(5.0), ddof=1)
    for gap, seeds in ((1, 17), (0.5, 64), (0.01, math.inf), (0, math.inf)):
        verdict = against_base({"base": [spread], "a": [spread + gap]})["a"]
        assert (verdict.kind, verdict.seeds_needed) == ("undecided", seeds)


def test_a_claim_must_hold_whatever_a_failed_run_had_scored():
    def kind(seeds, failed):
        ours = np.where(np.arange(seeds) < failed, np.nan, 10.0)
        return against_base({"base": [np.zeros(seeds)], "a": [ours]})["a"].kind

    assert [kind(5, 0), kind(5, 2), kind(10, 2), kind(10, 10)] == 2 * ["better", "undecided"]


def simulated(rng, variants, seeds, gap=0.0, draw="normal"):
    scores = {f"v{n}": [getattr(rng, draw)(size=seeds)] for n in range(variants)}
    scores["v0"][0] += gap
    return against_base(scores | {"base": [getattr(rng, draw)(size=seeds)]})


@pytest.mark.long
@pytest.mark.parametrize(
    ("variants", "seeds", "draw"),
    [(30, 5, "normal"), (30, 10, "normal"), (2, 5, "lognormal")],
)
def test_with_no_real_difference_it_seldom_claims_one(variants, seeds, draw):
    rng = np.random.default_rng(3)
    trials = [simulated(rng, variants, seeds, draw=draw).values() for _ in range(2_000)]
    claimed = np.mean([any(v.kind in ("better", "worse") for v in trial) for trial in trials])
    print(f"claims: {claimed:.2%}")
    assert claimed <= 0.065
    assert (claimed > 0.01) == (next(iter(trials[0])).kind != "too few seeds")


@pytest.mark.long
def test_ten_seeds_find_two_and_a_half_deviations_among_thirty_variants():
    rng = np.random.default_rng(4)
    found = np.mean([simulated(rng, 30, 10, 2.5)["v0"].kind == "better" for _ in range(1_000)])
    print(f"found: {found:.2%}")
    assert found >= 0.8
