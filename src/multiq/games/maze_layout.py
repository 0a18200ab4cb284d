"""Drawing a maze's walls and exit at random."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from multiq.games import chance

FLOOR, WALL, EXIT = range(3)
START = (1, 1)
WAYS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)

Cells = Bool[Array, "side side"]
Walk = tuple[Cells, Int[Array, "2"], Float[Array, ""], Int[Array, ""], Int[Array, ""]]


def draw_grid(key: PRNGKeyArray, side: int, exit_distance: int | None) -> UInt8[Array, "side side"]:
    walks, inner_points = 3 * (side // 2 * side // 2) // 4, (side // 2 - 1) ** 2
    # A turn either begins a walk or walls in an inner point. One more finds the last walk stuck.
    draws = chance.fractions(key, (walks + inner_points + 2, 2))
    walls = _draw_walls(draws[1:], side, walks)
    exits = walls & _beside(_within_walk(~walls, exit_distance))
    chosen = jnp.arange(side * side) == _pick(exits.ravel(), draws[0, 0])
    return jnp.where(chosen.reshape(side, side), EXIT, walls * WALL).astype(jnp.uint8)


def _draw_walls(draws: Float[Array, "turns 2"], side: int, walks: int) -> Cells:
    """Walls grow by random walks over the cells whose two coordinates are even.

    By the rules a walk tries a random neighbour 7.5 × side times, and nearly every try meets a
    wall. The tries that a move takes are geometric, so they are drawn at once, which gives the
    same mazes as often in a fortieth of the turns.
    """
    xs, ys = np.indices((side, side), np.int32)
    points = side // 2 + 1

    def turn(walk: Walk) -> Walk:
        walls, at, tries, begun, count = walk
        wait, choice = draws[count]
        near = at + 2 * WAYS
        inside = ((near >= 0) & (near < side)).all(axis=1)
        free = inside & ~walls.at[near[:, 0], near[:, 1]].get(mode="clip")
        tries -= jnp.floor(jnp.log(wait) / jnp.log1p(-free.sum() / inside.sum())) + 1
        moves = free.any() & (tries >= 0)

        way = jnp.asarray(WAYS)[_pick(free, choice)]
        start = 2 * jnp.stack(jnp.divmod((choice * points**2).astype(jnp.int32), points))
        between, at = jnp.where(moves, at + way, start), jnp.where(moves, at + 2 * way, start)
        begun += ~moves
        new = ((xs == at[0]) & (ys == at[1])) | ((xs == between[0]) & (ys == between[1]))
        walls |= new & (begun <= walks)
        return walls, at, jnp.where(moves, tries, 15 * side // 2), begun, count + 1

    border = jnp.asarray((xs % (side - 1) == 0) | (ys % (side - 1) == 0))
    first = border, jnp.zeros(2, jnp.int32), jnp.float32(0), jnp.int32(0), jnp.int32(0)
    return jax.lax.while_loop(lambda walk: walk[3] <= walks, turn, first)[0]


def _within_walk(floor: Cells, exit_distance: int | None) -> Cells:
    """The floor from which a step into a wall makes a walk no longer than `exit_distance`."""
    if exit_distance is None:
        # No wall closes a loop, so all the floor can be reached.
        return floor
    start = jnp.zeros_like(floor).at[START].set(True)
    steps = min(exit_distance - 1, floor.size // 2)
    reached: Cells = jax.lax.fori_loop(0, steps, lambda _, c: c | (floor & _beside(c)), start)
    return reached


def _beside(cells: Cells) -> Cells:
    padded = jnp.pad(cells, 1)
    return padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]


def _pick(flags: Bool[Array, "count"], fraction: Float[Array, ""]) -> Int[Array, ""]:
    """One of the true ones, evenly."""
    counts = jnp.cumsum(flags, dtype=jnp.int32)
    return jnp.argmax(counts > fraction * counts[-1])
