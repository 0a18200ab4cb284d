"""What a report is made of. All text in it is plain, and the page escapes it."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure


class Exhibit(NamedTuple):
    name: str
    """Its file's, without the ending."""
    caption: str
    content: Figure | bytes
    """Or a GIF."""
    wide: bool = False


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignments: str
    """`<` or `>` for each column."""


class Section(NamedTuple):
    title: str
    paragraphs: Sequence[str] = ()
    table: Table | None = None
    notes: Sequence[str] = ()
    """They follow the table."""
    exhibits: Sequence[Exhibit] = ()
    folded: bool = False


class Contents(NamedTuple):
    title: str
    subtitle: str
    sections: list[Section]
    """The first has the main table."""
