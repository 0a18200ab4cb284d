"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A preset, a TOML file, a Gymnasium id, gymnax:NAME or file.py:function.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Can be repeated."),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")]
Trust = Annotated[bool, typer.Option("--trust", help="Import the user's code that the run names.")]
Checkpoint = Annotated[
    str | None, typer.Option(metavar="WHICH", help="best, last or a step. Default: best.")
]


def count(description: str) -> Any:
    # Read as text and left to the library, so that 1e6 and 1_000_000 work as they do in a file.
    return typer.Option(metavar="N", help=description)


def values(**texts: str | None) -> dict[str, Any]:
    """Those that were given."""
    from multiq.config.sources import parse_value

    return {name: parse_value(text) for name, text in texts.items() if text is not None}
