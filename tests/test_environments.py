from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cartpole import CartPole
from gymnasium import spaces
from scipy.stats import chisquare
from support import SHORT, Countdown, Tabular

import multiq
from multiq import DivergenceError, UsageError
from multiq.config.schema import EnvSettings, Settings
from multiq.config.sources import resolve
from multiq.envs.making import make_environment


@pytest.fixture(scope="module")
def countdown():
    return multiq.train(Countdown, settings=SHORT, quiet=True)


def test_scores_returns_and_lengths_are_whole_episodes(countdown):
    result, metrics = multiq.evaluate(countdown, episodes=70), countdown.metrics
    np.testing.assert_array_equal(result.scores, result.lengths)
    np.testing.assert_array_equal(result.returns, 2 * result.lengths)
    np.testing.assert_array_equal(metrics["episode_score"], metrics["episode_length"])
    np.testing.assert_array_equal(metrics["episode_return"], 2 * metrics["episode_length"])
    counted = np.nansum(metrics["episodes"] * metrics["episode_length"])
    assert 4_000 - 4 * 20 < counted <= 4_000


def test_evaluation_does_not_favour_short_episodes(countdown):
    lengths = multiq.evaluate(countdown, episodes=2_000).lengths
    assert chisquare(np.bincount(lengths)[1:]).pvalue > 0.001
    assert lengths.max() == 20


def test_the_result_is_of_other_episodes_than_those_that_picked_the_agent(countdown):
    # Here the policy has no effect, so the same episodes would give the same mean.
    selection = countdown.metrics["evaluation_score"][-1]
    assert multiq.evaluate(countdown, episodes=4).mean_score != selection


def test_an_episode_depends_on_the_seed_and_not_on_how_many_are_played(countdown):
    many = multiq.evaluate(countdown, episodes=40).lengths.tolist()
    assert many[:5] == countdown.result.lengths.tolist()
    assert many != multiq.evaluate(countdown, episodes=40, seed=1).lengths.tolist()


def test_actions_are_numbered_as_the_environment_numbers_them(countdown):
    assert countdown.act(3, mask=[1, 0]) == 5
    assert countdown.act(3, mask=[0, 1]) == 6


def test_an_endless_episode_does_not_hang_evaluation():
    settings = {"steps": 16, "evaluation.step_limit": 77, "network.hidden": []}
    agent = multiq.train(Tabular([[0]], [[1]]), settings=settings, quiet=True)
    assert set(agent.result.lengths) == {77}


def test_a_nan_stops_the_run_and_names_the_step():
    with pytest.raises(DivergenceError, match=r"NaN or an infinity by step \d+"):
        multiq.train(Countdown, settings=SHORT | {"env.options.reward": 1e30}, quiet=True)


def variant(**attributes):
    return type("Variant", (Countdown,), attributes)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (variant(action_space=spaces.Box(0, 1)), "MultiDiscrete action space"),
        (variant(observation_space=spaces.Box(0, 1, (2,))), r"shape \(\), but its space has"),
        (
            variant(
                observation_space=spaces.Box(0, 1, (), int),
                reset=lambda s, k: (0, 0.5),
                step=lambda s, *a: (0, 0.5, 0, 0, 0, {}),
            ),
            "fractions",
        ),
        (variant(observation_space=spaces.Text(3)), "Text observations"),
        (variant(observation_space=spaces.Dict({"x": spaces.Discrete(2)})), "no observation"),
        (variant(step=lambda self, state, action, key: (state, 0)), "must return"),
        (variant(step=lambda self, state, action, key: 1 if action else 0), "fails under jax.jit"),
        (variant(__init__=lambda self: 1 / 0), "ZeroDivisionError"),
        (lambda: 3, "not a JAX environment"),
    ],
)
def test_a_faulty_environment_is_named_before_anything_is_written(env, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(env, out="run")
    assert not Path("run").exists()


def test_the_example_is_gymnasiums_cartpole():
    theirs, ours, rng = gymnasium.make("CartPole-v1"), CartPole(), np.random.default_rng(0)
    state, _ = theirs.reset(seed=0)
    for action in rng.integers(2, size=200).tolist():
        _, actual, *outcome, _ = ours.step(jnp.asarray(state), action, None)
        state, *expected, _ = theirs.step(action)
        np.testing.assert_allclose(actual, state, atol=1e-5)
        assert outcome == expected
        if expected[1]:
            state, _ = theirs.reset()


class TestGymnax:
    @pytest.fixture(autouse=True)
    def gymnax(self):
        return pytest.importorskip("gymnax")

    @pytest.mark.long
    @pytest.mark.optimised
    def test_the_defaults_learn_cartpole(self):
        assert multiq.train("gymnax:CartPole-v1", quiet=True).result.mean_score > 400

    @pytest.mark.long
    @pytest.mark.parametrize("name", ["Breakout-MinAtar", "FrozenLake-misc", "Catch-bsuite"])
    def test_other_kinds_of_observation_train(self, gymnax, name):
        agent = multiq.train(f"gymnax:{name}", settings=SHORT, quiet=True)
        env, params = gymnax.make(name)
        observation, _ = env.reset(jax.random.key(0), params)
        assert agent.q_values(observation).shape == (env.num_actions,)
        assert agent.metrics["loss"][-1] > 0

    def test_its_time_limit_is_an_option_and_not_an_ending(self):
        settings = EnvSettings(id="gymnax:CartPole-v1", options={"max_steps_in_episode": 1})
        environment, key = make_environment(Settings(env=settings), trust=False), jax.random.key(0)
        _, outcome = environment.step(environment.begin(key), jnp.int32(0), key)
        assert (outcome.ended, outcome.terminated) == (True, False)

    def test_one_can_be_handed_over(self, gymnax):
        env, params = gymnax.make("Acrobot-v1")
        for handed in (env, (env, params), type(env)):
            made = make_environment(resolve("object:x", {}), handed, trust=False)
            assert made.spaces.action_count == 3

    @pytest.mark.parametrize(
        ("name", "message"), [("CartPol-v1", "Did you mean"), ("Pendulum-v1", "Discrete")]
    )
    def test_refusals(self, name, message):
        with pytest.raises(UsageError, match=message):
            multiq.train(f"gymnax:{name}")
