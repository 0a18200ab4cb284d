"""Progress: a bar in a terminal or a notebook, and elsewhere plain lines on standard error."""

import html
import math
import sys
import time
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_BARS = 5.0, 0.2


def in_notebook() -> bool:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel")


class Display:
    def __init__(self, step: int, total: int, *, quiet: bool) -> None:
        self._first, self._total = step, total
        self._console = Console(stderr=True, quiet=quiet, force_jupyter=False)
        self._in_cell = not quiet and in_notebook()
        self._live = not (quiet or self._in_cell) and self._console.is_interactive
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
        if self._in_cell:
            # One output that is rewritten, which needs no widgets and stays in the saved notebook.
            display = sys.modules["IPython"].display.display
            self._cell = display(
                self._for_cell(self._first, "compiling"), raw=True, display_id=True
            )
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, step: int, score: str) -> None:
        now = time.perf_counter()
        # Timed from the first step that is reported, so compiling doesn't count against the speed.
        if self._origin is None and step > self._first:
            self._origin = now, step
            self._last_shown = max(self._last_shown, now - SECONDS_BETWEEN_LINES + 1)
        began, first_step = self._origin or (now, step)
        pause = SECONDS_BETWEEN_BARS if self._live or self._in_cell else SECONDS_BETWEEN_LINES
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
        elif self._in_cell:
            self._cell.update(self._for_cell(step, text), raw=True)
        else:
            self._console.out(f"step {text}", highlight=False)

    def _for_cell(self, step: int, text: str) -> dict[str, Any]:
        bar = f'<progress value="{step}" max="{self._total}"></progress>'
        label = f'<span style="white-space: pre-wrap">{html.escape(text)}</span>'
        return {"text/html": f"{bar} {label}", "text/plain": text}
