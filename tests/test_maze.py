import random
from collections import Counter

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from scipy.stats import chi2_contingency, kstest
from support import ROOT

from multiq import UsageError
from multiq.games import maze_art
from multiq.games.maze import RaycastMaze, State
from multiq.games.maze_layout import EXIT, FLOOR, WALL

pytestmark = pytest.mark.optimised

ID = "multiq/RaycastMaze-v0"
POSE = ("position", "direction", "plane")
FORWARD, LEFT, RIGHT, BACK, WAIT = range(5)


@pytest.fixture(scope="module")
def env():
    return gymnasium.make(ID, render_mode="rgb_array")


@pytest.fixture(scope="module")
def traces():
    return dict(np.load(ROOT / "tests/data/maze.npz"))


def starts(count, **options):
    reset = jax.jit(jax.vmap(lambda key: RaycastMaze(**options).reset(key)[0]))
    return jax.device_get(reset(jax.random.split(jax.random.key(0), count)))


@pytest.fixture(scope="module")
def mazes():
    return starts(3_000)


def corridor():
    """Floor from (1, 1) to (9, 1), and the exit at its far end."""
    grid = np.full((11, 11), WALL)
    grid[1:10, 1], grid[10, 1] = FLOOR, EXIT
    return grid


def test_every_row_of_the_traces_is_reproduced(traces):
    grids, rows = traces["grid"], len(traces["grid"])
    states = State(grids, *(traces[name] for name in POSE), np.zeros(rows, "int32"), 0.0 * grids)
    step = jax.jit(jax.vmap(RaycastMaze().step, (0, 0, None)))
    after, frames, reward, terminated, _, info = step(states, traces["action"], jax.random.key(0))
    np.testing.assert_array_equal(reward, traces["reward"])
    for ended in (terminated, info["won"], info["score"]):
        np.testing.assert_array_equal(ended, traces["terminated"])
    for name in POSE[1:]:
        np.testing.assert_allclose(getattr(after, name), traces[f"next_{name}"], 0, 1e-4)

    apart = abs(after.position - traces["next_position"]).max(axis=1) > 1e-4
    assert apart.sum() <= 2
    ahead = np.where(traces["action"] == FORWARD, 2 / 3, -2 / 3)[:, None] * traces["direction"]
    landings = (traces["position"] + ahead)[apart]
    assert (abs(landings - landings.round()).min(axis=1) < 1e-5).all()
    assert (abs(np.int32(frames) - traces["frame"]) <= 1).mean() >= 0.999


def test_the_traces_hold_through_gymnasium(env, traces):
    for row in np.flatnonzero(traces["terminated"]):
        env.reset(options={"state": {name: traces[name][row] for name in ("grid", *POSE)}})
        frame, *outcome, info = env.step(traces["action"][row])
        assert (*outcome, info["score"], info["won"]) == (5, True, False, 1, True)
        assert (abs(np.int32(frame) - traces["frame"][row]) <= 1).mean() > 0.95


