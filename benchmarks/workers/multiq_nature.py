"""multiq with the Atari report's settings: a stretch's seconds per step, for each line read."""

import sys
import time

import multiq
from multiq.training.run import Run

WARMUP, STRETCH = 10_000, 200

log, began = Run._log, None


def log_and_wait(run: Run, *arguments: object) -> None:
    global began
    log(run, *arguments)
    # The first stretch after the warm-up includes compiling.
    if run.step > WARMUP:
        print((time.perf_counter() - began) / STRETCH if began else "ready", flush=True)
        if not sys.stdin.readline():
            sys.exit()
        began = time.perf_counter()


Run._log = log_and_wait
multiq.train("atari-report", settings={"output.log_interval": STRETCH}, quiet=True)
