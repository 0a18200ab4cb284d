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


def cells_at(
    grid: Grid, x: Int[Array, "*shape"], y: Int[Array, "*shape"]
) -> UInt8[Array, "*shape"]:
    """All that is outside the grid is wall."""
    side = len(grid)
    inside = (x >= 0) & (x < side) & (y >= 0) & (y < side)
    places = jnp.where(inside, x * side + y, 0)
    found = grid.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.where(inside, found, WALL)


def _cast(
    grid: Grid, position: Vector, rays: Float[Array, "2 columns"]
) -> tuple[Float[Array, "columns"], Bool[Array, "columns"], Bool[Array, "columns"]]:
    """Where each ray leaves the floor, whether across a line of constant y, and if into the exit.

    Every line that a ray could cross is tried at once, since a loop would not vectorise.
    """
    cell = jnp.floor(position)[:, None]
    signs, speeds = jnp.where(rays < 0, -1, 1), jnp.abs(rays)
    gaps = jnp.where(rays < 0, position[:, None] - cell, cell + 1 - position[:, None])
    lines = np.arange(len(grid), dtype=np.int32)[:, None]

    def first_hit(axis: int) -> tuple[Array, Array]:
        other = 1 - axis
        depths = (gaps[axis] + lines) / speeds[axis]
        # The other axis's lines that the ray has crossed by then. At a corner, y's comes first.
        past = depths * speeds[other] - gaps[other]
        crossed = jnp.floor(past) + 1 if axis == 0 else jnp.ceil(past)
        crossed = jnp.clip(crossed, 0, len(grid)).astype(jnp.int32) * (speeds[other] > 0)
        along = cell[axis].astype(jnp.int32) + signs[axis] * (lines + 1)
        across = cell[other].astype(jnp.int32) + signs[other] * crossed
        met = cells_at(grid, *((along, across) if axis == 0 else (across, along)))
        # Twice the line's number, plus one if it leads into the exit.
        first = jnp.where(met == FLOOR, 2 * len(grid), 2 * lines + (met == EXIT)).min(axis=0)
        depth = (gaps[axis] + (first >> 1)) / speeds[axis]
        return jnp.where(speeds[axis] > 0, depth, jnp.inf), first & 1 == 1

    (x_depth, x_exit), (y_depth, y_exit) = first_hit(0), first_hit(1)
    shaded = y_depth <= x_depth
    return jnp.minimum(x_depth, y_depth), shaded, jnp.where(shaded, y_exit, x_exit)
