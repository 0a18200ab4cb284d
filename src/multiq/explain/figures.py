"""What all of multiq's figures share: a style, text that stays text, and saving."""

import base64
import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from multiq.config.sources import user_path
from multiq.errors import UsageError, extra
from multiq.processes import starting_programs
from multiq.runs.files import write_with_folders
from multiq.runs.reading import Folder

STILL = ("png", "svg", "pdf")
MOVING = ("gif", "mp4")
DPI = 150
# Okabe and Ito's, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    # Journals refuse the Type 3 fonts that are the default.
    "pdf.fonttype": 42,
    "text.parse_math": True,
    "text.usetex": False,
}


def styled() -> Any:
    return matplotlib.rc_context(STYLE)


class Drawing(Figure):
    """Made without pyplot, so it opens no window and is never kept. A notebook shows it."""

    def _repr_png_(self) -> bytes:
        return as_bytes(self, "png", dpi=110)


def new_figure(width: float, height: float) -> Figure:
    return Drawing((width, height), layout="constrained")


def evenly[Item](items: Sequence[Item], most: int) -> list[Item]:
    """At most this many, from the first to the last. One alone is the last."""
    places = np.linspace(len(items) - 1, 0, min(most, len(items))).round().astype(int)
    return [items[place] for place in places[::-1]]


def plain(text: str) -> str:
    """Matplotlib reads what is between two dollars as mathematics."""
    return text.replace("$", r"\$")


def as_bytes(figure: Figure, kind: str, dpi: int = DPI) -> bytes:
    content = io.BytesIO()
    with styled():
        figure.savefig(content, format=kind, dpi=dpi, facecolor="white")
    return content.getvalue()


def as_image(figure: Figure) -> Image.Image:
    canvas: Any = FigureCanvasAgg(figure)
    with styled():
        canvas.draw()
    return Image.fromarray(np.array(canvas.buffer_rgba())[..., :3])


def data_address(content: bytes, kind: str) -> str:
    return (
        f"data:image/{kind.replace('svg', 'svg+xml')};base64,{base64.b64encode(content).decode()}"
    )


def as_gif(frames: Iterable[Image.Image], per_second: float) -> bytes:
    first, *rest = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    content = io.BytesIO()
    # A GIF counts in hundredths, and browsers slow down anything below two.
    duration = 10 * max(round(100 / per_second), 2)
    first.save(content, "gif", save_all=True, append_images=rest, duration=duration, loop=0)
    return content.getvalue()


def _as_mp4(frames: Iterable[Image.Image], per_second: float) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path, writer = Path(folder, "video.mp4"), None
        for frame in frames:
            if writer is None:
                writer = _ffmpeg().write_frames(
                    str(path), frame.size, fps=per_second, quality=8, macro_block_size=2,
                    ffmpeg_log_level="error",
                )  # fmt: skip
                with starting_programs():
                    writer.send(None)
            writer.send(frame.tobytes())
        assert writer
        writer.close()
        return path.read_bytes()


def _ffmpeg() -> Any:
    return extra("imageio-ffmpeg", "An MP4")


def kind_of(path: Folder, kinds: tuple[str, ...] = STILL + MOVING) -> str:
    if (kind := Path(path).suffix.lower().removeprefix(".")) not in kinds:
        raise UsageError(
            f"Can't tell what to write to {path}. End its name in .{', .'.join(kinds)}."
        )
    if kind == "mp4":
        _ffmpeg()
    return kind


def write(path: Folder, content: bytes) -> Path:
    return write_with_folders(user_path(path), content)


class Film(ABC):
    per_second: float

    @abstractmethod
    def images(self) -> Iterator[Image.Image]: ...

    def save(self, path: Folder) -> Path:
        """As the name's ending says."""
        encode = as_gif if kind_of(path, MOVING) == "gif" else _as_mp4
        return write(path, encode(self.images(), self.per_second))


class Still(Film):
    """A figure, which can also be played as an animation."""

    @abstractmethod
    def _draw(self) -> Figure: ...

    @cached_property
    def figure(self) -> Figure:
        with styled():
            return self._draw()

    def save(self, path: Folder) -> Path:
        """As PNG, SVG or PDF, or animated as GIF or MP4, by the name's ending."""
        if (kind := kind_of(path)) in MOVING:
            return super().save(path)
        return write(path, as_bytes(self.figure, kind))

    def _repr_png_(self) -> bytes:
        return as_bytes(self.figure, "png", dpi=110)
