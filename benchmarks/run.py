"""Every timing in the manual. `make benchmark` runs all parts, and `ONLY=step` one.

Each measurement is its own process, pinned to one core. Leave the machine otherwise idle.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
MULTIQ = Path(sys.executable).with_name("multiq")
REPEATS = 5
# The preset was tuned on seeds 100 to 123.
REPORTED_SEEDS = range(10)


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


def step() -> None:
    pythons = {"multiq": sys.executable, "rejax": peer_python("rejax"), "sb3": peer_python("sb3")}
    sizes = {
        "multiq": (1_000, 1_000_000),
        "rejax": (100, 1_000, 10_000, 100_000),
        "sb3": (100_000,),
    }
    runs = {(name, size): [] for name in sizes for size in sizes[name]}
    # In turns, so that a slow minute on the machine falls on all alike.
    for _ in range(REPEATS):
        for (name, size), times in runs.items():
            worker = HERE / "workers" / f"{name}_step.py"
            times.append(1e6 * float(output(pythons[name], worker, size)))
    ours = statistics.median(runs["multiq", 1_000])
    print("\nCartPole: 64 × 64, batches of 32, one copy, one update per step")
    print(f"{'':8}{'buffer':>10}{'µs/step':>10}{'range':>18}{'÷ multiq at 1,000':>20}")
    for (name, size), times in runs.items():
        median, spread = statistics.median(times), f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:8}{size:>10,}{median:>10.1f}{spread:>18}{median / ours:>20.2f}")


def flappy() -> None:
    print("\nmultiq train flappy: the whole command, and its mean over 100 fresh episodes")
    times, scores = [], []
    for seed in REPORTED_SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            times.append(seconds(MULTIQ, "train", "flappy", "--seed", seed, "--out", folder))
            scores.append(json.loads(Path(folder, "result.json").read_text())["mean_score"])
        print(f"seed {seed}: {times[-1]:.1f} s, {scores[-1]:.2f} pipes")
    for unit, values in (("seconds", times), ("pipes", scores)):
        mean, deviation = statistics.mean(values), statistics.stdev(values)
        print(
            f"{unit}: mean {mean:.2f}, sd {deviation:.2f}, {min(values):.2f} to {max(values):.2f}"
        )


def calls() -> None:
    print("\nCommands and calls on a trained Flappy Bird run")
    with tempfile.TemporaryDirectory() as folder:
        output(MULTIQ, "train", "flappy", "--out", folder)
        commands = {
            "multiq --help": ["--help"],
            "multiq settings": ["settings"],
            "multiq evaluate": ["evaluate", folder],
            "multiq evaluate --episodes 1000": ["evaluate", folder, "--episodes", 1000],
        }
        timings = {
            name: statistics.median(seconds(MULTIQ, *arguments) for _ in range(REPEATS))
            for name, arguments in commands.items()
        }
        timings |= json.loads(output(sys.executable, HERE / "workers" / "multiq_calls.py", folder))
    for name, taken in timings.items():
        print(f"{name:34}{1e3 * taken:>12.3f} ms")


def main() -> None:
    parts = {part.__name__: part for part in (step, flappy, calls)}
    chosen = sys.argv[1:] or list(parts)
    if not set(chosen) <= parts.keys():
        sys.exit(f"Choose from: {', '.join(parts)}")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    else:
        print("This system can't pin a process, so the peers may use several cores.")
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    print(f"Python {sys.version.split()[0]}, JAX {version('jax')}")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
