"""A picture's axes, and the smaller view of it that an agent is given."""

import math
import operator
from functools import reduce
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from multiq.errors import UsageError

# A smaller array is as likely a table or a board, and is cheap to read flat.
LEAST_SIDE = 32
# Of red, green and blue in a grey (ITU-R BT.601), in 256ths so that sums of bytes are exact.
GREY_WEIGHTS = (77, 150, 29)

Axes = tuple[int, int, int, int]
"""An array's axes as four: channels before, height, width, channels after."""


def is_large(shape: tuple[int, ...]) -> bool:
    return sorted(shape)[-2] >= LEAST_SIDE


def four_axes(name: str, shape: tuple[int, ...], channels: str) -> Axes:
    height = {"first": len(shape) - 2, "last": 0}.get(channels)
    if len(shape) == 2:
        height = 0
    elif height is None:
        # Only where both sides are far longer than any other axis.
        clear = (
            at
            for at in range(len(shape) - 1)
            if min(shape[at : at + 2]) >= 2 * max(shape[:at] + shape[at + 2 :])
        )
        if (height := next(clear, None)) is None:
            raise UsageError(
                f"The {name} has shape {shape}, which leaves doubt about its channels. Set "
                "network.channels to 'first' or 'last', or network.encoder to 'flat'."
            )
    before, after = math.prod(shape[:height]), math.prod(shape[height + 2 :])
    return before, shape[height], shape[height + 1], after


class View(BaseModel):
    model_config = ConfigDict(frozen=True)

    own_shape: tuple[int, ...]
    """As the environment gives the picture."""
    axes: Axes
    pixels: Literal["rgb", "red_green", "grey"]
    shrink: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int, int]:
        before, height, width, after = self.axes
        kept = {"rgb": 3, "red_green": 2, "grey": 1}[self.pixels]
        return height // self.shrink[0], width // self.shrink[1], before * after * kept // 3

    def __call__(self, pictures: Any) -> Any:
        """Of a picture or a batch of them, in NumPy or JAX. Whole numbers are rounded."""
        batch = pictures.shape[: pictures.ndim - len(self.own_shape)]
        (before, _, width, after), (rows, columns, _) = self.axes, self.shape
        weight = math.prod(self.shrink) * (sum(GREY_WEIGHTS) if self.pixels == "grey" else 1)
        x = pictures if weight == 1 else pictures.astype(np.float32)
        x = _summed(x.reshape(-1, self.shrink[0], width * after))
        x = _summed(x.reshape(-1, self.shrink[1], after))
        x = x.reshape(-1, before, rows * columns, after).swapaxes(1, 2)
        if self.pixels == "red_green":
            x = x.reshape(-1, 3)[:, :2]
        elif self.pixels == "grey":
            x = _summed(x.reshape(-1, 3) * np.array(GREY_WEIGHTS, np.float32))
        if weight > 1:
            x = x * np.float32(1 / weight)
            x = x.round() if pictures.dtype.kind in "iu" else x
        return x.astype(pictures.dtype).reshape(*batch, *self.shape)


def _summed(x: Any) -> Any:
    # Written out, because XLA and NumPy are both slow to sum a short axis.
    return reduce(operator.add, (x[:, index] for index in range(x.shape[1])))
