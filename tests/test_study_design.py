"""From a study's file to its methods and runs, with nothing trained."""

import re
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from studying import WALK, planned, settings_of, write_study
from support import Countdown, Walk, scaled_max

import multiq
from multiq.config.study_schema import Range, SlurmSettings
from multiq.studies.places.slurm import warning_seconds

GAMMAS = {"learning.gamma": [0.9, 0.99]}
MDQN = {"learning": {"rule": "multi", "members": 3}}


def baselines(study):
    return {method.name: method.baseline for method in study.design.methods}


def folders(study):
    return {
        m.name: [c.folder for each in m.candidates.values() for c in each]
        for m in study.design.methods
    }


def test_no_table_is_ten_seeds_of_one_method():
    study = planned(base=WALK | {"seed": 5})
    assert (baselines(study), study.design.seeds) == ({"base": None}, list(range(5, 15)))
    assert list(Path().iterdir()) == [Path("s.toml")]


def test_ablations_and_variants_are_made_and_compared_at_each_point_of_the_grid():
    table = {"grid": GAMMAS, "ablate": {"learning.n_step": [1, 2]}, "variants": {"mdqn3": MDQN}}
    low, usual = "learning.gamma=0.9", "learning.gamma=0.99"
    # The base has an n_step of 2 already, and the default discount.
    assert baselines(planned(table)) == {
        low: usual,
        f"{low}, mdqn3": low,
        f"{low}, learning.n_step=1": low,
        usual: None,
        f"{usual}, mdqn3": usual,
        f"{usual}, learning.n_step=1": usual,
    }
    learning = {name: s.learning for (name, _), s in settings_of(table).items()}
    assert [(s.gamma, s.members, s.n_step) for s in learning.values()] == [
        (gamma, *rest) for gamma in (0.9, 0.99) for rest in ((1, 2), (3, 2), (1, 1))
    ]


def test_the_baseline_is_the_users_choice():
    table = {"variants": {"mdqn3": MDQN}, "baseline": "mdqn3"}
    assert baselines(planned(table)) == {"base": "mdqn3", "mdqn3": None}
    assert set(baselines(planned(table | {"grid": GAMMAS})).items()) >= {
        ("learning.gamma=0.9", "learning.gamma=0.9, mdqn3"),
        ("learning.gamma=0.9, mdqn3", "learning.gamma=0.99, mdqn3"),
    }
    whole = baselines(planned(table | {"grid": GAMMAS, "baseline": "learning.gamma=0.9"}))
    assert list(whole.values()) == [None] + 3 * ["learning.gamma=0.9"]


def test_a_variant_that_changes_nothing_gives_the_base_its_name():
    assert baselines(planned({"variants": {"mdqn3": MDQN, "ddqn": {}}})) == {
        "ddqn": None,
        "mdqn3": "ddqn",
    }


def test_each_layer_of_settings_wins_over_the_one_before():
    table = {
        "envs": {
            "same": {"steps": 7, "learning.gamma": 0.5},
            "other": {"env.id": "support:Countdown"},
        },
        "variants": {"v0.1": {"learning.n_step": 4}},
    }
    base = WALK | {"env.options.edge": 2}
    given = {"steps": 9, "learning.n_step": 1, "study.variants": {"v0.1": {"learning.l2": 0.5}}}
    found = {
        key: (s.steps, s.learning.gamma, s.learning.n_step, s.learning.l2, s.env.options)
        for key, s in settings_of(table, base, given).items()
    }
    assert found == {
        ("base", "same"): (9, 0.5, 1, 0, {"edge": 2}),
        ("base", "other"): (9, 0.99, 1, 0, {}),
        ("v0.1", "same"): (9, 0.5, 4, 0.5, {"edge": 2}),
        ("v0.1", "other"): (9, 0.99, 4, 0.5, {}),
    }


def test_schedules_follow_each_methods_own_steps():
    found = settings_of({"grid": {"steps": [100, 1_000]}})
    assert [s.exploration.decay_steps for s in found.values()] == [20, 200]


def test_a_table_extends_a_file_and_finds_code_beside_its_own_file():
    Path("deep").mkdir()
    Path("deep/mine.py").write_text("def low(at):\n    return at.target.min()\n")
    Path("deep/wide.toml").write_text("network.hidden = [9]")
    table = {"variants": {"a": {"extends": "wide.toml", "learning.rule": "mine.py:low"}}}
    write_study(table, name="deep/parent.toml")
    settings = settings_of({"seeds": 2}, {"extends": "deep/parent.toml"})["a", "support:Walk"]
    assert settings.network.hidden == (9,)
    assert settings.learning.rule == f"{Path.cwd() / 'deep/mine.py'}:low"


