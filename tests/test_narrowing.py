"""Fewer colours, pixels and actions than the environment offers."""

import gymnasium
import jax
import numpy as np
import pytest
from gyms import Spot, Table
from support import CONVERGING, TINY, Tabular, stored_replay

import multiq
from multiq import UsageError
from multiq.config.sources import resolve
from multiq.config.validation import dotted
from multiq.envs.describing import describe_spaces
from multiq.envs.narrowing import narrowed

MAZE = "multiq/RaycastMaze-v0"
COLOURS = {"rgb": np.eye(3), "red_green": np.eye(3)[:, :2], "grey": [[0.299], [0.587], [0.114]]}


def plainly(frames, pixels, shrink):
    """From (frames, height, width, 3)."""
    count, height, _, _ = frames.shape
    blocks = frames.reshape(count, height // shrink[0], shrink[0], -1, shrink[1], 3)
    seen = blocks.mean(axis=(2, 4)) @ COLOURS[pixels]
    return np.concatenate(seen, axis=2)


@pytest.mark.parametrize("pixels", COLOURS)
@pytest.mark.parametrize("shrink", [(1, 2), (4, 3)])
@pytest.mark.parametrize(
    ("count", "axes"), [(1, (0, 1, 2, 3)), (1, (0, 3, 1, 2)), (2, (0, 1, 2, 3))]
)
def test_a_view_equals_a_plain_mean_of_blocks(pixels, shrink, count, axes):
    frames = np.random.default_rng(0).integers(256, size=(count, 32, 36, 3), dtype=np.uint8)
    given = frames.transpose(axes).squeeze()
    space = gymnasium.spaces.Box(0, 255, given.shape, np.uint8)
    settings = resolve("object:test", {"env.pixels": pixels, "env.shrink": shrink})
    view = narrowed(describe_spaces(space, Spot.action_space), settings).parts[0].view
    # Rounding, and for grey the weights' own, which are in 256ths.
    tolerance = 1 if pixels == "grey" else 0.501
    np.testing.assert_allclose(view(given), plainly(frames, pixels, shrink), 0, tolerance)
    np.testing.assert_array_equal(view(given), jax.jit(lambda x: view(x))(given), strict=True)


@pytest.mark.parametrize("env", [MAZE, lambda: gymnasium.make(MAZE)], ids=["compiled", "hosted"])
def test_replay_holds_the_view_and_the_agent_takes_the_whole_picture(env):
    settings = {"env.pixels": "red_green", "env.shrink": [4, 2], "env.actions": [1, 2]}
    settings |= {"network": {"encoder": "strips", "history": 2, "recurrence": "relu"}}
    settings |= {"steps": 40, "env.step_limit": 5}
    multiq.train(env, settings=dotted(TINY) | settings, out="run", quiet=True)
    assert stored_replay("run").observations[0].shape == (100, 12, 24, 2)

    agent, (frame, _) = multiq.load("run"), gymnasium.make(MAZE).reset(seed=0)
    values = agent.q_values(frame)
    assert np.isfinite(values).tolist() == [False, True, True, False, False]
    assert agent.act(frame) == values.argmax()
    agent.reset()
    np.testing.assert_array_equal(agent.q_values(frame * np.uint8([1, 1, 0])), values)
    assert (agent.q_values(frame * np.uint8([1, 0, 1])) != values).any()


@pytest.mark.parametrize("kind", [Tabular, Table])
def test_only_the_listed_actions_are_played_and_valued(kind):
    settings = CONVERGING | {"steps": 4_000, "env.actions": [3, 1]}
    agent = multiq.train(lambda: kind([[-1] * 4], [[9, 2, 9, 1]]), settings=settings, quiet=True)
    np.testing.assert_allclose(agent.q_values(0), [-np.inf, 2, -np.inf, 1], atol=0.02)
    assert (agent.act(0), agent.act(0, mask=[1, 0, 1, 1]), agent.result.mean_score) == (1, 3, 2)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("flappy", {"env.pixels": "grey"}, "act on pictures"),
        (MAZE, {"env.shrink": [5, 2]}, "doesn't divide"),
        (MAZE, {"env.actions": [0, 5]}, "actions are 0 to 4"),
        ("gyms:Spot", {"env.pixels": "grey", "env.options.layout": "HW"}, "needs red, green"),
        ("gyms:Dials", {"env.actions": [0]}, "MultiDiscrete"),
    ],
)
def test_what_cant_be_narrowed_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(env, settings=settings)
