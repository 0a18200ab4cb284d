"""Flappy Bird's picture, drawn from shapes. The bird and the pipes fill their hit boxes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from multiq.games import flappy

SKY_TOP, SKY_BOTTOM = (116, 160, 214), (246, 226, 204)
FAR_HILLS, NEAR_HILLS = (190, 190, 208), (158, 174, 190)
SOIL, TURF = (88, 74, 78), (122, 156, 108)
STONE, STONE_LIGHT, STONE_DARK = (70, 92, 122), (100, 124, 154), (46, 60, 84)
FEATHERS, WING, BELLY = (226, 84, 68), (160, 48, 52), (255, 228, 200)
BEAK, INK = (250, 190, 60), (36, 32, 44)


def draw(state: flappy.State) -> NDArray[np.uint8]:
    image = _backdrop().copy()
    canvas = ImageDraw.Draw(image)
    for x, gap_top in zip(state.pipe_x.tolist(), state.gap_top.tolist(), strict=True):
        _draw_pipe(canvas, round(x), gap_top)
    canvas.rectangle((0, round(flappy.GROUND), flappy.WIDTH, flappy.HEIGHT), SOIL)
    canvas.rectangle((0, round(flappy.GROUND), flappy.WIDTH, round(flappy.GROUND) + 9), TURF)
    bird = _bird(wing_down=bool(state.velocity < 0))
    image.paste(bird, (flappy.BIRD_X, round(float(state.y))), bird)
    return np.array(image)


@cache
def _backdrop() -> Image.Image:
    sky = np.linspace(SKY_TOP, SKY_BOTTOM, flappy.HEIGHT).astype(np.uint8)
    image = Image.fromarray(np.repeat(sky[:, None], flappy.WIDTH, axis=1))
    canvas = ImageDraw.Draw(image)
    x = np.arange(flappy.WIDTH + 1)
    for colour, height, wavelength in ((FAR_HILLS, 330, 37), (NEAR_HILLS, 368, 23)):
        ridge = height + 14 * np.sin(x / wavelength) + 6 * np.sin(x / 11 + height)
        corners = [(flappy.WIDTH, flappy.HEIGHT), (0, flappy.HEIGHT)]
        canvas.polygon([*zip(x.tolist(), ridge.tolist(), strict=True), *corners], colour)
    return image


def _draw_pipe(canvas: ImageDraw.ImageDraw, x: int, gap_top: int) -> None:
    left, right = x - flappy.PIPE_WIDTH // 2, x + flappy.PIPE_WIDTH // 2 - 1
    gap_bottom = gap_top + flappy.PIPE_GAP
    for top in (gap_top - flappy.HEIGHT, gap_bottom):
        bottom = top + flappy.HEIGHT - 1
        canvas.rectangle((left, top, right, bottom), STONE)
        canvas.rectangle((left + 6, top, left + 13, bottom), STONE_LIGHT)
    for top in (gap_top - 8, gap_bottom):
        canvas.rectangle((left, top, right, top + 7), STONE_DARK)


@cache
def _bird(*, wing_down: bool) -> Image.Image:
    # Drawn at four times the size, then shrunk, for smooth edges.
    size = (flappy.BIRD_WIDTH, flappy.BIRD_HEIGHT)
    image = Image.new("RGBA", (4 * size[0], 4 * size[1]))
    canvas = ImageDraw.Draw(image)
    canvas.polygon([(0, 22), (36, 40), (30, 68), (0, 54)], WING)
    canvas.polygon([(108, 30), (135, 44), (108, 56)], BEAK)
    canvas.ellipse((18, 0, 116, 95), FEATHERS)
    canvas.chord((18, 0, 116, 95), 15, 115, BELLY)
    canvas.polygon([(74, 48), (34, 46), (34, 90) if wing_down else (30, 4)], WING)
    canvas.ellipse((86, 24, 100, 38), INK)
    return image.resize(size, Image.Resampling.LANCZOS)
