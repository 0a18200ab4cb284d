"""Where a Q-map puts each built-in game, for each point of its picture.

A scene gives a state some steps before the wanted one, and the actions that lead on from there. The
game's own rules then make the agent's history, so it is one that could have happened.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import NDArray

from multiq.errors import UsageError, did_you_mean
from multiq.games import flappy, flappy_art, maze, maze_view, pong, pong_art
from multiq.games.gymnasium_env import checked_like
from multiq.games.maze_layout import FLOOR

Point = Float[Array, "3"]
"""x and y in the game's units, and the number of a view."""
HEADINGS = 16
UNOPTIMISED = {"xla_backend_optimization_level": 0}


class Scene(ABC):
    subject: str
    """What is moved about."""
    size: tuple[int, int]
    """Width and height, in the game's units."""
    samples = 1
    """For each unit."""
    views = 1
    """States whose values are averaged at each point."""
    mean_of_actions = False

    def __init__(self, game: Any, key: Array, given: Mapping[str, Any]) -> None:
        # It runs once, so optimising it would take longer than it saves.
        draw = jax.jit(lambda key: game.reset(key)[0], compiler_options=UNOPTIMISED)
        self.game, self.first = game, jax.device_get(draw(key))
        fields = self.defaults()
        for name, value in given.items():
            if name not in fields:
                hint = did_you_mean(name, fields, otherwise=f"It takes {', '.join(fields)}.")
                raise UsageError(f"This Q-map's state has no {name!r}. {hint}")
            fields[name] = checked_like(fields[name], name, value)
        self.fields = fields

    @abstractmethod
    def defaults(self) -> dict[str, NDArray[Any]]:
        """What the user can change."""

    @abstractmethod
    def before(self, point: Point, steps: int) -> tuple[Any, Array]:
        """A state, and the game's own actions that take it to the point in so many steps."""

    @abstractmethod
    def is_at(self, state: Any, point: Point) -> Bool[Array, ""]: ...

    @abstractmethod
    def backdrop(self) -> NDArray[np.uint8]: ...


class FlappyScene(Scene):
    """The bird stays where it is, so the pipes are moved past it. The point is its centre."""

    subject, size = "bird", (flappy.WIDTH, flappy.HEIGHT)
    PIPES_X = np.arange(-1, 5, dtype=np.float32) * 144 + 96
    # The velocities from one flap to the next, at the longest.
    FLIGHT = np.array([-8, *range(-8, flappy.MAX_FALL_SPEED + 1)], np.float32)

    def defaults(self) -> dict[str, NDArray[Any]]:
        return {"velocity": np.array(0, np.int32), "gap_top": np.array([150, 80, 130], np.int32)}

    def before(self, point: Point, steps: int) -> tuple[flappy.State, Array]:
        if not len(now := np.flatnonzero(self.fields["velocity"] == self.FLIGHT)):
            raise UsageError("The bird's velocity is a whole number from -8 to 10. Give one.")
        phases = np.arange(now[0] - steps, now[0] + 1) % len(self.FLIGHT)
        x = self.PIPES_X - point[0] + flappy.BIRD_X + flappy.BIRD_WIDTH / 2
        nearest = (x < -flappy.PIPE_WIDTH).sum() + np.arange(3)
        state = self.first._replace(
            y=point[1] - flappy.BIRD_HEIGHT / 2 - self.FLIGHT[phases[1:]].sum(),
            velocity=self.FLIGHT[phases[0]],
            flap_pending=False,
            just_flapped=phases[0] == 0,
            pipe_x=x[nearest] + steps * flappy.PIPE_SPEED,
            gap_top=jnp.asarray(self._gap_tops())[nearest],
        )
        return state, jnp.asarray(np.where(phases[1:] == 0, flappy.FLAP, 1 - flappy.FLAP))

    def is_at(self, state: flappy.State, point: Point) -> Bool[Array, ""]:
        return (state.y + flappy.BIRD_HEIGHT / 2 == point[1]) & (point[1] < flappy.GROUND)

    def backdrop(self) -> NDArray[np.uint8]:
        out_of_sight = np.float32(-flappy.HEIGHT)
        pipes = {"pipe_x": self.PIPES_X, "gap_top": self._gap_tops()}
        return flappy_art.draw(self.first._replace(y=out_of_sight, **pipes))

    def _gap_tops(self) -> NDArray[np.int32]:
        """The first that is given is the leftmost in the picture."""
        return np.tile(np.roll(self.fields["gap_top"], 1), 2)


