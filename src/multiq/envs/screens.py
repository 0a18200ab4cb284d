"""From the console's own screen to the frame that an Atari agent was trained on."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

SCREEN_WIDTH = 160
# The weights of red, green and blue in the emulator's grey.
GREY = np.array([0.2989, 0.5870, 0.1140], np.float32)


def as_frame(screen: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Anything that is no screen is given back as it is."""
    if screen.shape == shape or screen.shape[1:] not in ((SCREEN_WIDTH,), (SCREEN_WIDTH, 3)):
        return screen
    if screen.ndim > len(shape):
        screen = np.rint(screen @ GREY)
    rows, columns = _shares(len(screen), shape[0]), _shares(SCREEN_WIDTH, shape[1])
    return np.rint(columns @ screen.T @ rows.T).T


@cache
def _shares(before: int, after: int) -> NDArray[np.float32]:
    """The share of each new pixel that each old one covers."""
    edges, old = np.linspace(0, before, after + 1)[:, None], np.arange(before)
    covered = np.minimum(edges[1:], old + 1) - np.maximum(edges[:-1], old)
    return (np.maximum(covered, 0) * after / before).astype(np.float32)
