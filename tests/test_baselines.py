"""Evaluating functions beside agents, with other options, and with values from `info`."""

import csv
import json
import math
from pathlib import Path

import gyms
import inventory
import numpy as np
import pytest
from inventory_exact import expected_profit
from scipy.stats import ttest_rel
from support import TINY, Countdown, Walk

import multiq
from multiq.envs.infos import Told


class Remembering:
    """An agent as a plain function, which needs telling when an episode begins."""

    def __init__(self, agent):
        self.agent, self.reset = agent, agent.reset

    def __call__(self, observation, mask):
        return self.agent.act(observation, mask=mask)


@pytest.mark.long
@pytest.mark.parametrize("env", [Walk, gyms.Drift])
def test_a_function_plays_the_very_episodes_that_the_agent_does(env):
    settings = {"network.history": 2, "evaluation.info.bonus": "sum", "steps": 40}
    agent = multiq.train(env, settings=TINY | settings, quiet=True)
    result = multiq.evaluate(agent, baseline=Remembering(agent), episodes=40, seed=3)
    assert len(set(zip(result.returns, result.lengths, strict=True))) > 1
    for name in ("scores", "returns", "lengths", "info"):
        np.testing.assert_equal(getattr(result.baseline, name), getattr(result, name))
    assert result.difference == (0, 0, 0)


@pytest.fixture(scope="module")
def depot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depot")
    multiq.train(inventory.Depot, settings=TINY, out=folder, quiet=True)
    return folder


def test_the_command_gives_the_paired_difference(depot, cli):
    asked = (
        "evaluate",
        depot,
        "--trust",
        "--episodes",
        9,
        "--baseline",
        f"{inventory.__file__}:rule_of_thumb",
    )
    found = json.loads(
        cli(*asked, "--json", "--set", "evaluation.info.lost=sum")[1], parse_constant=pytest.fail
    )
    test = ttest_rel(found["scores"], found["baseline"]["scores"])
    mean = found["mean_score"] - found["baseline"]["mean_score"]
    assert [*found["difference"].values()] == pytest.approx([mean, *test.confidence_interval()])
    assert len(found["baseline"]["info"]["lost"]) == 9
    assert f"less the baseline: {mean:+.4g} (95% interval" in cli(*asked)[1]


def test_a_function_alone_earns_what_dynamic_programming_says():
    scores = multiq.evaluate(inventory.rule_of_thumb, env=inventory.Depot, episodes=200).scores
    exact = [
        expected_profit(lambda seen, mask, low=low: inventory.rule_of_thumb(seen, low))
        for low in range(9)
    ]
    assert max(exact) == expected_profit(lambda seen, mask: inventory.rule_of_thumb(seen))
    assert scores.mean() == pytest.approx(max(exact), abs=3 * scores.std() / math.sqrt(200))
    assert expected_profit(lambda seen, mask: 0) == 0 < max(exact) < expected_profit()


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        (lambda observation: 4, "chose 4, which its mask forbids"),
        (lambda observation: 5, "not one of the environment's actions"),
        (lambda observation: None, "chose None"),
        (lambda observation: observation["stok"], "raised KeyError"),
        ("rule", "file.py:name"),
        ("missing.py:rule", "no file"),
    ],
)
def test_a_faulty_baseline_is_named(depot, baseline, message):
    with pytest.raises(multiq.UsageError, match=message):
        multiq.evaluate(depot, baseline=baseline, trust=True)


@pytest.mark.long
@pytest.mark.parametrize(("env", "workers"), [(Countdown, 0), (gyms.Timer, 2)])
def test_evaluation_has_its_own_options(env, workers):
    settings = {"env.options.longest": 1, "evaluation.options.longest": 9, "env.workers": workers}
    agent = multiq.train(env, settings=TINY | settings, steps=40, quiet=True)
    assert np.nanmax(agent.metrics["episode_length"]) == 1
    assert agent.metrics["evaluation_score"][-1] > 2 < agent.result.lengths.max()
    shorter = multiq.evaluate(agent, episodes=30, settings={"evaluation.options.longest": 2})
    assert set(shorter.lengths) == {1, 2}
    with pytest.raises(multiq.UsageError, match=r"evaluation\.options\.NAME"):
        multiq.evaluate(agent, settings={"env.options.longest": 2})


def test_options_or_keys_that_cant_work_are_refused_before_training():
    for changes, message in [
        ({"evaluation.options.nonsense": 1}, "With evaluation.options"),
        ({"evaluation.info.bonsu": "sum"}, "info has 'won', 'bonus'"),
        ({"evaluation.info.bonus": "max"}, "'sum', 'mean' or 'last'"),
        ({"evaluation.info.a,b": "sum"}, "use letters"),
    ]:
        with pytest.raises(multiq.UsageError, match=message):
            multiq.train(Walk, settings=changes)


def test_values_are_gathered_over_the_steps_that_give_them():
    told = Told(*np.zeros((3, 2, 4)))
    for value in (1, np.nan, 5, np.nan):
        told = told.after(np.array([[value] * 3 + [np.nan], [np.nan] * 4]))
    found = told.by_episode({"a": "sum", "b": "mean", "c": "last", "d": "sum"})
    np.testing.assert_equal([*found.values()], [[6, 0], [3, np.nan], [5, np.nan], [np.nan] * 2])


@pytest.mark.long
@pytest.mark.parametrize("workers", [0, 2])
def test_they_are_logged_at_each_evaluation_and_survive_resuming_and_saving(workers, capsys):
    settings = {"env.options": {"shortest": 6, "longest": 6}, "env.workers": workers}
    settings |= {"evaluation.info.lives": "mean", "evaluation.info.never": "last"}
    multiq.train(gyms.Timer, settings=TINY | settings, steps=100, out="run")
    assert "info['never']: never given" in capsys.readouterr().out
    multiq.resume("run", steps=200, trust=True, quiet=True).save("saved")
    rows = list(csv.DictReader(Path("saved/metrics.csv").read_text().splitlines()))
    logged = {row["step"]: float(row["info.lives"]) for row in rows if row["info.lives"]}
    assert logged == pytest.approx(dict.fromkeys(["100", "200"], (9 + 9 + 8 + 8 + 8 + 7) / 6))
    assert np.isnan(multiq.load("saved").metrics["info.never"]).all()
