"""Pong's picture, drawn from shapes. The paddles and the ball fill their hit boxes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from multiq.games import pong

ZOOM = 8
SIZE = (pong.WIDTH * ZOOM, pong.HEIGHT * ZOOM)
COURT, LINES = (22, 28, 44), (58, 68, 96)
PIP, PIP_SPACING = 8, 14


def draw(state: pong.State) -> NDArray[np.uint8]:
    image = _court().copy()
    canvas = ImageDraw.Draw(image)
    *paddles, ball = pong.boxes(state)
    for side, points, paddle in zip((-1, 1), state.points.tolist(), paddles, strict=True):
        for point in range(pong.WINNING_POINTS):
            centre = SIZE[0] // 2 + side * (point + 2) * PIP_SPACING, 2 * PIP
            canvas.circle(centre, PIP / 2, paddle.colour if point < points else LINES)
        canvas.rectangle(_corners(*paddle[:4]), paddle.colour)
    canvas.ellipse(_corners(*ball[:4]), ball.colour)
    return np.array(image)


def _corners(left: float, top: float, width: float, height: float) -> tuple[int, int, int, int]:
    x, y = round(left * ZOOM), round(top * ZOOM)
    return x, y, x + round(width * ZOOM) - 1, y + round(height * ZOOM) - 1


@cache
def _court() -> Image.Image:
    image = Image.new("RGB", SIZE, COURT)
    canvas = ImageDraw.Draw(image)
    for top in range(ZOOM, SIZE[1], 4 * ZOOM):
        canvas.rectangle((SIZE[0] // 2 - 1, top, SIZE[0] // 2, top + 2 * ZOOM - 1), LINES)
    return image
