"""The errors that multiq raises on purpose. Each message is one line: the cause, then the fix."""

import numbers
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class MultiqError(Exception):
    """Something went wrong that a traceback would not help to explain."""


class UsageError(MultiqError, ValueError):
    """A mistake in what the user asked for: a setting, a path, an environment."""


class DivergenceError(MultiqError):
    """Training produced a NaN or an infinity."""

    agent: Any = None
    """From `train` and `resume`: the last agent whose parameters were all finite."""


def did_you_mean(name: str, known: Iterable[str], *, otherwise: str) -> str:
    nearest = get_close_matches(name, list(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else otherwise


def describe(error: BaseException) -> str:
    """The gist of someone else's exception, short enough to quote in a one-line message."""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}"


def checked_number(name: str, value: Any, least: float, most: float, *, whole: bool = True) -> Any:
    """An option or an argument that is no setting, and so has no schema."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most) or (whole and value != int(value)):
        kind = "a whole number" if whole else "a number"
        raise UsageError(f"{name} can't be {value!r}. It is {kind} from {least:,} to {most:,}.")
    return int(value) if whole else float(value)


def extra(package: str, needed_by: str) -> Any:
    """The module of an optional package."""
    try:
        return import_module(package.replace("-", "_"))
    except ModuleNotFoundError:
        raise UsageError(
            f"{needed_by} needs {package}, which is not installed. Run: pip install {package}"
        ) from None
