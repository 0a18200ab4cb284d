"""What every built-in game offers through Gymnasium."""

import copy
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from multiq import UsageError
from multiq.games.registration import GAMES

pytestmark = pytest.mark.optimised

PIXELS = {"observation": "pixels"}
VERSIONS = [*((name, {}) for name in GAMES), *((name, PIXELS) for name in list(GAMES)[:2])]


@pytest.fixture(scope="module", params=VERSIONS, ids=str)
def env(request):
    name, options = request.param
    return gymnasium.make(name, render_mode="rgb_array", **options)


def test_it_passes_check_env(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)


def test_a_state_can_be_read_and_set(env):
    env.reset(seed=3)
    for action in (1, 1, 0, 0, 1):
        observation, *_ = env.step(action)
    state = env.unwrapped.get_state()
    np.testing.assert_array_equal(env.reset(options={"state": state})[0], observation)
    assert env.unwrapped.get_state() == state


def test_a_deep_copy_plays_on_alike_and_apart(env):
    env.reset(seed=1)
    plays = [[game.step(step % 2) for step in range(60)] for game in (copy.deepcopy(env), env)]
    np.testing.assert_equal(*plays)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("FlappyBird", {"observation": "picture"}, "'numbers' or 'pixels'"),
        ("Pong", {"cpu_speed_ratio": -1}, "a number from 0 to 10"),
        ("Pong", {"cpu_speed_ratio": "fast"}, "a number from 0 to 10"),
        ("RaycastMaze", {"size": 3}, "a whole number from 4 to 100"),
        ("RaycastMaze", {"size": 7.5}, "a whole number from 4 to 100"),
        ("RaycastMaze", {"exit_distance": 0}, "a whole number from 1"),
    ],
)
def test_a_bad_option_is_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        gymnasium.make(f"multiq/{name}-v0", **options)
