"""The running scale: its statistics, and that it makes the units of an environment not matter."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from gyms import Drift
from support import TINY

import multiq
from multiq.config.schema import NetworkSettings
from multiq.envs.describing import describe_spaces
from multiq.networks.features import features, rescaled
from multiq.networks.scaling import LARGEST_OUTPUT, first_scaling


def test_statistics_equal_those_of_all_observations_at_once():
    parts = [spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2), spaces.Box(0, 9, (32, 32))]
    described, network = describe_spaces(spaces.Tuple(parts), spaces.Discrete(2)), NetworkSettings()
    rng = np.random.default_rng(0)
    numbers = rng.normal([1e3, 0, 0.7], [2, 1e-6, 0], (50, 4, 3)).astype(np.float32)
    pictures = (rng.uniform(0, 9, (32, 32)) + rng.normal(0, np.arange(32), (50, 4, 32, 32))).astype(
        "f"
    )
    rounds = numbers, rng.integers(2, size=(50, 4)), pictures
    sums = rng.normal(size=(50, 4)).astype(np.float32)
    sums[20, 1] = -50

    scaling = first_scaling("running", described)
    follow = jax.jit(lambda *arguments: rescaled(network, described, *arguments))
    for *observations, discounted in zip(*rounds, sums, strict=True):
        scaling = follow(scaling, tuple(observations), discounted)
    seen = jax.jit(lambda history: features(network, described, scaling, history))(rounds)

    varying, pixels = numbers[..., :2].astype(float), pictures - pictures.mean(axis=(0, 1))
    expected = (varying - varying.mean(axis=(0, 1))) / varying.std(axis=(0, 1))
    np.testing.assert_allclose(seen.numbers[..., :2], expected, atol=3e-3)
    np.testing.assert_allclose(seen.numbers[..., 2], 0, atol=0.1)
    np.testing.assert_array_equal(seen.numbers[..., 3:], np.eye(2)[rounds[1]])
    np.testing.assert_allclose(seen.pictures[0][..., 0], pixels / pixels.std(), atol=1e-3)
    assert float(seen.unit) == pytest.approx(50 / LARGEST_OUTPUT)


@pytest.mark.long
def test_other_units_give_the_same_agent_in_those_units():
    def values(size, pay):
        settings = {"env.options": {"size": size, "pay": pay}, "env.lag": 10}
        settings |= {"replay.sampling": "ranked", "network.previous_step": True}
        multiq.train(Drift, settings=TINY | settings, out="run", overwrite=True, quiet=True)
        agent = multiq.load("run", "last")
        return [agent.q_values([size * x, size * 103], mask=[1, 1, 1]) / pay for x in (-1, 0, 2)]

    # Powers of two, which change no rounding.
    plain = values(1, 1)
    np.testing.assert_allclose(values(2.0**30, 2.0**-30), plain, 1e-5)
    np.testing.assert_allclose(values(2.0**-30, 2.0**30), plain, 1e-5)
    assert np.ptp(plain) > 1
