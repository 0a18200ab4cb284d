"""What a study reports, from outcomes that are made up so that its figures are known."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from studying import command, finish, planned, with_outcomes

import multiq
from multiq.studies.outcomes import Outcome

DIVERGED = Outcome(status="diverged", cause="A NaN.")
FAILED = Outcome(status="failed", cause="The disk is full.")


def made_up(scores, **table):
    """`scores` has a list for each method, or a table of them by environment."""
    variants = {name: {"learning.l2": n} for n, name in enumerate(scores) if name != "base"}
    first = scores["base"]
    if isinstance(first, dict):
        envs = {env: {"env.options.edge": 2 + n} for n, env in enumerate(first)}
        table["envs"] = {env: envs[env] | table.get("envs", {}).get(env, {}) for env in envs}
        first = next(iter(first.values()))

    def outcome(run):
        own = scores[run.method.name]
        return (own[run.env] if isinstance(own, dict) else own)[run.seed]

    return with_outcomes(planned({"seeds": len(first), "variants": variants} | table), outcome)


def row(study, method):
    index = study.comparison["method"].tolist().index(method)
    return {name: column[index].item() for name, column in study.comparison.items()}


def read(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_figures_and_the_words():
    study = made_up(
        {"base": [1, 2, 3, 4, 10], "up": [11, 12, 13, 14, 15], "near": [2, 3, 4, 5, 11]}
    )
    assert study.comparison["method"].tolist() == ["up", "near", "base"]
    base, near, up = (row(study, name) for name in ("base", "near", "up"))
    expected = {"mean": 4, "maximum": 10, "variance": 12.5, "minutes": 2, "iqm": 3, "runs": 5}
    assert {name: base[name] for name in expected} == expected
    assert 1 <= base["iqm_low"] < 3 < base["iqm_high"] <= 10
    assert (up["beats_baseline"], up["p_value"]) == (1, pytest.approx(2 * 2 / 252))
    assert near["beats_baseline"] == pytest.approx((1.5 + 2.5 + 3.5 + 4 + 5) / 25)
    assert "up is better than base (p = 0.016)." in str(study)
    assert f"can't tell near from base. About {near['seeds_needed']:.0f} seeds" in str(study)

    narrowing = study.narrowing("base")
    assert narrowing["seeds"].tolist() == [2, 3, 4, 5]
    assert narrowing["variance"] == pytest.approx([0.5, 1, 5 / 3, 12.5])
    assert re.search(r"IQM from the first +2 seeds +5 seeds\nup +11.5 \(11 to 12\)", str(study))


@pytest.mark.parametrize(("metric", "scores"), [("best", [5, 7]), ("area", [2, 3])])
def test_the_metric_picks_the_score(metric, scores):
    assert made_up({"base": [4, 6]}, metric=metric).scores("base").tolist() == scores


def test_too_few_seeds_are_called_so():
    text = str(made_up({"base": [1, 2, 3], "up": [11, 12, 13]}))
    assert "too few seeds to decide anything" in text
    assert "at least 4 seeds" in text
    assert "is better" not in text
    assert "too few seeds" in str(made_up({"base": [1], "up": [2]}))


def test_environments_weigh_alike_whatever_their_units():
    scores = {
        "base": {"small": [0, 0.5], "large": [3_000, 5_000]},
        "other": {"small": [1, 1], "large": [1_000, 2_000]},
    }
    study = made_up(scores)
    assert [row(study, name)["mean"] for name in scores] == [(0.25 + 0.75) / 2, (1 + 0.125) / 2]
    assert row(study, "other")["beats_baseline"] == 0.5
    assert study.scores("other", "large").tolist() == [1_000, 2_000]
    assert re.search(r"\nbase +0.25 +4,000\n", str(study))
    given = made_up(scores, envs={"large": {"score_range": [0, 10_000]}})
    assert row(given, "base")["mean"] == pytest.approx((0.25 + 0.4) / 2)
    with pytest.raises(multiq.UsageError, match="no environment"):
        study.scores("other")


def test_no_run_is_left_out_in_silence():
    scores = {
        "base": [1, 2, 3, 4],
        "wild": [9, 9, DIVERGED, DIVERGED],
        "unlucky": [8, 8, 8, FAILED],
        "late": [7, 7, 7, None],
        "lost": 4 * [FAILED],
    }
    study = made_up(scores)
    found = {name: [row(study, name)[key] for key in ("runs", "mean")] for name in scores}
    expected = {"base": [4, 2.5], "wild": [4, 5], "unlucky": [3, 8], "late": [3, 7]}
    np.testing.assert_equal(found, expected | {"lost": [0, np.nan]})
    assert row(study, "late")["verdict"] == "unfinished"
    for words in ("2 runs diverged", "seed-2: A NaN.", "5 runs failed", "disk is full", "3 of 4"):
        assert words in str(study)
    assert "Unfinished: 1 of 20 runs." in str(study)
    study.write_tables()
    wild = [r for r in read(study.path / "results.csv") if r["method"] == "wild"]
    assert [(r["seed"], r["score"], r["status"], r["cause"]) for r in wild[1:3]] == [
        ("1", "9.0", "finished", ""),
        ("2", "", "diverged", "A NaN."),
    ]


@pytest.mark.parametrize("outcome", [None, FAILED, DIVERGED, 0.0])
def test_a_study_with_nothing_to_compare_still_prints(outcome):
    alike = {"a": 5 * [outcome], "b": 5 * [outcome]}
    text = str(made_up({"base": alike, "other": alike}))
    assert "other" in text
    assert not re.search("is better|is worse|nan", text)


def test_a_name_stays_text_in_a_spreadsheet_and_in_the_folder():
    names = ["=SUM(A1)", "../up", " @x", '[red]é, "b"']
    study = made_up({"base": [-1.5]} | {name: [0.0] for name in names})
    study.write_tables()
    rows = read(study.path / "results.csv")
    assert [r["method"] for r in rows] == ["base", "'=SUM(A1)", "../up", "' @x", names[3]]
    assert (rows[0]["score"], rows[1]["learning.l2"], rows[1]["method_mean"]) == (
        "-1.5",
        "1",
        "0.0",
    )
    assert len(read(study.path / "comparison.csv")) == 5
    assert {study.run(name, 0).parent.parent for name in names} == {study.path}
    assert all(name in str(study) for name in names)


def test_tuning_picks_on_its_own_seeds_and_reports_others():
    def outcome(run):
        gamma = run.candidate.drawn["learning.gamma"]
        if run.seed < 4:
            return gamma
        return DIVERGED if gamma == 0.9 and run.seed % 2 else 100 + gamma

    tuning = {"trials": 12, "seeds": 2, "ranges": {"learning.gamma": [0.5, 0.7, 0.9]}}
    dry = planned({"seeds": 4, "tuning": tuning})
    assert not with_outcomes(dry, lambda run: None).records.compared[0].candidate
    study = with_outcomes(dry, outcome)
    assert study.scores("base").tolist() == 4 * [0.7]
    assert set(study.tuning["learning.gamma"]) == {0.5, 0.7, 0.9}
    assert "base: learning.gamma=0.7" in str(study)
    assert "100" not in re.sub(r"seed-\d+|-[0-9a-f]{12}", "", str(study))


def test_the_command_shows_a_folder(cli):
    study = made_up({"base": [1, 2]})
    assert cli("study", study.path)[:2] == (0, f"{study}\n")


def test_a_terminal_without_a_sign_still_gets_the_comparison(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "1 method \\xd7 2 seeds" in finish(command("study", made_up({"base": [1, 2]}).path))[0]


def test_a_folder_that_is_no_study_of_ours_is_named():
    study = made_up({"base": [1, 2]})
    (study.run("base", 1) / "study-outcome.json").write_text("{")
    assert "Can't read" in str(multiq.load_study(study.path))
    design = json.loads((study.path / "study.json").read_text())
    escaping = json.dumps(design).replace('"folder": "', '"folder": "../')
    for text, message in ((escaping, "damaged"), ('{"format_version": 99}', "Upgrade")):
        (study.path / "study.json").write_text(text)
        with pytest.raises(multiq.UsageError, match=message):
            multiq.load_study(study.path)
    with pytest.raises(multiq.UsageError, match="not a study"):
        multiq.load_study(".")
