"""A Q-map's pixel is the agent's own value for that state, as a user would get it."""

import math
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from picturing import untrained, with_policy
from PIL import Image
from support import SHORT

import multiq
from multiq.agent.randomness import Stream, word_pairs

FLAP, GLIDE, WAIT, LEFT, RIGHT = 0, 1, 2, 1, 2


def values_after(agent, state, actions=()):
    """The game is set through Gymnasium, and the agent watches these actions being played."""
    env = gymnasium.make(agent.settings.env.id, **agent.settings.env.options)
    observation, reward = env.reset(seed=0, options={"state": state})[0], None
    agent.reset()
    for action in actions:
        agent.act(observation, reward=reward)
        agent._action = agent.spaces.kept_actions.tolist().index(action)
        observation, reward, over, *_ = env.step(action)
        if over:
            return np.full(env.action_space.n, np.nan)
    return agent.q_values(observation, reward=reward)


def bird(column, row, pipes, gaps, velocity=0, back=0):
    """Its centre is 17 right of and 12 below its corner, which is always at x = 57."""
    pipe_x = [x - (column + 0.5) + 57 + 17 + 4 * back for x in pipes]
    state = {"y": row + 0.5 - 12, "velocity": velocity, "pipe_x": pipe_x, "gap_top": gaps}
    return state | {"flap_pending": False}


@pytest.mark.parametrize("observation", ["numbers", pytest.param("pixels", marks=pytest.mark.long)])
@pytest.mark.optimised
def test_flappy_bird_at_every_pixel(observation):
    agent = untrained(
        "flappy", {"env.options.observation": observation, "network.patch_widths": [2, 2]}
    )
    picture = multiq.qmap(agent, state={"velocity": 3, "gap_top": [40, 90, 160]})
    assert picture.values.shape == (1, 512, 288)
    for column, row, pipes, gaps in (
        (10, 0, [-48, 96, 240], [160, 40, 90]),
        (96, 200, [96, 240, 384], [40, 90, 160]),
        (287, 403, [240, 384, 528], [90, 160, 40]),
    ):
        expected = values_after(agent, bird(column, row, pipes, gaps, 3)).max()
        assert picture.values[0, row, column] == pytest.approx(expected, abs=1e-6)
    assert np.isnan(picture.values[0, 404:]).all()
    assert not np.isnan(picture.values[0, :404]).any()


def test_a_history_is_one_that_the_game_could_have_given():
    remembering = {"network": {"history": 3, "recurrence": "gru", "previous_step": True}}
    agent = untrained("flappy", remembering)
    values = multiq.qmap(agent, state={"velocity": -7}).values[0]
    # Three steps earlier it was falling, 8 + 8 + 7 lower, and flapped.
    start = bird(170, 150 + 23, [96, 240, 384], [150, 80, 130], velocity=10, back=3)
    expected = values_after(agent, start, [FLAP, GLIDE, GLIDE]).max()
    assert values[150, 170] == pytest.approx(expected, abs=1e-6)
    # No bird has come through the pipe itself.
    assert np.isnan(values[50, 96])


@pytest.mark.parametrize("history", [1, 3])
def test_pongs_ball_at_every_point(history):
    agent, back = untrained("pong", {"network.history": history}), history - 1
    picture = multiq.qmap(agent, state={"ball_velocity": [-30, 15], "player_y": 9})
    x, y = picture.x[100], picture.y[60]
    assert (x, y, picture.values.shape) == (25.125, 15.125, (1, 192, 256))
    start = {"ball": [x + back, y - back / 2], "ball_velocity": [-30, 15], "player_y": 9}
    expected = values_after(agent, start, [WAIT] * back).max()
    assert picture.values[0, 60, 100] == pytest.approx(expected, abs=1e-6)
    # Beside the wall it has just bounced, and behind the paddle it would have been returned.
    assert not np.isnan(picture.values[0, 6:10, 100]).any()
    assert np.isnan(picture.values[0, 36, 14]) == (history > 1)


@pytest.mark.parametrize("history", [1, 2])
def test_the_maze_is_the_mean_over_the_actions_and_a_turn(history):
    agent = untrained(
        "maze", {"env.options.size": 4, "network.history": history, "network.recurrence": "none"}
    )
    grid = np.ones((5, 5), int)
    grid[1:4, 1], grid[3, 2], grid[3, 3] = 0, 0, 2
    values = multiq.qmap(agent, state={"grid": grid}).values[0]
    np.testing.assert_array_equal(np.isnan(values), grid.T != 0)
    for x, y in ((2, 1), (3, 2)):
        turn, to_exit = [], math.atan2(3 - y, 3 - x)
        for angle in np.arange(0.5, 16) * math.pi / 8:
            action = RIGHT if math.sin(to_exit - angle) >= 0 else LEFT
            angle -= (history - 1) * 13 / 30 * (1 if action == RIGHT else -1)
            view = {"position": [x + 0.5, y + 0.5], "direction": [math.cos(angle), math.sin(angle)]}
            turn.append(values_after(agent, view | {"grid": grid}, [action] * (history - 1))[:3])
        assert values[y, x] == pytest.approx(np.nanmean(turn), abs=1e-4)


