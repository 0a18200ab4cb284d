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
WORKERS = HERE / "workers"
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


def in_turns(commands: dict[str, list[object]]) -> dict[str, list[float]]:
    """The µs that each worker reports. In turns, so that a slow minute falls on all alike."""
    runs = {name: [] for name in commands}
    for _ in range(REPEATS):
        for name, command in commands.items():
            runs[name].append(1e6 * float(output(*command)))
    return runs


def show(title: str, runs: dict[str, list[float]]) -> None:
    first = statistics.median(next(iter(runs.values())))
    print(f"\n{title}\n{'':28}{'µs':>8}{'range':>20}{'÷ first':>10}{'− first':>10}")
    for name, times in runs.items():
        median, spread = statistics.median(times), f"{min(times):.1f} to {max(times):.1f}"
        print(f"{name:28}{median:>8.1f}{spread:>20}{median / first:>10.2f}{median - first:>10.1f}")


def step() -> None:
    pythons = {"multiq": sys.executable, "rejax": peer_python("rejax"), "sb3": peer_python("sb3")}
    sizes = {
        "multiq": (1_000, 1_000_000),
        "rejax": (100, 1_000, 10_000, 100_000),
        "sb3": (100_000,),
    }
    commands = {
        f"{name}, {size:,}": [pythons[name], WORKERS / f"{name}_step.py", size]
        for name in sizes
        for size in sizes[name]
    }
    show("CartPole: 64 × 64, batches of 32, one copy, one update per step", in_turns(commands))


def buffer() -> None:
    worker = WORKERS / "buffer_cycle.py"
    commands = {"cpprb": [peer_python("cpprb"), worker, "cpprb"]} | {
        f"multiq, {sampling}": [sys.executable, worker, sampling]
        for sampling in ("proportional", "ranked")
    }
    show("500,000 items: add one, sample 32, update their priorities", in_turns(commands))


def methods() -> None:
    changes = {
        "as it is (ranked)": {},
        "uniform": {"replay.sampling": "uniform"},
        "proportional": {"replay.sampling": "proportional"},
        "multi, three members": {"learning.rule": "multi", "learning.members": 3},
    }
    commands = {
        name: [sys.executable, WORKERS / "survey_step.py", json.dumps(settings)]
        for name, settings in changes.items()
    }
    show("A step of survey-flappy with a full buffer", in_turns(commands))


def survey() -> None:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [MULTIQ, "train", "survey-flappy", "--out", folder]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command} failed")
        score = json.loads(Path(folder, "result.json").read_text())["mean_score"]
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"\nmultiq train survey-flappy: {(time.perf_counter() - began) / 60:.1f} minutes, "
        f"at most {peak / 1e9:.2f} GB, {score:.2f} pipes"
    )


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
        timings |= json.loads(output(sys.executable, WORKERS / "multiq_calls.py", folder))
    for name, taken in timings.items():
        print(f"{name:34}{1e3 * taken:>12.3f} ms")


def main() -> None:
    parts = {part.__name__: part for part in (step, flappy, calls, buffer, methods, survey)}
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