def test_python_hands_over_objects_and_arrays_anywhere():
    table = {
        "envs": {
            "short": {"env.id": lambda: Walk(edge=2)},
            "long": {"env.id": lambda: Walk(edge=5)},
        },
        "ablate": {"learning.rule": ["max", scaled_max], "learning.n_step": np.arange(3, 5)},
    }
    study = multiq.study(write_study(), settings={"study": table}, seeds=np.int64(2), dry_run=True)
    assert len({folder for each in folders(study).values() for folder in each}) == 5 * 2


def test_the_command_lists_a_dry_run(cli):
    file = write_study({"variants": {"mdqn3": MDQN}})
    added = "study.ablate.network.dueling=[false]"
    status, output, _ = cli("study", file, "--seeds", 3, "--set", added, "--dry-run")
    assert status == 0
    assert re.search(r"mdqn3 +3 +3 +base +learning.rule=multi, learning.members=3", output)
    assert output.endswith("9 of 9 runs to do.\n")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"seed": 3}, "Did you mean 'study.seeds'"),
        ({"seeds": 0}, "study.seeds can't be 0"),
        ({"metric": "max"}, "'final', 'best' or 'area'"),
        ({"slurm": {"partion": "a"}}, "Did you mean 'study.slurm.partition'"),
        ({"grid": 3}, "study.grid is a table"),
        ({"grid": {"learning.gamma": 0.9}}, "List its values"),
        ({"grid": {"learning.gamma": []}}, "List its values"),
        ({"grid": {"learning.gamma": [0.9, 0.9]}}, "twice"),
        ({"grid": {"seed": [1, 2]}}, "Set study.seeds"),
        ({"grid": {f"env.options.o{n}": [1, 2] for n in range(60)}}, "limit is 20,000"),
        ({"ablate": {"learning.gama": [0.9]}}, "Did you mean 'learning.gamma'"),
        ({"ablate": {"learning.rule": ["multi"]}}, "In 'learning.rule=multi': .*learning.members"),
        ({"ablate": {"learning.rule": ["none.py:f"]}}, "no file"),
        ({"ablate": {"learning.loss_options.x": [1]}}, "loss_options"),
        ({"ablate": {"shaping.life_ends": [True]}}, "for Gymnasium"),
        ({"ablate": {"network.encoder": ["nature"]}}, "In 'network.encoder=nature'"),
        ({"ablate": {"env.options.wide": [1]}}, "wide"),
        ({"envs": {"a": {}, "b": {"env.id": "CartPol-v1"}}}, "on 'b'.*Did you mean 'CartPole-v1'"),
        ({"envs": {"a": {"score_range": [2, 1]}}}, "two numbers"),
        ({"variants": {"base": {}}}, "another name"),
        ({"variants": {"two\nlines": {}}}, "one line"),
        ({"variants": {"mdqn3": MDQN}, "baseline": "mdq"}, "Did you mean 'mdqn3'"),
        ({"tuning": {"variants": {"mdq": {}}}}, "no variant"),
        ({"tuning": {"ranges": {"learning.gamma": {"low": 1, "high": 0}}}}, "low below high"),
        (
            {"tuning": {"ranges": {"learning.gamma": {"low": 0.5, "high": 2}}}},
            "with learning.gamma=1",
        ),
        (
            {"variants": {"a": {}}, "tuning": {"variants": {"a": GAMMAS}}},
            "'base' has nothing to tune",
        ),
    ],
)
def test_a_mistake_anywhere_is_refused_before_anything_runs(cli, table, message):
    status, output, errors = cli("study", write_study(table))
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert re.search(message, errors), errors
    assert not Path("studies").exists()


def test_what_cannot_run_here_is_refused(cli):
    huge = {"ablate": {"replay.capacity": [10**9]}, "grid": {"replay.sampling": ["proportional"]}}
    assert (
        "Lower replay.capacity"
        in cli(
            "study",
            write_study(huge, WALK | {"learning.boost": True, "env.id": "multiq/RaycastMaze-v0"}),
        )[2]
    )
    assert "--on slurm" in cli("study", write_study(), "--no-wait")[2]
    assert "`multiq study`" in cli("train", write_study({"seeds": 2}))[2]
    Path("results.csv").write_text("mine")
    assert "not from a study" in cli("study", write_study(), "--out", ".")[2]


@pytest.mark.parametrize(("minutes", "seconds"), [(1, 1), (2, 30), (3, 60), (4, 90), (60, 90)])
def test_a_short_slurm_job_is_not_warned_in_its_first_half(minutes, seconds):
    assert warning_seconds(SlurmSettings(minutes=minutes)) == seconds