def walls_by_the_rules(side, rng):
    walls = np.pad(np.zeros((side - 2, side - 2), bool), 1, constant_values=True)
    for _ in range(int(0.75 * int(side // 2 * side / 2))):
        x, y = rng.randrange(0, side, 2), rng.randrange(0, side, 2)
        walls[x, y] = True
        near = None
        for _ in range(int(7.5 * side)):
            around = (x - 2, y), (x + 2, y), (x, y - 2), (x, y + 2)
            near = near or [cell for cell in around if min(cell) >= 0 and max(cell) < side]
            to_x, to_y = rng.choice(near)
            if not walls[to_x, to_y]:
                walls[to_x, to_y] = walls[(x + to_x) // 2, (y + to_y) // 2] = True
                x, y, near = to_x, to_y, None
    return walls


def assert_alike(ours, theirs):
    """Two samples of categories, of which the rare ones are pooled."""
    counts = Counter(ours), Counter(theirs)
    common = [kind for kind, count in (counts[0] + counts[1]).items() if count >= 20]
    table = np.array([[c[kind] for kind in common] + [c.total()] for c in counts])
    table[:, -1] -= table[:, :-1].sum(axis=1)
    assert chi2_contingency(table[:, table.any(axis=0)]).pvalue > 1e-4


def test_small_layouts_come_as_often_as_by_the_rules():
    rng = random.Random(0)
    ours = [(grid != FLOOR).tobytes() for grid in starts(6_000, size=6).grid]
    assert_alike(ours, [walls_by_the_rules(7, rng).tobytes() for _ in ours])


def test_default_layouts_are_those_of_the_rules(mazes):
    rng, ours = random.Random(0), mazes.grid != FLOOR
    theirs = np.array([walls_by_the_rules(11, rng) for _ in range(1_500)])
    assert ours.mean() == pytest.approx(0.59, abs=0.005)
    assert all(ndimage.label(~walls)[1] == 1 for walls in ours)
    assert_alike(ours.sum(axis=(1, 2)).tolist(), theirs.sum(axis=(1, 2)).tolist())
    # Four standard errors of the cell that varies most.
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.063)


def distances_of_walls(grid):
    walked, found = {(1, 1): 0}, {}
    for x, y in (queue := [(1, 1)]):
        for cell in (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
            if grid[cell] != FLOOR:
                found.setdefault(cell, walked[x, y] + 1)
            elif cell not in walked:
                walked[cell] = walked[x, y] + 1
                queue.append(cell)
    return found


@pytest.mark.parametrize("limit", [1, 6, None])
def test_the_exit_is_drawn_evenly_from_the_walls_in_reach(mazes, limit):
    grids, places = starts(1_500, exit_distance=limit).grid if limit else mazes.grid, []
    for grid, jitter in zip(grids, np.random.default_rng(0).random(len(grids)), strict=True):
        allowed = [cell for cell, far in distances_of_walls(grid).items() if far <= (limit or far)]
        (chosen,) = np.argwhere(grid == EXIT).tolist()
        places.append((allowed.index(tuple(chosen)) + jitter) / len(allowed))
    assert kstest(places, "uniform").pvalue > 0.001


def test_the_player_starts_facing_away_from_the_exit(mazes):
    x, y = np.argwhere(mazes.grid == EXIT)[:, 1:].T - 0.5
    sign = np.where(abs(np.arctan2(y, x)) < 1.5, -1, 1)[:, None]
    assert set(sign.flat) == {-1, 1}
    np.testing.assert_array_equal(mazes.position, 1)
    np.testing.assert_array_equal(mazes.direction, sign * [1, 0])
    np.testing.assert_allclose(mazes.plane, sign * [0, 0.66], 1e-6)


def test_random_play_finds_about_35_percent_of_exits(mazes):
    def step(state, action):
        state, _, _, found, _, _ = RaycastMaze().step(state, action, jax.random.key(0))
        return state, found

    actions = np.random.default_rng(0).integers(3, size=(1_000, len(mazes.grid)), dtype=np.int32)
    found = jax.lax.scan(jax.vmap(step), jax.tree.map(jnp.asarray, mazes), actions)[1]
    assert found.any(axis=0).mean() == pytest.approx(0.35, abs=0.03)


@pytest.mark.parametrize(("size", "side"), [(4, 5), (5, 5), (21, 21)])
def test_other_sizes(size, side):
    grids = starts(20, size=size).grid
    assert grids.shape == (20, side, side)
    assert all(ndimage.label(grid == FLOOR)[1] == (grid == EXIT).sum() == 1 for grid in grids)


def test_the_middle_column_worked_by_hand(env):
    state = {"grid": corridor(), "position": [6, 1.5], "direction": [1, 0]}
    column = env.reset(options={"state": state})[0][:, 24].tolist()
    # The exit is 4 away: 12 rows high, and 90 darker.
    assert column == [[0] * 3] * 18 + [[165, 10, 10]] * 13 + [[92] * 3] * 17


def test_the_bonus_is_for_a_cell_not_visited_lately(env):
    env.reset(options={"state": {"grid": corridor(), "position": [1.1, 1.5], "direction": [1, 0]}})
    moves = [FORWARD, FORWARD, WAIT, WAIT, BACK, FORWARD]
    bonuses = [env.step(move)[4]["bonus"] for move in moves]
    np.testing.assert_allclose(bonuses, [0, 1, 0, 0, 1 - 0.98**3, 1 - 0.98], atol=1e-6)


def test_fields_left_out_follow_those_that_are_set(env):
    env.reset(options={"state": {"direction": [0.6, 0.8]}})
    np.testing.assert_allclose(env.unwrapped.get_state()["plane"], [-0.528, 0.396], 1e-6)
    env.reset(options={"state": {"grid": corridor()}})
    assert env.unwrapped.get_state()["direction"] == [-1, 0]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"grid": np.minimum(corridor(), 1)}, "one 2 for the exit"),
        ({"grid": [[1, 1], [1]]}, r"shape \(11, 11\)"),
        ({"grid": -corridor()}, "uint8"),
        ({"position": [3, 11]}, "outside the grid"),
        ({"visits": 0}, "Unknown state field"),
    ],
)
def test_a_bad_state_is_refused(env, state, message):
    with pytest.raises(UsageError, match=message):
        env.reset(options={"state": state})


