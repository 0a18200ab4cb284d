"""Presets that define a method: laid over any environment, and as a study's variants."""

from pathlib import Path

import numpy as np
import pytest
from studying import WALK, planned, settings_of, write_study
from support import TINY, assert_same_arrays

import multiq
from multiq.config.catalogue import bundle_paths, study_paths
from multiq.config.sources import merged, read_source, resolve
from multiq.config.validation import as_dotted, dotted
from multiq.runs.reading import StoredRun

BUNDLES = list(bundle_paths())
NEWER = [
    "c51",
    "qr-dqn",
    "iqn",
    "noisy-dqn",
    "munchausen-dqn",
    "bootstrapped-dqn",
    "rainbow",
    "pqn",
]
SMALL = {key: value for key, value in dotted(TINY).items() if key != "learning.n_step"}
# What a bundle leaves to the environment's preset, or what counts only where it sets it too.
FREE = {
    "network": "encoder patch_sizes patch_widths channels hidden history differences previous_step "
    "atoms support encoder_options",
    "learning": "gamma batch_size steps_per_update warmup optimizer learning_rate final_rate_share "
    "decay_steps gradient_clip trace temperature quantile_threshold rule_options loss_options",
    "exploration": "start end decay decay_steps",
    "replay": "capacity alpha importance_weights beta beta_steps",
}


def test_every_setting_of_the_learner_is_fixed_by_dqn_or_known_to_be_free():
    free = {f"{section}.{name}" for section, names in FREE.items() for name in names.split()}
    of_learner = {key for key in multiq.settings() if key.partition(".")[0] in FREE}
    assert merged(read_source("dqn", [])).keys() == of_learner - free


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_bundle_is_the_same_over_every_preset_and_every_other_bundle(bundle):
    own = merged(read_source(bundle, []))
    for preset in multiq.presets().keys() - study_paths().keys():
        under = preset if preset not in (*BUNDLES, "slow-env") else "flappy"
        found = as_dotted(resolve(under, {"extends": [preset, bundle]}))
        assert {key: found[key] for key in own} == own
        assert found["steps"] == resolve(under, {"extends": preset}).steps


def test_dqn_has_none_of_the_defaults_additions_and_rainbow_has_all_six():
    def parts(settings):
        network, learning = settings.network, settings.learning
        return (
            learning.rule,
            network.dueling,
            learning.n_step,
            settings.replay.sampling,
            network.head,
            network.noise,
        )

    assert parts(resolve("flappy", {"extends": "dqn"})) == ("max", False, 1, "uniform", "scalar", 0)
    rainbow = resolve("flappy", {"extends": "rainbow"})
    assert parts(rainbow) == ("double", True, 3, "proportional", "c51", 0.5)


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Pong-v5"])
def test_the_ways_to_lay_one_agree(env):
    under = "atari" if "ALE" in env else "double-dqn"
    Path("a.toml").write_text(f'extends = ["{under}", "rainbow"]\nenv.id = "{env}"')
    wanted = resolve(env, {"extends": "rainbow", "learning.n_step": 2})
    assert wanted.learning.n_step == 2
    assert resolve("rainbow", {"env.id": env, "learning.n_step": 2}) == wanted
    assert resolve("a.toml", {"learning.n_step": 2}) == wanted


def test_the_options_of_a_rule_or_loss_go_with_it():
    own = {"rule": "support:scaled_max", "rule_options.factor": 2}
    own |= {"loss": "huber", "loss_options.threshold": 3}
    found = settings_of(
        {"variants": {"dqn": {}, "max": {"learning.rule": "max"}}}, WALK | dotted({"learning": own})
    )
    options = [(s.learning.rule_options, s.learning.loss_options) for s in found.values()]
    assert options == [({"factor": 2}, {"threshold": 3}), ({}, {}), ({}, {"threshold": 3})]


def test_a_variant_that_is_named_after_a_bundle_starts_from_it():
    tables = {
        "rainbow": {"learning.n_step": 4},
        "c51": {},
        "dqn": {"extends": "pqn"},
        "mine": {"extends": "iqn"},
    }
    found = {name: s for (name, _), s in settings_of({"variants": tables}).items()}
    assert (found["rainbow"].network.noise, found["rainbow"].learning.n_step) == (0.5, 4)
    assert [found[name].network.head for name in ("c51", "mine")] == ["c51", "iqn"]
    assert found["dqn"].learning.rollout == 32
    laid = settings_of({"ablate": {"network.noise": [0]}}, overrides={"extends": "rainbow"})
    assert [(s.network.head, s.network.noise) for s in laid.values()] == [("c51", 0.5), ("c51", 0)]


def test_mistakes_are_named(cli):
    with pytest.raises(multiq.UsageError, match=r"lists 'rainbw'.*'rainbow'"):
        planned({"variants": ["dqn", "rainbw"]})
    assert "Did you mean 'rainbow'" in cli("train", "flappy", "--method", "rainbw")[2]
    assert "Set env.id" in cli("train", "rainbow")[2]
    for level in range(20):
        Path(f"{level}.toml").write_text(f"extends = {[f'{level + 1}.toml'] * 2}")
    Path("20.toml").touch()
    assert "over 200 files" in cli("train", "0.toml")[2]


@pytest.mark.combinations
@pytest.mark.parametrize("bundle", NEWER)
def test_it_resumes_exactly_and_is_mapped(bundle):
    settings = SMALL | {"network.history": 2, "network.recurrence": "gru"}
    multiq.train("support:Walk", method=bundle, settings=settings, steps=150, out="run", quiet=True)
    multiq.resume("run", steps=400, trust=True, quiet=True)
    multiq.train("run/config.toml", out="straight", quiet=True)
    assert_same_arrays(
        *(run.arrays(run.manifest.state) for run in map(StoredRun, ("run", "straight")))
    )
    values = multiq.qmap("run", out="map.png", trust=True).values
    assert np.isfinite(values).all()
    assert np.ptp(values) > 0


@pytest.mark.combinations
@pytest.mark.parametrize("bundle", ["rainbow", "iqn", "bootstrapped-dqn", "pqn"])
def test_it_trains_on_a_gymnasium_environments_pictures_resumes_and_is_explained(bundle):
    settings = SMALL | {"env.lag": 8, "env.step_limit": 9}
    multiq.train("gyms:Spot", method=bundle, settings=settings, steps=150, out="run", quiet=True)
    agent = multiq.resume("run", steps=260, trust=True, quiet=True)
    assert agent.metrics["updates"][-1] == (256 if bundle == "pqn" else 260) - 20
    multiq.gradcam("run", out="cam.png", trust=True)
    assert Path("cam.png").stat().st_size > 1_000


@pytest.mark.long
def test_a_study_runs_them_by_name():
    study = multiq.study(write_study({"variants": ["rainbow", "pqn"], "seeds": 1}), quiet=True)
    assert study.results["status"].tolist() == 3 * ["finished"]
    alone = multiq.train("support:Walk", method="pqn", settings=SMALL, quiet=True)
    assert_same_arrays(multiq.load(study.run("pqn", 0)).policy, alone.policy)
