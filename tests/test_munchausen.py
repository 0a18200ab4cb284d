"""Soft and Munchausen targets, by hand and at their fixed points."""

import numpy as np
import pytest
from by_hand import ByHand, window
from scipy.special import log_softmax
from support import Tabular, learned

TARGET = [[np.log(1), np.log(3), np.log(4)]]


@pytest.mark.parametrize(("mask", "total"), [([1, 1, 1], 8), ([1, 0, 1], 5)])
def test_the_soft_value(mask, total):
    hand = ByHand([[0, 0, 0]], 2 * np.array(TARGET), rule="soft", temperature=2)
    assert hand.targets(window([1, 0], 1, mask=mask)).item() == pytest.approx(1 + np.log(total))


@pytest.mark.parametrize(
    ("target", "first_mask", "log_policy"),
    [
        (TARGET, [1, 1, 1], np.log(3 / 8)),
        (TARGET, [1, 1, 0], np.log(3 / 4)),
        ([[5, 0, 0]], [1, 1, 1], -1),
    ],
)
def test_the_reward_gains_the_clipped_log_policy_even_at_an_ending(target, first_mask, log_policy):
    hand = ByHand([[0, 9, 0]], target, rule="soft", temperature=1, munchausen=0.9)
    batch = window([2, 0], 1, terminated=True, first_mask=first_mask)
    assert hand.targets(batch).item() == pytest.approx(2 + 0.9 * log_policy)


def test_the_target_equals_the_papers_sum_over_actions():
    target, temperature = np.array([0.31, 0.25, 0.28]), 0.03
    log_policy = log_softmax(target / temperature)
    following = np.exp(log_policy) @ (target - temperature * log_policy)
    hand = ByHand([[0, 0, 0]], [target], rule="soft", munchausen=0.9)
    wanted = 1 + 0.9 * temperature * log_policy[1] + 0.5 * following
    assert hand.targets(window([1, 0], 1)).item() == pytest.approx(wanted, 1e-6)


@pytest.mark.long
@pytest.mark.parametrize("head", ["scalar", "c51", "qr"])
@pytest.mark.optimised
def test_it_widens_the_gap_between_actions_by_one_over_one_less_alpha(head):
    settings = {"learning.rule": "soft", "learning.munchausen": 0.5, "learning.temperature": 0.001}
    settings |= {"network.head": head, "env.scaling": "none"}
    values = learned(Tabular([[-1, -1]], [[0.3, 0.1]]), settings)
    np.testing.assert_allclose(values, [[0.3, 0.3 - 0.2 / 0.5]], atol=0.01)


@pytest.mark.long
def test_it_learns_the_same_in_any_unit_of_reward():
    settings = {"learning.rule": "soft", "learning.munchausen": 0.5, "learning.temperature": 0.001}
    values = learned(Tabular([[-1, -1]], [[1e-3, 0]]), settings)
    # The log-policy is clipped at one of the network's units, a tenth of the largest return.
    np.testing.assert_allclose(values, [[1e-3, -0.5e-4]], atol=1e-5)
