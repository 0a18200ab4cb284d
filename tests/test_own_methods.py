"""A researcher's own rule or loss."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from support import CONVERGING, TINY, Tabular, Walk, as_flags

import multiq
from multiq import UsageError
from multiq.config.sources import resolve
from multiq.config.validation import dotted

MINE = """
import jax.numpy as jnp
import multiq

open("imported", "w").close()
NUMBER = 3

@multiq.one_member
def mean(at, share):
    return share * jnp.where(at.other > -jnp.inf, at.other, 0).mean()

def vector(at):
    return at.target

def branches(at):
    return at.target[0] if at.target[0] > 0 else 0.0

def pinball(value, target, quantile=0.5):
    return jnp.maximum(quantile * (target - value), (quantile - 1) * (target - value))
"""


@pytest.fixture(autouse=True)
def _mine():
    Path("mine.py").write_text(MINE)


def test_a_rule_and_a_loss_with_their_options_find_their_own_fixed_point():
    # Half the mean of (0, 4) follows state 0.
    env = Tabular([[1, 1], [-1, -1]], [[0, 0], [0, 4]])
    settings = {
        "learning.rule": "mine.py:mean",
        "learning.rule_options.share": 0.5,
        "learning.members": 2,
        "learning.loss": "mine.py:pinball",
        "learning.loss_options": {"quantile": 0.8},
    }
    agent = multiq.train(env, settings=CONVERGING | settings, quiet=True)
    np.testing.assert_allclose(
        [agent.q_values(0), agent.q_values(1)], [[0.9, 0.9], [0, 4]], atol=0.03
    )


def test_a_loss_decides_what_is_learned_from_chance():
    # Two steps are summed, so the target is 0 or 3.6 evenly. Its 0.8 quantile is 3.6.
    env = Tabular([[1, 1], [-1, -1]], [[0, 0], [0, 4]])
    settings = {"learning.loss": "mine.py:pinball", "learning.loss_options.quantile": 0.8}
    agent = multiq.train(env, settings=CONVERGING | settings | {"learning.n_step": 2}, quiet=True)
    np.testing.assert_allclose(agent.q_values(0), 3.6, atol=0.05)


def test_its_file_is_found_beside_the_settings_that_name_it():
    Path("sub").mkdir()
    Path("sub/run.toml").write_text('extends = "flappy"\nlearning.loss = "ours.py:f"')
    assert resolve("sub/run.toml", {}).learning.loss == f"{Path.cwd() / 'sub' / 'ours.py'}:f"


def test_only_resuming_needs_it_and_only_with_trust(cli):
    settings = dotted(TINY) | {"learning.rule": "mine.py:mean", "learning.rule_options.share": 1}
    output = cli("train", "flappy", "--out", "run", *as_flags(settings))[1]
    assert "multiq evaluate run --episodes" in output
    assert "multiq resume run --trust" in output
    Path("imported").unlink()

    assert cli("evaluate", "run")[0] == 0
    status, _, errors = cli("resume", "run", "--steps", 500)
    assert (status, "mine.py:mean" in errors, "--trust" in errors) == (2, True, True)
    assert not Path("imported").exists()
    assert cli("resume", "run", "--steps", 500, "--trust")[0] == 0


def test_a_function_that_was_handed_over_must_be_handed_over_again(capsys):
    def absolute(value, target):
        return jnp.abs(value - target)

    multiq.train(Walk, settings=TINY, loss=absolute, out="run")
    assert "multiq.resume('run', loss=..., trust=True, steps=800)" in capsys.readouterr().out
    with pytest.raises(UsageError, match="hand it over with loss="):
        multiq.resume("run", steps=500, trust=True)
    with pytest.raises(UsageError, match="built-in 'double'"):
        multiq.resume("run", steps=500, trust=True, loss=absolute, rule=absolute)
    assert multiq.resume("run", steps=500, trust=True, loss=absolute).metrics["step"][-1] == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "theirs.py:mean"}, "no file .*theirs.py"),
        ({"rule": "mine.py:maen"}, "Did you mean 'mean'"),
        ({"rule": "mine.py"}, "file.py:function"),
        ({"rule": "no_such_module:f"}, "Can't import the rule"),
        ({"rule": "mine.py:NUMBER"}, "Give a function"),
        ({"rule": "mine.py:mean"}, "missing 1 required .*'share'"),
        ({"rule": "mine.py:vector"}, r"float32\[3\].*one float"),
        ({"rule": "mine.py:branches"}, "fails under jax.jit"),
        ({"rule": max}, "rule="),
        ({"rule_options.share": 1}, "unexpected keyword argument 'share'"),
        ({"loss": "huber", "loss_options.threshold": 0}, "above 0"),
        ({"loss": "huber", "loss_options.delta": 2}, "learning.loss_options"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(settings, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(Walk, settings={"learning": settings}, out="run")
    assert not Path("run").exists()