def test_tuning_gives_each_method_as_many_draws_from_its_own_ranges():
    rates = {"learning.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    tuning = {"trials": 200, "ranges": rates, "variants": {"mdqn3": {"learning.members": [2, 5]}}}
    design = planned({"variants": {"mdqn3": MDQN}, "tuning": tuning}).design
    base, mdqn = ([c.drawn for c in m.candidates["support:Walk"]] for m in design.methods)
    assert len(base) == len(mdqn) == 200
    assert {key for drawn in base for key in drawn} == {"learning.learning_rate"}
    assert {drawn["learning.members"] for drawn in mdqn} == {2, 5}
    exponents = np.log10([drawn["learning.learning_rate"] for drawn in base])
    assert np.quantile(exponents, [0, 0.5, 1]) == pytest.approx([-4, -3, -2], abs=0.2)
    assert not set(design.seeds) & set(design.tuning_seeds)

    fewer = planned({"tuning": {"trials": 5, "ranges": rates}}).design.methods[0]
    assert [c.drawn for c in fewer.candidates["support:Walk"]] == base[:5]


def test_whole_ends_give_whole_numbers_evenly():
    assert [Range(low=1, high=3).at(share) for share in (0, 0.33, 0.34, 0.67, 0.999)] == [
        1,
        1,
        2,
        3,
        3,
    ]
    assert Range(low=0, high=1.0).at(0.25) == 0.25


SIM = """
from support import Walk

def make():
    from parts.sizes import EDGE
    return Walk(edge=EDGE)
"""


def test_a_change_to_the_users_files_gives_other_runs_unless_it_is_a_comment(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("parts").mkdir()
    files = {
        "sim.py": SIM,
        "parts/__init__.py": "",
        "parts/sizes.py": "from .base import UNIT\nEDGE = 3 * UNIT\n",
        "parts/base.py": "UNIT = 1\n",
        "parts/unused.py": "",
    }

    def folder(changes):
        for name, text in (files | changes).items():
            Path(name).write_text(text)
        return folders(planned(base=WALK | {"env.id": "sim.py:make"}))["base"]

    first = folder({})
    assert folder({"sim.py": f"# A remark.\n\n{SIM}", "parts/unused.py": "X = 1"}) == first
    assert folder({"sim.py": SIM.replace("EDGE)", "EDGE + 1)")}) != first
    assert folder({"parts/base.py": "UNIT = 2\n"}) != first


CELL = """
import dataclasses, functools, jax, numpy as np, gymnasium, support
PAY, TABLE, NAMES = 2.0, np.arange(3), {"a", "b", "c"}

@jax.jit
def doubled(x):
    return 2 * x

@dataclasses.dataclass
class Options:
    longest: int = 7

class Mine(support.Countdown):
    def __init__(self, options=Options()):
        super().__init__(options.longest + len(NAMES), PAY + self.extra)

    @property
    def extra(self):
        return float(doubled(TABLE.sum()))

make = functools.partial(Mine)
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("class Mine", "# A remark.\n\nUNUSED = 1\nclass Mine", True),
        ("class Mine", "longest = extra = 5\nclass Mine", True),
        ("2.0,", "3.0,", False),
        ("arange(3)", "arange(4)", False),
        ('"c"', '"d"', False),
        ("2 * x", "3 * x", False),
        ("= 7", "= 8", False),
        ("sum()", "max()", False),
        ("PAY + self", "PAY - self", False),
        ("(Mine)", "(Mine, Options(9))", False),
    ],
)
def test_a_cell_is_known_by_all_that_its_code_reaches(monkeypatch, old, new, same):
    def folder(cell):
        notebook = types.ModuleType("__main__")
        monkeypatch.setitem(sys.modules, "__main__", notebook)
        exec(cell, vars(notebook))
        first, again = (folders(planned(env=notebook.make)) for _ in range(2))
        assert first == again
        return first

    assert (folder(CELL) == folder(CELL.replace(old, new))) == same


@pytest.mark.parametrize(
    "cell",
    [
        "import kit.inner\ndef make(): return Walk(kit.inner.EDGE)",
        "def make():\n    from kit import inner\n    return Walk(inner.EDGE)",
        "def make():\n    import kit.inner\n    return Walk(kit.inner.EDGE)",
    ],
)
def test_a_cell_is_known_by_the_users_modules_that_it_reaches(monkeypatch, cell):
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("kit", "kit.inner"):
        sys.modules.pop(name, None)
    Path("kit").mkdir()
    Path("kit/__init__.py").touch()

    def folder(edge):
        Path("kit/inner.py").write_text(f"EDGE = {edge}")
        notebook = {"__name__": "__main__", "Walk": Walk}
        exec(cell, notebook)
        return folders(planned(env=notebook["make"]))

    assert folder(2) == folder(2) != folder(3)


def test_a_registered_id_is_known_by_what_is_registered(monkeypatch):
    def folder(**registered):
        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "gyms:Stairs", **registered)
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
        return folders(planned(base=WALK | {"env.id": "Mine-v0"}))

    assert folder() == folder() != folder(kwargs={"pay": 3})


def test_code_that_cannot_reach_another_process_is_refused():
    held = (n for n in range(3))
    with pytest.raises(multiq.UsageError, match="can't be sent"):
        planned(env=lambda: Countdown(next(held) + 1))
