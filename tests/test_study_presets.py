"""The studies that come with multiq, at full size as dry runs and shrunk as real ones."""

import re

import numpy as np
import pytest
from support import ROOT

import multiq
from multiq.config.catalogue import study_paths
from multiq.config.validation import as_dotted
from multiq.studies.expanding import expand
from multiq.studies.request import read_request

# Step sizes × methods × seeds.
RUNS = {
    "flappy-methods": 19 * 10,
    "flappy-networks": 11 * 10,
    "maze-variants": 3 * 10,
    "pong-as-surveyed": 3 * 10,
    "pong-variants": 3 * 10,
    "survey-boost": 2 * 10,
    "survey-figure-3": 40,
    "survey-figure-4": 5 * 10,
    "survey-figure-5": 5 * 10,
    "survey-figure-6": 3 * 6 * 10,
    "survey-table-2": 3 * 37 * 10,
    "survey-table-3": 3 * 38 * 10,
    "survey-table-4": 3 * 6 * 10,
    "survey-table-5": 5 * 6 * 10,
}


def methods(name):
    expanded = expand(read_request(name, {}))[0]
    return {m.name: as_dotted(next(iter(m.trials.values()))[0].settings) for m in expanded}


@pytest.mark.long
@pytest.mark.parametrize("name", study_paths())
def test_a_full_size_study_passes_a_dry_run_for_a_cluster(name, cli):
    status, printed, _ = cli("study", name, "--dry-run", "--on", "slurm")
    assert (status, printed.splitlines()[-1]) == (
        0,
        f"{RUNS[name]:,} of {RUNS[name]:,} runs to do.",
    )


@pytest.mark.parametrize("name", ["survey-table-2", "survey-table-3"])
def test_the_ablations_change_every_setting_of_table_1(name):
    table = (ROOT / "docs/survey.md").read_text().partition("## Its table 1")[2].partition("##")[0]
    named = set(re.findall(r"`([a-z]+\.[a-z_.12]+)`", table))
    first, *others = methods(name).values()
    changed = {key for other in others for key in other if other[key] != first.get(key)}
    assert len(named) >= 28
    assert named <= changed


@pytest.mark.parametrize(
    ("name", "game"),
    [("survey-table-4", "FlappyBird"), ("survey-figure-6", "Pong"), ("survey-table-5", "Raycast")],
)
def test_the_six_variants_are_the_surveys(name, game):
    keys = ("learning.rule", "learning.members", "learning.target_blend", "learning.optimizer")
    found = methods(name)
    assert all(game in settings["env.id"] for settings in found.values())
    assert {n.partition(", ")[2]: tuple(map(found[n].get, keys)) for n in found} == {
        "DQN": ("max", 1, 0, "adam"),
        "DDQN": ("max", 1, 1, "adam"),
        "MDQN2 1.0": ("multi", 2, 1, "adam"),
        "MDQN2 0.0": ("multi", 2, 0, "adam"),
        "MDQN3 1.0": ("multi", 3, 1, "adam"),
        "MDQN3 0.0": ("multi", 3, 0, "adam"),
    }


@pytest.mark.manual
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.optimised] * ("table-5" in n)) for n in study_paths()],
)
def test_a_shrunk_study_trains_every_method(name):
    tiny = {"learning.warmup": 64, "replay.capacity": 5_000, "env.step_limit": 20}
    tiny |= {"evaluation": {"episodes": 1, "final_episodes": 1, "interval": 10_000}}
    steps = 8_192 if name.startswith(("flappy", "maze", "pong-variants")) else 128
    study = multiq.study(name, seeds=1, steps=steps, settings=tiny, quiet=True)
    assert study.results["status"].tolist() == len(methods(name)) * ["finished"]
    for method in study.results["method"]:
        loss = multiq.load(study.run(method, 0)).metrics["loss"]
        assert np.isfinite(loss).any() or "warmup" in method
