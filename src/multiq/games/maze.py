"""The raycast maze, by the rules of the PyGame Learning Environment. A cell's side is 1."""

import math
from collections.abc import Container
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from multiq.errors import UsageError, checked_number
from multiq.games import maze_view
from multiq.games.game import Game, Step
from multiq.games.maze_layout import EXIT, FLOOR, START, draw_grid
from multiq.games.maze_view import Grid, Vector
from multiq.games.registration import GAMES

STRIDE, TURN = 20 / 30, 13 / 30
FIELD_OF_VIEW = 0.66
EXIT_REWARD, EXIT_REACH, EXIT_ANGLE = 5, 1.1, 0.8
# The player never starts with the exit at less than this angle.
AVERTED = 1.5
FORWARD, LEFT, RIGHT, BACK = range(4)
# The share of a visit that is remembered after each step.
MEMORY = 0.98
LARGEST_SIZE = 100


class State(NamedTuple):
    grid: Grid
    position: Vector
    direction: Vector
    plane: Vector
    score: Int[Array, ""]
    visits: Float[Array, "side side"]
    """1 for the player's cell, and less the longer ago a cell was left."""


class RaycastMaze(Game[State]):
    step_limit = GAMES["multiq/RaycastMaze-v0"].step_limit
    bookkeeping = ("score", "visits")
    action_names = ("forward", "left", "right", "back", "wait")

    def __init__(self, size: int = 10, exit_distance: int | None = None) -> None:
        self.side = checked_number("size", size, 4, LARGEST_SIZE) // 2 * 2 + 1
        if exit_distance is not None:
            exit_distance = checked_number("exit_distance", exit_distance, 1, 1_000_000)
        self.exit_distance = exit_distance
        self.observation_space = spaces.Box(0, 255, (maze_view.SIDE, maze_view.SIDE, 3), np.uint8)
        self.action_space = spaces.Discrete(5)

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        grid = draw_grid(key, self.side, self.exit_distance)
        position = jnp.array(START, jnp.float32)
        direction = _first_direction(grid, position)
        visits = _here(grid, position).astype(jnp.float32)
        state = State(grid, position, direction, plane_of(direction), jnp.int32(0), visits)
        return state, self.observe(state)

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Step[State]:
        grid, ahead = state.grid, jnp.float32(action == FORWARD) - (action == BACK)
        landing = state.position + ahead * STRIDE * state.direction
        is_free = (_here(grid, landing) & (grid == FLOOR)).any()
        position = jnp.where(is_free, landing, state.position)

        turn = jnp.float32(action == RIGHT) - (action == LEFT)
        cos, sin = jnp.where(turn == 0, 1, math.cos(TURN)), turn * math.sin(TURN)
        direction, plane = (cos * v + sin * _across(v) for v in (state.direction, state.plane))

        line = to_exit(grid, position)
        found = (_length(line) < EXIT_REACH) & _faces(direction, line, EXIT_ANGLE)
        here = _here(grid, position)
        novelty = 1 - jnp.where(here, state.visits, 0.0).sum()
        visits = jnp.where(here, 1.0, MEMORY * state.visits)
        state = State(grid, position, direction, plane, found.astype(jnp.int32), visits)
        info = {"score": state.score, "won": found, "bonus": novelty}
        return state, self.observe(state), jnp.float32(EXIT_REWARD) * found, found, False, info

    def observe(self, state: State) -> UInt8[Array, "48 48 3"]:
        return maze_view.frame(state.grid, state.position, state.direction, state.plane)

    def score(self, state: State) -> Int[Array, ""]:
        return state.score

    def completed(self, state: State, given: Container[str]) -> State:
        check_grid(np.asarray(state.grid))
        position = np.asarray(state.position)
        if position.min() < 0 or position.max() >= self.side:
            raise UsageError(f"The position is outside the grid, which spans 0 to {self.side}.")
        if "direction" not in given:
            state = state._replace(direction=_first_direction(state.grid, state.position))
        if "plane" not in given:
            state = state._replace(plane=plane_of(state.direction))
        return state._replace(visits=_here(state.grid, state.position).astype(jnp.float32))


def check_grid(grid: np.ndarray) -> None:
    if grid.max() > EXIT or np.count_nonzero(grid == EXIT) != 1:
        raise UsageError("The grid holds 0 for floor, 1 for wall, and one 2 for the exit.")


def _first_direction(grid: Grid, position: Vector) -> Vector:
    east = jnp.array([1, 0], jnp.float32)
    return jnp.where(_faces(east, to_exit(grid, position), AVERTED), -east, east)


def plane_of(direction: Vector) -> Vector:
    return FIELD_OF_VIEW * _across(direction)


def _across(vector: Vector) -> Vector:
    return jnp.stack([-vector[1], vector[0]])


def to_exit(grid: Grid, position: Vector) -> Vector:
    place = jnp.where(grid.ravel() == EXIT, np.arange(grid.size, dtype=np.int32), 0).max()
    return jnp.stack(jnp.divmod(place, len(grid))).astype(jnp.float32) + 0.5 - position


def _faces(direction: Vector, line: Vector, angle: float) -> Bool[Array, ""]:
    return (direction * line).sum() > math.cos(angle) * _length(direction) * _length(line)


def _length(vector: Vector) -> Float[Array, ""]:
    return jnp.sqrt((vector * vector).sum())


def _here(grid: Grid, position: Vector) -> Bool[Array, "side side"]:
    (xs, ys), (x, y) = np.indices(grid.shape, np.int32), jnp.floor(position).astype(jnp.int32)
    return jnp.logical_and(xs == x, ys == y)
