"""Progress on standard error: a bar in a terminal, and plain lines elsewhere."""

import math
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 5.0


class Display:
    def __init__(self, step: int, total: int, *, quiet: bool) -> None:
        self._total = total
        self._console = Console(stderr=True, quiet=quiet)
        self._live = not quiet and (self._console.is_interactive or self._console.is_jupyter)
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,
            redirect_stdout=False,
            expand=True,
            disable=not self._live,
        )
        self._task = self._bar.add_task("compiling", total=total, completed=step)
        self._origin: tuple[float, int] | None = None
        self._last_shown = -math.inf

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, step: int, score: str) -> None:
        now = time.perf_counter()
        # Timed from the first report, so that compiling doesn't count against the speed.
        if self._origin is None:
            self._origin, self._last_shown = (now, step), now - SECONDS_BETWEEN_LINES + 1
        began, first_step = self._origin
        pause = 0.1 if self._live else SECONDS_BETWEEN_LINES
        if step < self._total and now - self._last_shown < pause:
            return
        self._last_shown = now
        fields = [f"{step:,}/{self._total:,}", score]
        if step > first_step:
            speed = (step - first_step) / (now - began)
            left = timedelta(seconds=math.ceil((self._total - step) / speed))
            fields += [f"{speed:,.0f} steps/s", f"{left} left"]
        text = "  ".join(fields)
        if self._live:
            self._bar.update(self._task, completed=step, description=text, refresh=True)
        else:
            self._console.out(f"step {text}", highlight=False)
