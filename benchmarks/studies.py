"""How long a study takes to run, to plan and to summarise."""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from harness import MULTIQ, seconds

RUNS, STEPS = 20, 400_000
LOOP = f"""
import multiq, sys
for seed in range({RUNS}):
    multiq.train("flappy", steps={STEPS}, seed=seed, out=f"{{sys.argv[1]}}/{{seed}}", quiet=True)
"""


def study() -> None:
    print(f"\n{RUNS} runs of flappy, of {STEPS:,} steps each\n{'':36}{'seconds':>8}{'÷ first':>10}")
    with tempfile.TemporaryDirectory() as folder:
        short = "flappy", "--steps", STEPS, "--out"
        asked = MULTIQ, "study", "--seeds", RUNS, *short
        timings = {
            "multiq study": seconds(*asked, f"{folder}/a"),
            "multiq study, in one process": seconds(
                *asked, f"{folder}/b", "--set", "study.local.processes=1"
            ),
            "a loop over multiq.train": seconds(sys.executable, "-c", LOOP, f"{folder}/c"),
            "multiq train, for each seed": sum(
                seconds(MULTIQ, "train", *short, f"{folder}/{seed}", "--seed", seed)
                for seed in range(RUNS)
            ),
        }
    for name, taken in timings.items():
        print(f"{name:36}{taken:>8.1f}{taken / timings['multiq study']:>10.2f}")


def large_study() -> None:
    print(f"\n5,000 runs, in seconds\n{'':28}{'dry run':>10}{'summary':>10}")
    for methods in (5, 500, 5_000):
        with tempfile.TemporaryDirectory() as folder:
            rates = [round(1e-3 + 1e-7 * n, 8) for n in range(methods)]
            asked = MULTIQ, "study", "flappy", "--out", folder, "--seeds", 5_000 // methods
            asked += "--set", f"study.grid.learning.learning_rate={rates}"
            planning = statistics.median(seconds(*asked, "--dry-run") for _ in range(3))
            make_up_outcomes(folder, rates, 5_000 // methods)
            name = f"{methods:,} methods × {5_000 // methods:,}"
            print(f"{name:28}{planning:>10.2f}{seconds(*asked):>10.2f}")


def make_up_outcomes(folder: str, rates: list[float], seeds: int) -> None:
    """Random scores stand in for training, so that the command has only to summarise."""
    import multiq

    grid, rng = {"study.grid": {"learning.learning_rate": rates}}, random.Random(0)
    planned = multiq.study(
        "flappy", seeds=seeds, out=folder, settings=grid, dry_run=True, quiet=True
    )
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "study.json").write_text(planned.design.model_dump_json())
    for record in planned.records.compared:
        Path(folder, record.folder).mkdir(parents=True)
        scores = {name: rng.gauss(100, 10) for name in ("final", "best", "area", "minutes")}
        outcome = json.dumps({"status": "finished"} | scores)
        Path(folder, record.folder, "study-outcome.json").write_text(outcome)
