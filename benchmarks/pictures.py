"""How long pictures and reports take, and what the maze's pictures show."""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from harness import MULTIQ, WORKERS, output, seconds
from studies import make_up_outcomes

TURNS = 3


def pictures() -> None:
    print("\nPictures and reports, in seconds")
    with tempfile.TemporaryDirectory() as folder:
        flappy, maze, study = (Path(folder, name) for name in ("flappy", "maze", "study"))
        output(MULTIQ, "train", "flappy", "--out", flappy)
        output(MULTIQ, "train", "maze", "--out", maze, "--steps", 200_000)
        make_up_outcomes(str(study), [round(1e-3 + 1e-5 * n, 6) for n in range(50)], 10)
        for run in study.glob("*/seed-*"):
            shutil.copy(flappy / "metrics.csv", run)
        compiled = float(output(sys.executable, WORKERS / "q_map.py", flappy))
        print(f"{'a compiled Q-map of flappy':32}{compiled:>8.3f}")
        asked = [(kind, flappy) for kind in ("qmap", "video", "report")]
        asked += [(kind, maze) for kind in ("qmap", "gradcam", "report")] + [("report", study)]
        for command, run in asked:
            taken = statistics.median(seconds(MULTIQ, command, run) for _ in range(TURNS))
            size = (run / "report.html").stat().st_size if command == "report" else 0
            print(
                f"{f'multiq {command} {run.name}':32}{taken:>8.2f}",
                f"{size / 1e6:.2f} MB" * (size > 0),
            )


def maze_pictures() -> None:
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            output(MULTIQ, "train", "maze", "--seed", seed, "--out", folder)
            print(f"\nmaze, seed {seed}")
            print(output(sys.executable, WORKERS / "maze_pictures.py", folder))
