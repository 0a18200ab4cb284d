"""Pong, by the rules of the PyGame Learning Environment. Pixels and seconds; y grows downward."""

from collections.abc import Container
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from multiq.errors import checked_number
from multiq.games import chance
from multiq.games.boxes import Box, Canvas, wants_pixels
from multiq.games.game import Game, Step
from multiq.games.registration import GAMES

WIDTH, HEIGHT = 64, 48
DT = 1 / 30
PLAYER_X, CPU_X, PADDLE_WIDTH, PADDLE_HEIGHT = 4, 60, 1, 7
REACH = PADDLE_HEIGHT / 2
RADIUS = 1
SERVE_SPEED, STEEPEST_SERVE = 36, 18
HIT_PUSH, SPIN, JITTER, WALL_BOUNCE = 1.8, 2, 0.0005, -0.99
ACCELERATION, FRICTION = 19.2, 0.9
WINNING_POINTS, GAME_REWARD = 11, 5
UP, DOWN = 0, 1
# The walls take as much from the ball's vy as spin can add before it gets this high.
STEEPEST = 144

CANVAS = Canvas(HEIGHT, WIDTH, pixel=1)
PLAYER_COLOUR, CPU_COLOUR, BALL_COLOUR = (0, 200, 255), (255, 60, 0), (255, 255, 255)


class State(NamedTuple):
    player_y: Float[Array, ""]
    player_velocity: Float[Array, ""]
    cpu_y: Float[Array, ""]
    ball: Float[Array, "2"]
    ball_velocity: Float[Array, "2"]
    ball_previous: Float[Array, "2"]
    points: Int[Array, "2"]
    """The player's and the computer's."""


class Pong(Game[State]):
    step_limit = GAMES["multiq/Pong-v0"].step_limit
    action_names = ("up", "down", "wait")

    def __init__(self, cpu_speed_ratio: float = 0.6, observation: str = "numbers") -> None:
        self.cpu_speed = HEIGHT * checked_number(
            "cpu_speed_ratio", cpu_speed_ratio, 0, 10, whole=False
        )
        self.pixels = wants_pixels(observation)
        cpu_stride, ball_stride = self.cpu_speed * DT, STEEPEST * DT
        low = [0, -6, -cpu_stride, 0, -ball_stride, -48, -STEEPEST]
        high = [HEIGHT, 6, HEIGHT + cpu_stride, WIDTH, HEIGHT + ball_stride, 48, STEEPEST]
        numbers = spaces.Box(np.array(low, np.float32), np.array(high, np.float32))
        self.observation_space = CANVAS.space() if self.pixels else numbers
        self.action_space = spaces.Discrete(3)

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        side, slope = 2 * chance.fractions(key, (2,)) - 1
        middle = jnp.array([WIDTH / 2, HEIGHT / 2], jnp.float32)
        state = State(
            player_y=middle[1],
            player_velocity=jnp.float32(0),
            cpu_y=middle[1],
            ball=middle,
            ball_velocity=jnp.stack([jnp.sign(side) * SERVE_SPEED, slope * STEEPEST_SERVE]),
            ball_previous=middle,
            points=jnp.zeros(2, jnp.int32),
        )
        return state, self.observe(state)

    def step(self, state: State, action: Int[Array, ""], key: PRNGKeyArray) -> Step[State]:
        # A serve replaces the vy that a hit jitters, so one draw serves both.
        draw = 2 * chance.fractions(key, ()) - 1
        x, y, vx, vy = _fly(state, draw)
        won_point, lost_point = x >= WIDTH, x <= 0
        point, sign = won_point | lost_point, won_point.astype(jnp.float32) - lost_point
        points = state.points + jnp.stack([won_point, lost_point])
        over = point & (jnp.where(won_point, points[0], points[1]) >= WINNING_POINTS)

        player_y, player_velocity = _move_player(state, action)
        state = State(
            player_y=jnp.where(point, state.player_y, player_y),
            player_velocity=jnp.where(point, state.player_velocity, player_velocity),
            cpu_y=jnp.where(point, state.cpu_y, self._move_cpu(state.cpu_y, x, y, vx)),
            ball=jnp.stack([jnp.where(point, WIDTH / 2, x), y]),
            ball_velocity=jnp.stack(
                [
                    jnp.where(point, sign * SERVE_SPEED, vx),
                    jnp.where(point, draw * STEEPEST_SERVE, vy),
                ]
            ),
            ball_previous=jnp.stack([x, y]),
            points=points,
        )
        info = {"score": self.score(state), "won": over & won_point}
        return state, self.observe(state), sign * (1 + GAME_REWARD * over), over, False, info

    def observe(self, state: State) -> Array:
        if not self.pixels:
            return jnp.hstack(state[:5])
        return CANVAS.paint(boxes(state))

    def score(self, state: State) -> Int[Array, ""]:
        return state.points[0] - state.points[1]

    def completed(self, state: State, given: Container[str]) -> State:
        return state if "ball_previous" in given else state._replace(ball_previous=state.ball)

    def _move_cpu(self, cpu_y: Array, x: Array, y: Array, vx: Array) -> Array:
        chases = (vx >= 0) & (x >= WIDTH / 2)
        stride = jnp.where(chases, self.cpu_speed * DT, self.cpu_speed * DT / 4)
        goes_up = cpu_y > jnp.where(chases, y, HEIGHT / 2)
        return jnp.clip(cpu_y, REACH, HEIGHT - REACH) + jnp.where(goes_up, -stride, stride)


