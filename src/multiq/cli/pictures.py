"""The commands that make pictures and reports."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from multiq.cli.loading import library
from multiq.cli.options import Checkpoint, Folder, Trust, count, values

commands = typer.Typer()

Seed = Annotated[str | None, count("Picks the episode. Default: the run's seed.")]
Steps = Annotated[str | None, count("The most steps to play.")]


def _out(description: str) -> Any:
    return typer.Option(metavar="FILE", help=description)


def _dimension(axis: str) -> Any:
    return typer.Option(f"--{axis}", metavar="N", help="A number of the observation, or its name.")


def _range() -> Any:
    return typer.Option(metavar="LOW HIGH", help="Default: the observation space's bounds.")


def _without_devices() -> None:
    """Gymnasium's own environments draw with pygame, which would look for a screen and speakers."""
    for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(name, "dummy")


@commands.command()
def qmap(
    folder: Folder,
    out: Annotated[
        Path | None, _out(".png, .svg or .pdf; .gif or .mp4 to animate. Default: DIR/qmap.png.")
    ] = None,
    show: Annotated[
        Literal["value", "action", "disagreement"], typer.Option(help="What the colours mean.")
    ] = "value",
    checkpoint: Checkpoint = None,
    checkpoints: Annotated[str | None, count("A row of maps from along the run.")] = None,
    colours: Annotated[
        str, typer.Option("--colours", "--colors", metavar="NAME", help="survey, or Matplotlib's.")
    ] = "viridis",
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Change a built-in game's scene. Can be repeated."),
    ] = None,
    x: Annotated[str | None, _dimension("x")] = None,
    y: Annotated[str | None, _dimension("y")] = None,
    x_range: Annotated[tuple[float, float] | None, _range()] = None,
    y_range: Annotated[tuple[float, float] | None, _range()] = None,
    seed: Seed = None,
    trust: Trust = False,
) -> None:
    """Map the agent's Q-values over a game's picture, or over two numbers that it observes."""
    from multiq.config.sources import parse_assignments

    chosen = values(checkpoint=checkpoint, checkpoints=checkpoints, x=x, y=y, seed=seed)
    chosen |= {"x_range": x_range, "y_range": y_range, "state": parse_assignments(state or [])}
    out = out or folder / "qmap.png"
    library("qmap")(folder, out=out, show=show, colours=colours, trust=trust, **chosen)
    print(out)


@commands.command()
def gradcam(
    folder: Folder,
    out: Annotated[
        Path | None, _out(".png, .svg or .pdf; .gif or .mp4 to animate. Default: DIR/gradcam.png.")
    ] = None,
    frames: Annotated[str | None, count("Moments to show. Default: 5.")] = None,
    steps: Steps = None,
    layer: Annotated[str | None, count("The convolution, from 0. Default: the last.")] = None,
    seed: Seed = None,
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Show where in its frames the agent looks."""
    chosen = values(frames=frames, steps=steps, layer=layer, seed=seed, checkpoint=checkpoint)
    out = out or folder / "gradcam.png"
    library("gradcam")(folder, out=out, trust=trust, **chosen)
    print(out)


@commands.command()
def video(
    folder: Folder,
    out: Annotated[Path | None, _out(".gif or .mp4. Default: DIR/video.gif.")] = None,
    steps: Steps = None,
    fps: Annotated[str | None, count("Steps a second. Default: 30.")] = None,
    seed: Seed = None,
    checkpoint: Checkpoint = None,
    trust: Trust = False,
) -> None:
    """Film the agent at play, with its Q-values."""
    chosen = values(steps=steps, fps=fps, seed=seed, checkpoint=checkpoint)
    out = out or folder / "video.gif"
    _without_devices()
    library("video")(folder, out=out, trust=trust, **chosen)
    print(out)


@commands.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder, or a study's.")],
    out: Annotated[Path | None, _out("Default: DIR/report.html.")] = None,
    figures: Annotated[
        Literal["png", "svg", "pdf"] | None,
        typer.Option(help="Also save each figure, and the table as LaTeX, in figures/."),
    ] = None,
    trust: Trust = False,
) -> None:
    """Write one page about a run or a study, finished or not."""
    _without_devices()
    print(library("report")(folder, out=out, figure_format=figures, trust=trust).path)
