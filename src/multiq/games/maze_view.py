"""What the player sees in the maze: a ray for each column of the frame."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from multiq.games.maze_layout import EXIT, FLOOR, WALL

SIDE = 48
FLOOR_GREY, WALL_COLOUR, EXIT_COLOUR = 92, (255, 255, 255), (255, 100, 100)
FADING, SHADE = 22.5, 0.65

Grid = UInt8[Array, "side side"]
Vector = Float[Array, "2"]


def frame(
    grid: Grid, position: Vector, direction: Vector, plane: Vector
) -> UInt8[Array, "48 48 3"]:
    rays = direction[:, None] + plane[:, None] * (np.arange(SIDE) / (SIDE / 2) - 1)
    depth, shaded, is_exit = _cast(grid, position, rays.astype(jnp.float32))
    half = jnp.floor(SIDE / depth) / 2
    top, bottom = (jnp.clip(SIDE / 2 + h, 0, SIDE - 1).astype(jnp.uint8) for h in (-half, half))
    colour = jnp.where(is_exit[:, None], np.array(EXIT_COLOUR), np.array(WALL_COLOUR))
    colour = jnp.clip(colour - FADING * depth[:, None], 0, 255)
    colour = (colour * jnp.where(shaded, SHADE, 1.0)[:, None]).astype(jnp.uint8)

    # Columns and channels are one axis meanwhile, which is long enough to vectorise.
    rows = np.arange(SIDE, dtype=np.uint8)[:, None]
    behind = np.where(rows < SIDE // 2, 0, FLOOR_GREY).astype(np.uint8)
    # Or XLA would work each column out again for every row.
    top, bottom, colour = jax.lax.optimization_barrier(
        (top.repeat(3), bottom.repeat(3), colour.ravel())
    )
    return jnp.where((rows >= top) & (rows <= bottom), colour, behind).reshape(SIDE, SIDE, 3)


def _cast(
    grid: Grid, position: Vector, rays: Float[Array, "2 columns"]
) -> tuple[Float[Array, "columns"], Bool[Array, "columns"], Bool[Array, "columns"]]:
    """Where each ray leaves the floor, whether across a line of constant y, and if into the exit.

    Every line that a ray could cross is tried at once, since a loop would not vectorise.
    """
    # A state that was set may have no border of its own.
    grid, corner = jnp.pad(grid, 1, constant_values=WALL), jnp.floor(position)[:, None]
    side, cell = len(grid), corner.astype(jnp.int32) + 1
    signs, speeds = jnp.where(rays < 0, -1, 1), jnp.abs(rays)
    gaps = jnp.where(rays < 0, position[:, None] - corner, corner + 1 - position[:, None])

    def first_hit(axis: int, rows: Grid) -> tuple[Array, Array]:
        other = 1 - axis
        # For each row of cells, the lines that the ray crosses before the one into that row.
        lines = signs[axis] * (np.arange(side, dtype=np.int32)[:, None] - cell[axis]) - 1
        depths = (gaps[axis] + lines) / speeds[axis]
        # The other axis's lines that the ray has crossed by then. At a corner, y's comes first.
        past = depths * speeds[other] - gaps[other]
        crossed = jnp.floor(past) + 1 if axis == 0 else jnp.ceil(past)
        crossed = jnp.clip(crossed, 0, side).astype(jnp.int32) * (speeds[other] > 0)
        met = _along_rows(rows, jnp.clip(cell[other] + signs[other] * crossed, 0, side - 1))
        # Twice the line's number, plus one if it leads into the exit.
        hits = jnp.where((met == FLOOR) | (lines < 0), 2 * side, 2 * lines + (met == EXIT))
        first = hits.min(axis=0)
        depth = (gaps[axis] + (first >> 1)) / speeds[axis]
        return jnp.where(speeds[axis] > 0, depth, jnp.inf), first & 1 == 1

    (x_depth, x_exit), (y_depth, y_exit) = first_hit(0, grid), first_hit(1, grid.T)
    shaded = y_depth <= x_depth
    return jnp.minimum(x_depth, y_depth), shaded, jnp.where(shaded, y_exit, x_exit)


def _along_rows(rows: Grid, places: Int[Array, "side columns"]) -> Int[Array, "side columns"]:
    """`take_along_axis`, which XLA doesn't vectorise, as shifts of words that hold 16 cells."""
    cells = jnp.pad(rows, ((0, 0), (0, -len(rows) % 16))).astype(jnp.int32)
    words = (cells.reshape(len(rows), -1, 16) << np.arange(0, 32, 2, dtype=np.int32)).sum(axis=2)
    word = words[:, :1]
    for index in range(1, words.shape[1]):
        word = jnp.where(places >> 4 == index, words[:, index, None], word)
    return (word >> 2 * (places & 15)) & 3
