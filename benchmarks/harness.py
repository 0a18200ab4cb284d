"""Running and timing the benchmarks' processes."""

import os
import statistics
import subprocess
import sys
import time
import venv
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).parent
WORKERS = HERE / "workers"
MULTIQ = Path(sys.executable).with_name("multiq")
REPEATS = 5
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def output(*command: object) -> str:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr}")
    return process.stdout


def seconds(*command: object) -> float:
    began = time.perf_counter()
    output(*command)
    return time.perf_counter() - began


def peer_python(name: str) -> Path:
    """A peer's own virtual environment, made again when its pins or this Python change."""
    folder, pins = HERE / ".peers" / name, HERE / "peers" / f"{name}.txt"
    python, stamp = folder / "bin" / "python", folder / "installed"
    wanted = sys.version + pins.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {name} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        output(python, "-m", "pip", "install", "-r", pins.with_suffix(".in"), "-c", pins)
        stamp.write_text(wanted)
    return python


def in_turns(commands: dict[str, list[object]], turns: int = REPEATS) -> dict[str, list[float]]:
    """The µs that each worker reports. In turns, so that a slow minute falls on all alike."""
    runs = {name: [] for name in commands}
    for _ in range(turns):
        for name, command in commands.items():
            runs[name].append(1e6 * float(output(*command)))
    return runs


def in_lockstep(commands: dict[str, list[object]], turns: int) -> dict[str, list[float]]:
    """The same for workers that are slow to start, and that time one stretch for each line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        workers = {
            n: stack.enter_context(subprocess.Popen(c, **pipes)) for n, c in commands.items()
        }
        if any(worker.stdout.readline() != "ready\n" for worker in workers.values()):
            sys.exit("A worker failed to start")
        runs = {name: [] for name in workers}
        for _ in range(turns):
            for name, worker in workers.items():
                worker.stdin.write("\n")
                runs[name].append(1e6 * float(worker.stdout.readline()))
    return runs


def show(title: str, runs: dict[str, list[float]]) -> None:
    first = statistics.median(next(iter(runs.values())))
    print(f"\n{title}\n{'':28}{'µs':>8}{'range':>20}{'÷ first':>10}{'− first':>10}")
    for name, times in runs.items():
        median, spread = statistics.median(times), f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:28}{median:>8.1f}{spread:>20}{median / first:>10.2f}{median - first:>10.1f}")


def use_cores(count: int) -> None:
    """Pin this process, and so those that it starts."""
    if CORES:
        os.sched_setaffinity(0, CORES[-count:])
    else:
        print("This system can't pin a process, so every core may be used.")
