import subprocess
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare
from support import ROOT

from multiq import UsageError
from multiq.config.sources import resolve
from multiq.envs.making import make_environment
from multiq.games import flappy_art
from multiq.games.flappy import BIRD_COLOUR, OBSTACLE_COLOUR, FlappyBird, State

pytestmark = pytest.mark.optimised

ID = "multiq/FlappyBird-v0"
FIELDS = ("y", "velocity", "flap_pending", "just_flapped", "pipe_x", "gap_top")
FLAP, WAIT = 0, 1


@pytest.fixture(scope="module")
def env():
    return gymnasium.make(ID, render_mode="rgb_array")


@pytest.fixture(scope="module")
def traces():
    return dict(np.load(ROOT / "tests/data/flappy.npz"))


def test_every_row_of_the_traces_is_reproduced(traces):
    rows = len(traces["y"])
    states = State(*(jnp.asarray(traces[name]) for name in FIELDS), jnp.zeros(rows, jnp.int32))
    game, keys = FlappyBird(), jax.random.split(jax.random.key(0), rows)
    after, _, reward, terminated, _, _ = jax.vmap(game.step)(states, traces["action"], keys)

    # A recycled pipe's gap is random, so it is taken from the trace before observing.
    recycled = traces["pipe_x"] < -52
    assert recycled.any()
    after = after._replace(gap_top=jnp.where(recycled, traces["next_gap_top"], after.gap_top))
    for name in FIELDS:
        np.testing.assert_allclose(getattr(after, name), traces[f"next_{name}"], 0, 1e-4)
    np.testing.assert_array_equal(reward, traces["reward"])
    np.testing.assert_array_equal(terminated, traces["terminated"])
    np.testing.assert_allclose(jax.vmap(game.observe)(states), traces["observation"], 0, 1e-4)
    np.testing.assert_allclose(jax.vmap(game.observe)(after), traces["next_observation"], 0, 1e-4)


def test_the_traces_hold_through_gymnasium(env, traces):
    for row in np.flatnonzero((traces["reward"] != 0) & (traces["pipe_x"].min(axis=1) >= -52)):
        env.reset(options={"state": {name: traces[name][row] for name in FIELDS}})
        observation, reward, terminated, _, _ = env.step(traces["action"][row])
        np.testing.assert_allclose(observation, traces["next_observation"][row], 0, 1e-4)
        assert (reward, terminated) == (traces["reward"][row], traces["terminated"][row])
        assert observation in env.observation_space


@pytest.mark.parametrize(
    ("y", "pipe_x", "reward", "score"),
    [
        (380, 300, 0, 0),
        (381, 300, -5, 0),
        (0, 300, -5, 0),
        (176, 60, 0, 0),
        (177, 60, -5, 0),
        (100, 60, -5, 0),
        (150, 80, 1, 1),
        (177, 80, -4, 1),
    ],
)
def test_edges_of_the_ground_the_sky_and_the_gap(env, y, pipe_x, reward, score):
    state = {"y": y, "pipe_x": [pipe_x, 450, 600], "gap_top": [100, 100, 100]}
    env.reset(options={"state": state})
    assert env.step(WAIT)[1:] == (reward, reward < 0, False, {"score": score})


def test_a_reset_forgets_the_velocity(env):
    env.reset(seed=0)
    env.step(FLAP)
    env.reset()
    state = env.unwrapped.get_state()
    del state["gap_top"]
    assert state == {
        "y": 256,
        "velocity": 0,
        "flap_pending": True,
        "just_flapped": False,
        "pipe_x": [340, 484, 628],
    }


def test_gaps_are_even_and_independent():
    game, keys = FlappyBird(), jax.random.split(jax.random.key(1), 50_000)
    states, _ = jax.vmap(game.reset)(keys)
    due = states._replace(pipe_x=states.pipe_x.at[:, 0].set(-53))
    recycled = jax.vmap(game.step)(due, jnp.ones(len(keys), int), jnp.roll(keys, 1))[0].gap_top
    for gaps in (*np.array(states.gap_top.T), np.array(recycled[:, 0])):
        assert (gaps.min(), gaps.max()) == (25, 192)
        assert chisquare(np.bincount(gaps - 25)).pvalue > 0.001
    pairs, _, _ = np.histogram2d(states.gap_top[:, 0], states.gap_top[:, 1], bins=8)
    assert chi2_contingency(pairs).pvalue > 0.001


def test_the_step_limit_caps_the_score_at_264():
    game, key = FlappyBird(), jax.random.key(0)
    limit = make_environment(resolve(ID, {}), trust=False).step_limit
    assert limit == gymnasium.spec(ID).max_episode_steps == 10_000
    # The rules go on counting pipes after a death.
    play = jax.lax.fori_loop(0, limit, lambda _, s: game.step(s, 1, key)[0], game.reset(key)[0])
    assert play.score == 264


def test_pixels_show_the_bird_the_pipes_and_the_ground():
    state = {"y": 240, "pipe_x": [186, 400, 544], "gap_top": [80, 50, 50]}
    pixels, _ = gymnasium.make(ID, observation="pixels").reset(options={"state": state})
    bird, obstacles = np.zeros((2, 64, 36))
    bird[30:33, 7:12] = [7 / 8, 1, 1, 1, 3 / 8]
    obstacles[:, 20:27] = [1] * 6 + [0.5]
    obstacles[10:22] = 0
    obstacles[22] /= 2
    obstacles[50], obstacles[51:] = 0.56 * obstacles[50] + 0.44, 1
    expected = bird[..., None] * BIRD_COLOUR + obstacles[..., None] * OBSTACLE_COLOUR
    np.testing.assert_allclose(pixels, expected, 0, 0.51)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"velocty": 1}, "Did you mean 'velocity'"),
        ({"pipe_x": 3}, "shape"),
        ({"gap_top": [1.5, 2, 3]}, "int32"),
        ({"y": "high"}, "y can't be"),
    ],
)
def test_a_bad_state_is_refused(env, state, message):
    with pytest.raises(UsageError, match=message):
        env.reset(options={"state": state})


def test_the_picture_shows_the_bird_and_the_pipes_where_they_are(env):
    env.reset(options={"state": {"y": 300, "pipe_x": [200, 344, 488], "gap_top": [50, 50, 50]}})
    picture = env.render()
    assert picture.shape == (512, 288, 3)
    np.testing.assert_allclose(picture[305, 77], flappy_art.FEATHERS, atol=2)
    pipe_colours = (flappy_art.STONE, flappy_art.STONE_DARK)
    open_rows = [y for y in range(400) if tuple(picture[y, 200]) not in pipe_colours]
    assert open_rows == list(range(50, 150))


@pytest.mark.parametrize("imports", ["multiq, gymnasium", "gymnasium, multiq"])
def test_it_is_registered_in_either_order_of_import(imports):
    code = f"import {imports}; print(gymnasium.spec({ID!r}).name)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "FlappyBird\n"