class PongScene(Scene):
    subject, size, samples = "ball", (pong.WIDTH, pong.HEIGHT), 4
    IDLE = 2

    def defaults(self) -> dict[str, NDArray[Any]]:
        middle, incoming = (
            np.array(pong.HEIGHT / 2, np.float32),
            np.array([-pong.SERVE_SPEED, 12], np.float32),
        )
        return {"ball_velocity": incoming, "player_y": middle, "cpu_y": middle}

    def before(self, point: Point, steps: int) -> tuple[pong.State, Array]:
        (x, y, _), (vx, vy) = point, jnp.asarray(self.fields["ball_velocity"])
        for _ in range(steps):
            # A wall pushes the ball a pixel away, so only one this close can have bounced.
            from_wall = jnp.where(vy > 0, y, pong.HEIGHT - y)
            bounced = (from_wall <= 2) & (from_wall - jnp.abs(vy) * pong.DT <= pong.RADIUS)
            y, vy = y - bounced * jnp.sign(vy), jnp.where(bounced, vy / pong.WALL_BOUNCE, vy)
            x, y = x - vx * pong.DT, y - vy * pong.DT
        ball, flight = jnp.stack([x, y]), {"ball_velocity": jnp.stack([vx, vy])}
        state = self.first._replace(ball=ball, ball_previous=ball, **self.fields | flight)
        return state, jnp.full(steps, self.IDLE)

    def is_at(self, state: pong.State, point: Point) -> Bool[Array, ""]:
        same_flight = jnp.allclose(state.ball_velocity, self.fields["ball_velocity"], atol=0.01)
        return jnp.allclose(state.ball, point[:2], atol=0.01) & same_flight

    def backdrop(self) -> NDArray[np.uint8]:
        return pong_art.draw(self.first._replace(ball=np.full(2, -9.0), **self.fields))


class MazeScene(Scene):
    """As in the survey: the mean over all actions and a full turn at each cell's centre."""

    subject, views, mean_of_actions = "player", HEADINGS, True
    # Floor, wall and exit. Pale walls can't be taken for low values.
    CELL_COLOURS = np.array([(255, 255, 255), (222, 222, 222), maze_view.EXIT_COLOUR], np.uint8)

    def __init__(self, game: Any, key: Array, given: Mapping[str, Any]) -> None:
        super().__init__(game, key, given)
        self.size = self.first.grid.shape
        maze.check_grid(self.fields["grid"])

    def defaults(self) -> dict[str, NDArray[Any]]:
        return {"grid": self.first.grid}

    def before(self, point: Point, steps: int) -> tuple[maze.State, Array]:
        grid, position, angle = (
            self.fields["grid"],
            point[:2],
            (point[2] + 0.5) * math.tau / HEADINGS,
        )
        # It has been turning towards the exit, since facing that from close by ends the episode.
        across, down = maze.to_exit(jnp.asarray(grid), position)
        rightward = jnp.cos(angle) * down >= jnp.sin(angle) * across
        angle -= jnp.where(rightward, 1, -1) * steps * maze.TURN
        direction = jnp.stack([jnp.cos(angle), jnp.sin(angle)])
        view = {"position": position, "direction": direction, "plane": maze.plane_of(direction)}
        turns = jnp.full(steps, jnp.where(rightward, maze.RIGHT, maze.LEFT))
        return self.first._replace(grid=grid, **view), turns

    def is_at(self, state: maze.State, point: Point) -> Bool[Array, ""]:
        x, y = point[:2].astype(jnp.int32)
        return (jnp.asarray(state.grid)[x, y] == FLOOR) & (state.position == point[:2]).all()

    def backdrop(self) -> NDArray[np.uint8]:
        return self.CELL_COLOURS[self.fields["grid"].T]


SCENES: dict[type, type[Scene]] = {
    flappy.FlappyBird: FlappyScene,
    pong.Pong: PongScene,
    maze.RaycastMaze: MazeScene,
}
