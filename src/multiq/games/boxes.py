"""Small pictures of coloured boxes, in JAX, for an agent to learn from."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, UInt8

from multiq.errors import UsageError

Colour = tuple[int, int, int]


class Box(NamedTuple):
    """In the game's own units."""

    left: Any
    top: Any
    width: Any
    height: Any
    colour: Colour


class Canvas(NamedTuple):
    rows: int
    columns: int
    pixel: int
    """A pixel's side in the game's units."""

    def space(self) -> spaces.Box:
        return spaces.Box(0, 255, (self.rows, self.columns, 3), np.uint8)

    def paint(self, boxes: Iterable[Box]) -> UInt8[Array, "rows columns 3"]:
        """On black. A box adds its colour to a pixel by the share that it covers, so a move of
        less than a pixel still shows."""
        # Columns and channels are one axis meanwhile, which is long enough to vectorise.
        xs, ys = np.arange(self.columns).repeat(3), np.arange(self.rows)[:, None]
        light = sum(
            self._covered(ys, box.top, box.height)
            * (self._covered(xs, box.left, box.width) * np.tile(box.colour, self.columns))
            for box in boxes
        )
        return jnp.minimum(light + 0.5, 255).astype(jnp.uint8).reshape(self.rows, self.columns, 3)

    def _covered(self, pixels: np.ndarray, start: Any, length: Any) -> Array:
        before, after = ((edge / self.pixel) - pixels for edge in (start, start + length))
        return (jnp.clip(after, 0, 1) - jnp.clip(before, 0, 1)).astype(jnp.float32)


def wants_pixels(observation: object) -> bool:
    if observation not in ("numbers", "pixels"):
        raise UsageError(f"observation can't be {observation!r}. It is 'numbers' or 'pixels'.")
    return observation == "pixels"
