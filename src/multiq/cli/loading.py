"""Importing the library for a command."""

import gc
import sys
from typing import Any

import multiq


def library(name: str) -> Any:
    """The public function of this name.

    The objects that importing makes all stay. Keeping the collector away from them, then and
    at exit, saves half a second.
    """
    if "jax" in sys.modules:
        return getattr(multiq, name)
    gc.disable()
    try:
        return getattr(multiq, name)
    finally:
        gc.freeze()
        gc.enable()
        # A large study's plan is many more.
        gc.set_threshold(20_000)