def test_the_picture_shows_the_frame_and_the_maze_from_above(env):
    frame, _ = env.reset(options={"state": {"grid": corridor(), "position": [3.5, 1.5]}})
    seen, above = np.hsplit(env.render(), 2)
    np.testing.assert_array_equal(seen[::8, ::8], frame)
    centres = ((np.arange(11) + 0.5) * len(above) / 11).astype(int)
    expected = maze_art.CELL_COLOURS[corridor().T]
    expected[1, 3] = maze_art.PLAYER
    # The cell ahead of the player is under its field of view.
    kept = np.arange(11) != 2
    np.testing.assert_array_equal(above[np.ix_(centres, centres[kept])], expected[:, kept])


def column_by_the_rules(grid, position, ray):
    """The exit's flag, the shade and the depth, by walking from cell to cell."""
    cell, signs = np.floor(position).astype(int), np.where(ray < 0, -1, 1)
    depths = np.where(ray < 0, position - cell, cell + 1 - position) / abs(ray)
    while True:
        axis = int(depths[1] <= depths[0])
        cell[axis] += signs[axis]
        met = grid[tuple(cell)] if cell.min() >= 0 and cell.max() < len(grid) else WALL
        if met != FLOOR:
            return met == EXIT, axis, depths[axis]
        depths[axis] += 1 / abs(ray[axis])


def test_a_large_open_grid_is_seen_as_by_walking_each_ray():
    rng, env = np.random.default_rng(0), gymnasium.make(ID, size=40)
    wrong = exits = 0
    for _ in range(60):
        grid, position = rng.choice(2, (41, 41), p=[0.9, 0.1]), np.float32(rng.uniform(2, 39, 2))
        angle = rng.uniform(0, 2 * np.pi)
        x, y = direction = np.float32([np.cos(angle), np.sin(angle)])
        grid[tuple(np.int32(position + 2 * direction))] = EXIT
        state = {"grid": grid, "position": position, "direction": direction}
        for column, seen in enumerate(env.reset(options={"state": state})[0][24]):
            ray = direction + 0.66 * np.array([-y, x]) * (column / 24 - 1)
            is_exit, shaded, depth = column_by_the_rules(grid, position, ray)
            colour = np.array([255, 100, 100] if is_exit else [255] * 3) - 22.5 * depth
            wrong += abs(colour.clip(0) * (0.65 if shaded else 1) - seen).max() > 1.01
            exits += is_exit
    assert (wrong, exits > 100) == (0, True)