def boxes(state: State) -> list[Box]:
    """The player's paddle, the computer's and the ball."""
    paddles = (PLAYER_X, state.player_y, PLAYER_COLOUR), (CPU_X, state.cpu_y, CPU_COLOUR)
    ball = Box(state.ball[0] - RADIUS, state.ball[1] - RADIUS, 2 * RADIUS, 2 * RADIUS, BALL_COLOUR)
    return [
        *(
            Box(x - PADDLE_WIDTH / 2, y - REACH, PADDLE_WIDTH, PADDLE_HEIGHT, c)
            for x, y, c in paddles
        ),
        ball,
    ]


def _fly(state: State, draw: Array) -> tuple[Array, Array, Array, Array]:
    """The ball's x, y, vx and vy after moving and bouncing."""
    (vx, vy), (from_x, from_y) = state.ball_velocity, state.ball_previous
    x, y = state.ball[0] + vx * DT, state.ball[1] + vy * DT

    def meets(face: float, paddle_y: Array) -> Bool[Array, ""]:
        share = (face - from_x) / (x - from_x)
        miss = jnp.abs(from_y + share * (y - from_y) - paddle_y)
        return (share >= 0) & (share <= 1) & (miss <= REACH)

    by_player = (x <= PLAYER_X + RADIUS) & meets(PLAYER_X + PADDLE_WIDTH / 2, state.player_y)
    by_cpu = (x >= CPU_X - RADIUS) & meets(CPU_X - PADDLE_WIDTH / 2, state.cpu_y)
    hit = by_player | by_cpu
    vx = jnp.where(hit, -(vx + HIT_PUSH), vx)
    vy = vy + by_player * SPIN * state.player_velocity + hit * JITTER * draw
    x = jnp.where(by_player, jnp.maximum(x, 0) + 1, jnp.where(by_cpu, jnp.minimum(x, WIDTH) - 1, x))

    at_top, at_bottom = y <= RADIUS, y >= HEIGHT - RADIUS
    return x, y + at_top - at_bottom, vx, jnp.where(at_top | at_bottom, WALL_BOUNCE * vy, vy)


def _move_player(state: State, action: Array) -> tuple[Array, Array]:
    push = ACCELERATION * DT * (jnp.float32(action == DOWN) - (action == UP))
    velocity = FRICTION * (state.player_velocity + push)
    y = state.player_y + velocity
    at_edge = (y <= REACH) | (y >= HEIGHT - REACH)
    return jnp.clip(y, REACH, HEIGHT - REACH), jnp.where(at_edge, 0.0, velocity)
