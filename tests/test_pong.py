import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binomtest, ks_2samp, kstest, uniform
from support import ROOT

from multiq.games import pong, pong_art
from multiq.games.pong import Pong, State

pytestmark = pytest.mark.optimised

ID = "multiq/Pong-v0"
CPU_Y, VY = 2, 6
WAIT = 2


@pytest.fixture(scope="module")
def env():
    return gymnasium.make(ID, render_mode="rgb_array")


@pytest.fixture(scope="module")
def traces():
    return dict(np.load(ROOT / "tests/data/pong.npz"))


def states_of(traces):
    numbers = jnp.asarray(traces["observation"], "float32")
    previous, points = jnp.float32(traces["ball_previous"]), jnp.int32(traces["points"])
    return State(*numbers.T[:3], numbers[:, 3:5], numbers[:, 5:], previous, points)


def test_every_row_of_the_traces_is_reproduced(traces):
    ratios = np.unique(traces["cpu_speed_ratio"])
    assert len(ratios) > 1
    excused = 0
    for ratio in ratios:
        rows = {name: values[traces["cpu_speed_ratio"] == ratio] for name, values in traces.items()}
        keys = jax.random.split(jax.random.key(0), len(rows["action"]))
        step = jax.jit(jax.vmap(Pong(ratio).step))
        after, seen, reward, terminated, _, info = step(states_of(rows), rows["action"], keys)
        np.testing.assert_array_equal(reward, rows["reward"])
        np.testing.assert_array_equal(terminated, rows["terminated"])
        np.testing.assert_array_equal(after.points, rows["next_points"])
        np.testing.assert_array_equal(info["score"], rows["next_points"] @ [1, -1])
        np.testing.assert_array_equal(info["won"], rows["reward"] == 6)
        np.testing.assert_allclose(after.ball_previous, rows["next_ball_previous"], 0, 1e-4)

        before, expected = rows["observation"], rows["next_observation"]
        tolerance = np.full(expected.shape, 1e-4)
        tolerance[before[:, 5] != expected[:, 5], VY] = 1.1e-3
        # A serve's slope is random, and float32 can't tell which side of 24 these paddles are on.
        tolerance[rows["reward"] != 0, VY] = np.inf
        unsure = (before[:, CPU_Y] > 24) & (np.float32(before[:, CPU_Y]) == 24)
        tolerance[unsure, CPU_Y] = np.inf
        excused += (abs(seen - expected)[unsure, CPU_Y] > 1e-4).sum()
        np.testing.assert_array_less(abs(seen - expected), tolerance)
    assert excused <= 160


def test_the_traces_hold_through_gymnasium(env, traces):
    states = jax.device_get(states_of(traces))
    rows = np.flatnonzero((traces["reward"] != 0) & (traces["cpu_speed_ratio"] == 0.6))
    assert traces["terminated"][rows].any()
    for row in rows:
        state = {name: values[row] for name, values in states._asdict().items()}
        assert env.reset(options={"state": state})[1] == {"score": traces["points"][row] @ [1, -1]}
        observation, reward, terminated, _, _ = env.step(traces["action"][row])
        np.testing.assert_allclose(observation[:VY], traces["next_observation"][row, :VY], 0, 1e-4)
        assert (reward, terminated) == (traces["reward"][row], traces["terminated"][row])


def test_serves_and_hits_have_the_stated_distributions():
    game, keys = Pong(), jax.random.split(jax.random.key(1), 20_000)
    first, observations = jax.vmap(game.reset)(keys)
    np.testing.assert_array_equal(np.unique(observations[:, :5], axis=0), [[24, 0, 24, 32, 24]])
    vx, vy = np.array(first.ball_velocity.T)
    assert set(vx) == {-36, 36}
    assert binomtest(int((vx > 0).sum()), len(vx)).pvalue > 0.001
    assert ks_2samp(vy[vx > 0], vy[vx < 0]).pvalue > 0.001

    def vy_after_flying_left_from(x):
        ball, velocity = (jnp.tile(jnp.float32(v), (len(keys), 1)) for v in ([x, 24], [-36, 0]))
        states = first._replace(ball=ball, ball_previous=ball, ball_velocity=velocity)
        return jax.vmap(game.step, (0, None, 0))(states, WAIT, jnp.roll(keys, 1))[1][:, VY]

    draws = (vy, 18), (vy_after_flying_left_from(1), 18), (vy_after_flying_left_from(5), 0.0005)
    for values, most in draws:
        assert kstest(values, uniform(-most, 2 * most).cdf).pvalue > 0.001


@pytest.mark.parametrize(("y", "vx"), [(27.5, 34.2), (20.5, 34.2), (27.6, -36), (20.4, -36)])
def test_the_paddles_very_ends_hit(env, y, vx):
    # Which also needs the ball's previous place to follow the one that is set.
    env.reset(options={"state": {"ball": [5, y], "ball_velocity": [-36, 0]}})
    assert env.step(WAIT)[0][5] == pytest.approx(vx)


def test_play_stays_within_the_observation_space():
    game = Pong(cpu_speed_ratio=2)

    def step(state, key):
        # Chasing the ball puts spin on it.
        chase = jnp.int32(state.ball[1] + state.ball_velocity[1] / 10 > state.player_y)
        return game.step(state, chase, key)[:2]

    def play(key):
        return jax.lax.scan(step, game.reset(key)[0], jax.random.split(key, 5_000))[1]

    seen = np.array(jax.vmap(play)(jax.random.split(jax.random.key(2), 64))).reshape(-1, 7)
    assert abs(seen[:, VY]).max() > 40
    assert seen.min(axis=0) in game.observation_space
    assert seen.max(axis=0) in game.observation_space


def test_pixels_show_each_box_by_the_share_that_it_covers():
    env = gymnasium.make(ID, observation="pixels")
    state = {"player_y": 10.5, "cpu_y": 40.5, "ball": [20.25, 30]}
    expected = np.zeros((48, 64, 3))
    expected[7:14, 3:5] = np.multiply(pong.PLAYER_COLOUR, 0.5)
    expected[37:44, 59:61] = np.multiply(pong.CPU_COLOUR, 0.5)
    expected[29:31, 19:22] = np.multiply.outer([0.75, 1, 0.25], pong.BALL_COLOUR)
    np.testing.assert_allclose(env.reset(options={"state": state})[0], expected, 0, 0.5)


def test_the_picture_shows_the_paddles_the_ball_and_the_points(env):
    state = {"player_y": 10.5, "cpu_y": 40.5, "ball": [20, 30], "points": [0, 0]}
    env.reset(options={"state": state})
    picture = env.render()
    assert picture.shape == (384, 512, 3)
    for column, colour, rows in [
        (32, pong.PLAYER_COLOUR, range(56, 112)),
        (480, pong.CPU_COLOUR, range(296, 352)),
        (160, pong.BALL_COLOUR, range(232, 248)),
    ]:
        assert np.flatnonzero((picture[:, column] == colour).all(axis=1)).tolist() == list(rows)
    env.reset(options={"state": state | {"points": [3, 7]}})
    line = env.render()[2 * pong_art.PIP]
    for colour, points in (pong.PLAYER_COLOUR, 3), (pong.CPU_COLOUR, 7):
        assert np.diff((line == colour).all(axis=1)).sum() == 2 * points
