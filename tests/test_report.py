"""What the reports hold. `test_browser.py` looks at them in Chromium."""

import html
import re
import shutil
import time
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from reporting import NAMES, hostile_study
from studying import WALK, planned, with_outcomes
from support import ROOT, SHORT

import multiq
from multiq.explain.figures import as_bytes
from multiq.reporting.contents import Table
from multiq.reporting.latex import as_latex
from multiq.runs import files

CURVES = {"learning-curve", "scores", "loss", "predicted-and-real"}


def test_a_runs_report_plots_its_own_numbers(cli):
    agent = multiq.train("flappy", settings=SHORT, out="run", quiet=True)
    assert cli("report", "run", "--figures", "pdf")[:2] == (0, "run/report.html\n")
    names = CURVES | {"q-map", "q-maps"}
    assert {path.name for path in Path("run/figures").iterdir()} == {f"{n}.pdf" for n in names} | {
        "table.tex"
    }
    page = Path("run/report.html").read_text()
    assert page.count("<img") == len(names) + 1
    assert re.search(r"env.copies</td><td>4</td><td>16<", page)

    report = multiq.report(agent)
    assert (report.path, report.figures.keys()) == (None, names)
    assert f"\n{agent.result.mean_score:.4g} & " in report.latex
    predicted, real = report.figures["predicted-and-real"].axes[0].lines
    evaluated = ~np.isnan(agent.metrics["real_return"])
    np.testing.assert_array_equal(real.get_ydata(), agent.metrics["real_return"][evaluated])
    np.testing.assert_array_equal(predicted.get_xdata(), np.arange(400, 4_001, 400))


def test_a_run_that_is_still_going_has_a_report_at_any_row_however_slow_the_disk(monkeypatch):
    pages, write = {}, files.write_arrays
    monkeypatch.setattr(files, "write_arrays", lambda *given: time.sleep(0.1) or write(*given))

    def look(row):
        if row["step"] in (4, 104):
            pages[row["step"]] = multiq.report("run", trust=True)

    multiq.train("support:Walk", settings=WALK, out="run", callback=look, quiet=True)
    assert "no checkpoint yet" in pages[4].html
    assert "has taken 104 of 400 steps" in pages[104].html
    assert "q-map" in pages[104].figures


def test_without_trust_a_report_imports_nothing_and_says_why_it_has_no_pictures():
    Path("sim.py").write_text("from support import Walk\nopen('imported', 'w').close()\n")
    multiq.train("sim.py:Walk", settings=WALK | {"env.id": "sim.py:Walk"}, out="run", quiet=True)
    Path("imported").unlink()
    report = multiq.report("run")
    assert (report.figures.keys(), Path("imported").exists()) == (CURVES, False)
    assert "--trust" in report.html
    assert str(Path.cwd()) not in report.html


@pytest.mark.long
@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/data").glob("*-format-*")), ids=lambda p: p.name
)
def test_every_stored_format_has_a_report(stored, monkeypatch):
    monkeypatch.setattr("multiq.reporting.of_run.FILM_STEPS", 2)
    monkeypatch.setattr("multiq.reporting.of_run.CHECKPOINTS", 1)
    if stored.name.startswith("buffer"):
        with pytest.raises(multiq.UsageError, match="not a run"):
            multiq.report(stored)
        return
    shutil.copytree(stored, "old")
    assert {"learning-curve", "curves"} & multiq.report("old").figures.keys()


def test_a_page_that_is_not_ours_is_kept():
    study = with_outcomes(planned(), lambda run: None)
    (study.path / "report.html").write_text("mine")
    with pytest.raises(multiq.UsageError, match="not multiq's"):
        multiq.report(study.path)
    assert "Unfinished: 10 of 10" in multiq.report(study.path, out="other.html").html


def test_a_studys_report_plots_its_own_numbers():
    study = hostile_study()
    figures = multiq.report(study).figures
    panels = {f"{kind}-{env}" for kind in ("curves", "seeds") for env in (1, 2)}
    assert figures.keys() == panels | {
        "profile",
        "narrowing",
        "variance-by-seeds",
        "effect-1",
        "variance-1",
    }
    best, rows = study.standings[0], {row.method: row for row in study.standings}
    own = study.scores(best.method, NAMES[2])
    middle = np.sort(own)[1:5].mean()
    np.testing.assert_allclose(
        figures["curves-2"].axes[0].lines[0].get_xydata(),
        [(s, middle * s / 400) for s in (100, 200, 400)],
    )
    np.testing.assert_array_equal(figures["seeds-2"].axes[0].lines[2].get_xdata(), own)
    shares = figures["profile"].axes[0].lines[0].get_ydata()
    assert (shares[0], shares[-1], set(np.round(12 * shares, 6) % 1)) == (1, 0, {0})
    assert (np.diff(shares) <= 0).all()
    assert figures["variance-by-seeds"].axes[0].lines[0].get_ydata()[-1] == best.variance

    effect, by_value = (
        figures["effect-1"].axes[0],
        ["learning.n_step=1", "base", "learning.n_step=10"],
    )
    assert [label.get_text() for label in effect.get_xticklabels()] == ["1", "2", "10"]
    assert effect.lines[0].get_ydata().tolist() == [rows[name].iqm for name in by_value]
    bars = figures["variance-1"].axes[0].patches
    assert [bar.get_height() for bar in bars] == [rows[name].variance for name in by_value]


@pytest.mark.parametrize("unfinished", [False, True])
def test_names_stay_text_in_the_page_the_plots_and_the_latex(unfinished):
    report = multiq.report(hostile_study(unfinished))
    assert "<script" not in report.html
    assert "<img src=x" not in report.html
    assert "<script" not in report._repr_html_()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        for name in ("curves-1", "seeds-1", "profile"):
            text = html.unescape(as_bytes(report.figures[name], "svg").decode())
            assert all(f">{name}" in text for name in NAMES)
    assert r"\_100\% \textbackslash{}\& \$\textbackslash{}frac\$ & " in report.latex
    assert r"\textless{}script\textgreater{}alert(1)" in report.latex


def test_a_table_as_latex():
    table = Table(["a", "b"], [["[x] #1", "~2^{3}"]], "<>")
    assert as_latex(table).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a & b \\",
        r"\midrule",
        r"{[}x] \#1 & \textasciitilde{}2\textasciicircum{}\{3\} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
