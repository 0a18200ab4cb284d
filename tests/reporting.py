"""A run and a study to report on, whose names would do harm if they were not kept as text."""

import numpy as np
from studying import planned, with_outcomes

from multiq.studies.outcomes import Outcome

NAMES = ["<script>alert(1)</script>", "$x_1$", r"_100% \& $\frac$", "=SUM(A1)"]


def hostile_study(unfinished=False):
    table = {
        "seeds": 6,
        "variants": {name: {"learning.l2": 1 + index} for index, name in enumerate(NAMES)},
        "ablate": {"learning.n_step": [10, 1]},
        "envs": {NAMES[0]: {}, NAMES[2]: {"env.options.edge": 2}},
    }
    rng = np.random.default_rng(0)

    def outcome(run):
        if unfinished and run.seed > 2:
            return None
        if (run.method.name, run.seed) == ("$x_1$", 1):
            return Outcome(status="failed", cause="<img src=x onerror=alert(1)>")
        return float(len(run.method.name) + rng.normal())

    study = with_outcomes(planned(table), outcome)
    for run in study.records.compared:
        if run.outcome.status == "finished":
            rows = "".join(f"{step},{run.score * step / 400}\n" for step in (100, 200, 400))
            (study.path / run.folder / "metrics.csv").write_text(f"step,evaluation_score\n{rows}50")
    return study