def test_the_best_action_and_the_members_disagreement():
    agent = untrained("pong", {"learning.members": 3})
    actions, spread = (multiq.qmap(agent, show=show) for show in ("action", "disagreement"))
    alone = [
        with_policy(
            agent,
            agent.policy._replace(
                network=jax.tree.map(lambda a, m=m: a[[m] * 3], agent.policy.network)
            ),
        )
        for m in range(3)
    ]
    for row, column in ((5, 7), (100, 200), (190, 30)):
        state = {"ball": [actions.x[column], actions.y[row]], "ball_velocity": [-36, 12]}
        best = values_after(agent, state).argmax()
        assert actions.values[0, row, column] == best
        expected = np.std([values_after(member, state)[best] for member in alone], ddof=1)
        assert spread.values[0, row, column] == pytest.approx(expected, abs=1e-6)
    assert [label.get_text() for label in actions.figure.axes[-1].get_yticklabels()] == [
        "up",
        "down",
        "wait",
    ]


def test_two_numbers_of_any_observation_with_the_rest_held_at_a_real_state():
    agent = untrained("CartPole-v1")
    picture = multiq.qmap(agent, x=2, y=3, y_range=(-2, 2))
    assert (picture.x[-1], picture.y[0]) == pytest.approx((0.41887903, -2))

    env, seen, over = gymnasium.make("CartPole-v1"), [], False
    seen.append(env.reset(seed=int(word_pairs(0, Stream.RESULT, 0, 1)[0, 0]))[0])
    while not over:
        observation, _, over, *_ = env.step(agent.act(seen[-1]))
        seen.append(observation)
    state = [*seen[(len(seen) - 1) // 2][:2], picture.x[17], picture.y[150]]
    assert picture.values[0, 150, 17] == pytest.approx(agent.q_values(state).max(), abs=1e-6)


def test_whole_numbers_are_mapped_one_by_one():
    agent = untrained("Blackjack-v1")
    picture = multiq.qmap(agent, x="observation[2]", y=0, y_range=(12, 21))
    assert (picture.x.tolist(), picture.y.tolist()) == ([0, 1], list(range(12, 22)))
    dealers = [agent.q_values((15, card, 1)).max() for card in range(11)]
    assert np.isclose(dealers, picture.values[0, 3, 1], atol=1e-6).sum() == 1

    agent = untrained("FrozenLake-v1")
    line = multiq.qmap(agent, out="line.svg").values[0]
    assert line == pytest.approx(np.array([[agent.q_values(n).max() for n in range(16)]]), abs=1e-6)


def test_an_illegal_action_is_never_the_best():
    agent = untrained("support:Masked")
    head = agent.policy.network.head.layer
    head.bias[..., -1] = 1e3
    assert np.nanmax(multiq.qmap(agent, show="action").values) < 2


@pytest.mark.long
def test_the_command_draws_a_map_a_row_and_an_animation(cli):
    multiq.train("flappy", settings=SHORT, out="run", quiet=True)
    assert cli("qmap", "run", "--colours", "survey", "--state", "velocity=2")[:2] == (
        0,
        "run/qmap.png\n",
    )
    assert cli("qmap", "run", "--out", "new/a.gif", "--checkpoints", 3)[0] == 0
    assert Image.open("new/a.gif").n_frames == 3
    assert cli("qmap", "run", "--out", "a.PDF", "--x", 0, "--y", 1, "--x-range", 0, 400)[0] == 0
    assert Path("a.PDF").read_bytes().startswith(b"%PDF")

    row = multiq.qmap("run", checkpoints=4)
    assert row.steps == [400, 1_600, 2_800, 4_000]
    np.testing.assert_array_equal(row.values[1], multiq.qmap("run", checkpoint=1_600).values[0])
    scales = {panel.images[1].get_clim() for panel in row.figure.axes[:4]}
    assert scales == {(np.nanmin(row.values), np.nanmax(row.values))}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"show": "disagreement"}, "one member"),
        ({"show": "values"}, "Choose from"),
        ({"colours": "virids"}, "Did you mean 'viridis'"),
        ({"state": {"velocty": 1}}, "Did you mean 'velocity'"),
        ({"state": {"velocity": 30}}, "-8 to 10"),
        ({"state": {"gap_top": 30}}, "shape"),
        ({"state": {"velocity": 1}, "x": 0}, "built-in game"),
        ({"x": 8}, "0 to 7"),
        ({"x": 1, "y": 1}, "two different"),
        ({"x_range": (2, 1)}, "two numbers"),
        ({"checkpoints": 3}, "Train with `out`"),
        ({"seed": -1}, "seed can't be"),
        ({"out": "map.jpeg"}, "End its name in"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(multiq.UsageError, match=message):
        multiq.qmap(untrained("flappy"), **arguments)


@pytest.mark.parametrize(
    ("source", "picture", "others"),
    [
        ("flappy", multiq.gradcam, "`multiq qmap` or `multiq video` or `multiq report`"),
        ("gyms:Spot", multiq.qmap, "`multiq gradcam` or `multiq video` or `multiq report`"),
        ("support:Walk", multiq.video, "`multiq qmap` or `multiq report`"),
        ("gyms:Drift", multiq.video, "`multiq qmap` or `multiq report`"),
    ],
)
def test_a_picture_that_does_not_apply_names_those_that_do(source, picture, others):
    with pytest.raises(multiq.UsageError, match=f"needs .* Try {others}.$"):
        picture(untrained(source))
