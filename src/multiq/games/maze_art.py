"""The maze's picture: what the player sees, and beside it the maze from above."""

import jax
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from multiq.games import maze, maze_view

ZOOM = 8
SIDE = maze_view.SIDE * ZOOM
# By a cell's number in the grid: floor, wall, exit.
CELL_COLOURS = np.array([(236, 232, 222), (52, 60, 82), maze_view.EXIT_COLOUR], np.uint8)
PLAYER, SIGHT = (0, 130, 210), (0, 150, 230, 90)

_frame = jax.jit(maze_view.frame)


def draw(state: maze.State) -> NDArray[np.uint8]:
    seen = np.asarray(_frame(state.grid, state.position, state.direction, state.plane))
    return np.hstack([seen.repeat(ZOOM, 0).repeat(ZOOM, 1), _from_above(state)])


def _from_above(state: maze.State) -> NDArray[np.uint8]:
    image = Image.fromarray(CELL_COLOURS[state.grid.T])
    image = image.resize((SIDE, SIDE), Image.Resampling.NEAREST)
    canvas, cell = ImageDraw.Draw(image, "RGBA"), SIDE / len(state.grid)
    ahead = state.position + state.direction
    corners = np.array([state.position, ahead - state.plane, ahead + state.plane]) * cell
    canvas.polygon(corners.ravel().tolist(), SIGHT)
    canvas.circle(corners[0].tolist(), max(cell / 6, 2), PLAYER)
    return np.array(image)
