"""The built-in picture encoders: the Nature CNN, and patches that don't overlap.

A layer first folds each square of its stride into the channels. What is left is a convolution of
stride 1, which XLA is quicker at, and for patches only a matrix product.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from multiq.errors import UsageError
from multiq.networks.layers import Parameter, relu, uniform_weights
from multiq.networks.pictures import Picture
from multiq.networks.products import affine

Frames = Float[Array, "frames items height width channels"]


class Shape(NamedTuple):
    size: int
    stride: int
    width: int


# Mnih 2015. Its last layer, of 512 units, is `network.hidden`.
NATURE = (Shape(8, 4, 32), Shape(4, 2, 64), Shape(3, 1, 64))


def patch_shapes(sizes: Sequence[int], widths: Sequence[int]) -> list[Shape]:
    return [Shape(size, size, width) for size, width in zip(sizes, widths, strict=True)]


class Convolution(eqx.Module):
    weight: Parameter
    bias: Parameter
    stride: int = eqx.field(static=True)
    folded_sides: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, sides: Sequence[int], channels: int, shape: Shape, *, rng: np.random.Generator
    ) -> None:
        size, self.stride, width = shape
        taps, inputs = size // self.stride, size * size * channels
        # Patches are padded so that no pixel is lost. The Nature CNN drops what doesn't fit.
        spare = self.stride - 1 if taps == 1 else 0
        self.folded_sides = tuple((side + spare) // self.stride for side in sides)
        self.weight = uniform_weights(rng, inputs, (taps, taps, inputs // taps**2, width))
        self.bias = uniform_weights(rng, inputs, (width,))

    @property
    def sides(self) -> list[int]:
        """Of its output."""
        return [side - self.weight.shape[-3] + 1 for side in self.folded_sides]

    def __call__(self, x: Frames) -> Float[Array, "items rows columns outputs"]:
        (frames, items, height, width, _), stride = x.shape, self.stride
        rows, columns = self.folded_sides
        margins = [(0, rows * stride - height, 0), (0, columns * stride - width, 0)]
        x = jax.lax.pad(x, np.float32(0), [(0, 0, 0), (0, 0, 0), *margins, (0, 0, 0)])
        x = x.reshape(frames, items, rows, stride, columns, -1).transpose(1, 2, 4, 0, 3, 5)
        x = x.reshape(items, rows, columns, -1)
        if len(self.weight) == 1:
            y = affine(x.reshape(-1, x.shape[3]), self.weight[0, 0], self.bias)
        else:
            axes = ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(
                x, jnp.asarray(self.weight), (1, 1), "VALID", None, None, axes
            )
            y = y.reshape(-1, len(self.bias)) + self.bias
        return relu(y).reshape(items, *self.sides, -1)


class Convolutions(eqx.Module):
    layers: list[Convolution]
    width: int = eqx.field(static=True)

    def __init__(
        self, picture: Picture, frames: int, shapes: Sequence[Shape], *, rng: np.random.Generator
    ) -> None:
        sides, channels, self.layers = [*picture.sides], frames * picture.channels, []
        for shape in shapes:
            self.layers.append(Convolution(sides, channels, shape, rng=rng))
            sides, channels = self.layers[-1].sides, shape.width
            if min(sides) < 1:
                raise UsageError(
                    f"The Nature CNN needs 36 × 36 pixels, and the picture has {picture.sides}. "
                    "Set network.encoder to 'patches'."
                )
        self.width = sides[0] * sides[1] * channels

    def __call__(self, x: Frames) -> Float[Array, "items features"]:
        for layer in self.layers:
            x = layer(x)[None]
        return jnp.reshape(x, (-1, self.width))
