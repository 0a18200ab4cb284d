"""The manual's code runs, its links lead somewhere, and its reference matches the schema."""

import math
import re
import runpy
import sys
import types
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from gyms import Spot
from support import ROOT

import multiq
from multiq.config.sources import resolve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_page(page, monkeypatch):
    """A block that opens with `# name.py` or `# name.toml` is saved. Other Python is run."""
    script = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for code in blocks(page, "(?:python|toml)"):
        if name := re.match(r"# (\w+\.(?:py|toml))\n", code):
            Path(name[1]).write_text(code)
        else:
            exec(code, vars(script))
    return script


@pytest.mark.optimised
def test_the_readme_masters_flappy_bird(monkeypatch):
    script = run_page(ROOT / "README.md", monkeypatch)
    assert script.agent.result.mean_score >= 250
    assert script.action in (0, 1)


@pytest.mark.long
@pytest.mark.optimised
def test_the_page_on_environments_finds_the_way_along_the_corridor(monkeypatch):
    script = run_page(ROOT / "docs/environments.md", monkeypatch)
    assert script.agent.q_values(4).tolist() == pytest.approx([0.81, 1], abs=0.05)


@pytest.mark.long
@pytest.mark.optimised
def test_the_page_on_gymnasium_beats_every_fixed_stock_level(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    script = run_page(ROOT / "docs/gymnasium.md", monkeypatch)

    def mean_profit(policy):
        env, total = script.Shop(), 0
        for seed in range(300):
            observation, info = env.reset(seed=seed)
            for _ in range(28):
                observation, reward, _, _, info = env.step(policy(observation, info["action_mask"]))
                total += reward
        return total / 300

    fixed = [mean_profit(lambda o, _, n=n: min(n - int(o["stock"][0]), 4)) for n in range(9)]
    assert mean_profit(lambda seen, mask: script.agent.act(seen, mask=mask)) > 1.05 * max(fixed)
    assert script.env.day == 28


@pytest.mark.long
def test_the_pages_on_pictures_and_atari_run(monkeypatch):
    pytest.importorskip("ale_py")
    run_page(ROOT / "docs/pictures.md", monkeypatch)
    settings = {"network.encoder": "encoders.py:Pooled", "network.encoder_options.width": 2}
    settings |= {"steps": 16, "learning.warmup": 0, "env.step_limit": 5}
    agent = multiq.train(Spot, settings=settings, quiet=True)
    assert agent.policy.network.eyes.width == 2 * 4 * 4

    brief = {"env.copies": 1, "env.step_limit": 5, "replay.capacity": 100}
    multiq.train(
        "atari-pong",
        steps=9,
        settings=brief | {"evaluation.final_episodes": 1},
        out="runs/atari-pong",
    )
    assert -21 <= run_page(ROOT / "docs/atari.md", monkeypatch).score < -15


def test_the_page_on_training_runs(monkeypatch):
    script = run_page(ROOT / "docs/training.md", monkeypatch)
    assert script.agent.settings.learning.gamma == 0.98
    assert len(script.result.scores) == 20


def test_the_page_on_flappy_bird_runs(monkeypatch):
    script = run_page(ROOT / "docs/flappy-bird.md", monkeypatch)
    assert script.picture.shape == (512, 288, 3)


def test_the_pages_on_pong_and_the_maze_run(monkeypatch):
    assert run_page(ROOT / "docs/pong.md", monkeypatch).info == {"score": 4}
    assert np.shape(run_page(ROOT / "docs/maze.md", monkeypatch).state["grid"]) == (15, 15)


def test_the_page_on_curricula_has_three_levels(monkeypatch):
    run_page(ROOT / "docs/curricula.md", monkeypatch)
    assert len(resolve("growing.toml", {}).curriculum.options_by_level()) == 3


@pytest.mark.long
@pytest.mark.optimised
def test_the_page_on_adding_a_game_catches_every_fruit(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    script = run_page(ROOT / "docs/adding-a-game.md", monkeypatch)
    assert script.agent.result.mean_score == 1
    assert script.picture[130, 90].tolist() == [230, 40, 40]
    script.agent.save("caught")
    assert next(multiq.video("caught", trust=True).images()).height >= 320
    assert script.env.step(1)[1:] == (1, True, False, {"score": 1})


@pytest.mark.long
@pytest.mark.optimised
def test_short_runs_of_the_presets_learn_pong_and_the_maze():
    # Random play scores about −11 and 0.35.
    assert multiq.train("pong", steps=6_000_000, quiet=True).result.mean_score > -3
    brief = {"evaluation.final_episodes": 128}
    assert multiq.train("maze", steps=500_000, settings=brief, quiet=True).result.mean_score > 0.6


def test_the_page_on_methods_trains_with_a_rule_of_its_own(monkeypatch):
    script = run_page(ROOT / "docs/methods.md", monkeypatch)
    assert script.agent.settings.learning.rule.endswith("mine.py:mellow")
    assert script.agent.metrics["loss"][-1] > 0
    at = types.SimpleNamespace(target=jnp.array([0, jnp.log(3.0), -jnp.inf]))
    assert float(runpy.run_path("mine.py")["mellow"](at)) == pytest.approx(math.log(2))


@pytest.mark.long
@pytest.mark.optimised
def test_the_pages_on_studies_run(monkeypatch, cli):
    script = run_page(ROOT / "docs/studies.md", monkeypatch)
    assert script.study.results["status"].tolist() == 10 * ["finished"]
    assert cli("study", "tuned.toml", "--dry-run")[1].endswith("350 of 350 runs to do.\n")
    run_page(ROOT / "docs/clusters.md", monkeypatch)
    assert cli("study", "big.toml", "--on", "slurm", "--dry-run")[0] == 0


@pytest.mark.long
@pytest.mark.optimised
def test_the_pages_on_seeing_and_reports_run(monkeypatch):
    values = run_page(ROOT / "docs/seeing.md", monkeypatch).picture.values[0]
    # The corridor to the gap, against the pipe above it and below it.
    assert values[190, 96] > max(values[60, 96], values[340, 96]) + 2
    script = run_page(ROOT / "docs/reports.md", monkeypatch)
    assert Path("paper/learning-curve.svg").exists()
    assert script.stopped.step < script.stopped.settings.steps


@pytest.mark.long
@pytest.mark.optimised
def test_the_worked_example_beats_the_rule_of_thumb_and_ships(monkeypatch):
    pytest.importorskip("jax2onnx")
    script = run_page(ROOT / "docs/inventory.md", monkeypatch)
    assert script.share > 0.95
    assert script.result.difference.low > 0
    # On a Friday, with little stock and the lowest price.
    assert script.cases == 4


def test_the_page_on_the_buffer_runs(monkeypatch):
    script = run_page(ROOT / "docs/replay-buffer.md", monkeypatch)
    assert (len(script.buffer), script.batch.data["observation"].shape) == (9, (32, 4))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_setting_that_a_page_names_exists(page):
    sections = "env|network|learning|shaping|curriculum|exploration|replay|evaluation|start|output"
    named = set(re.findall(rf"`((?:{sections})\.\w+)[`. ]", page.read_text()))
    assert named <= multiq.settings().keys()


def test_the_results_page_has_the_tables_of_the_kept_results():
    tables, page = (
        runpy.run_path(ROOT / "results/tables.py"),
        (ROOT / "docs/results.md").read_text(),
    )
    # Student's t is 4.303 for three seeds.
    assert tables["estimate"](np.array([10.0, 20, 30])) == "20.0 (−4.8 to 44.8)"
    assert [table for table in tables["tables"]() if table not in page] == []


def test_a_kept_run_that_diverged_counts_as_the_lowest():
    rows = ["method,status,final", "a,finished,3", "a,diverged,", "b,finished,2", "b,finished,5"]
    Path("results.csv").write_text("\n".join(rows))
    scores = runpy.run_path(ROOT / "results/tables.py")["read"](Path.cwd(), "final")
    assert {name: own.tolist() for name, own in scores.items()} == {"a": [3, 2], "b": [2, 5]}


def test_the_settings_page_is_current(cli):
    assert (ROOT / "docs/settings.md").read_text() == cli("settings", "--markdown")[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
