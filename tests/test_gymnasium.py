"""Naming a Gymnasium environment, and what is said when it goes wrong."""

import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gyms import Drift, Faulty, Table
from support import TINY, as_flags

import multiq
from multiq import UsageError
from multiq.config.sources import resolve
from multiq.config.validation import dotted
from multiq.envs.describing import describe_spaces
from multiq.envs.making import make_environment

SMALL = dotted(TINY) | {"env.lag": 10}


@pytest.mark.parametrize(
    ("source", "actions", "limit", "mask"),
    [
        ("CartPole-v1", 2, 500, None),
        ("Blackjack-v1", 2, None, None),
        ("gymnasium.envs:FrozenLake-v1", 4, 100, None),
        ("gyms:Drift", 3, None, "info"),
        (f"{Path(__file__).with_name('gyms.py')}:Dials", 6, None, "method"),
    ],
)
def test_it_can_be_named_in_every_way(source, actions, limit, mask):
    made = make_environment(resolve(source, {}), trust=True)
    assert (made.spaces.action_count, made.step_limit) == (actions, limit)
    assert made.spaces.mask_source == mask


def test_the_commands_work_on_an_id_with_options_and_a_longer_limit(cli):
    settings = SMALL | {"env.options.goal_velocity": 1, "env.step_limit": 230}
    assert cli("train", "MountainCar-v0", *as_flags(settings))[0] == 0
    assert cli("resume", "runs/MountainCar-v0", "--steps", 500)[0] == 0
    assert "Mean score: -230 over 2" in cli("evaluate", "runs/MountainCar-v0")[1]


def variant(**attributes):
    return type("Variant", (Drift,), attributes)


def locked():
    env = Drift()
    env.lock = threading.Lock()
    return env


ONLY = Drift()


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("Pendulum-v1", {}, r"this one is continuous \(Box\)"),
        ("LunarLander-v2", {}, "Did you mean 'LunarLander-v3'"),
        ("CartPole-v1", {"env.options.speed": 1}, "unexpected keyword argument 'speed'"),
        ("CartPole-v1", {"shaping.life_ends": True}, r"needs info\['lives'\]"),
        ("flappy", {"env.workers": 2}, "env.workers is for Gymnasium environments"),
        (variant(action_space=spaces.MultiDiscrete([20] * 3)), {}, "8,000 combinations"),
        (variant(reset=lambda self, seed: 0), {}, r"reset must return \(observation, info\)"),
        (variant(reset=lambda self: 0), {}, "reset raised TypeError.*'seed'"),
        (lambda: ONLY, {}, "the same environment each time"),
        (locked(), {}, "can't be copied"),
        (lambda held=locked(): Drift(), {"env.workers": 1}, "can't be sent to a worker"),  # noqa: B008
        (lambda: gymnasium.make_vec("CartPole-v1"), {}, "vector environment"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(source, settings, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(source, settings=settings, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("source", "missing", "message"),
    [
        ("atari-pong", "ale_py", "needs ale-py, which is not installed. Run: pip install"),
        ("LunarLander-v3", "Box2D", "is not installed (DependencyNotInstalled: Box2D"),
    ],
)
def test_a_missing_extra_is_named(source, missing, message):
    code = f"import sys; sys.modules['{missing}'] = None; from multiq.cli import main; main()"
    ran = subprocess.run(
        [sys.executable, "-c", code, "train", source], capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, r"step raised KeyError: 'the stock', at line \d+ of .*gyms.py"),
        ("raise", 2, r"step raised KeyError: 'the stock', at line \d+ of .*gyms.py"),
        ("crash", 1, "process stopped, with status 7"),
        ("shape", 0, r"observation has shape \(1,\), but its space has \(2,\)"),
        ("nan", 0, "observation holds a NaN"),
        ("reward", 0, "NaN or infinite reward"),
    ],
)
def test_a_fault_in_training_is_named_and_the_last_checkpoint_loads(cli, fault, workers, message):
    children = psutil.Process().children()
    settings = SMALL | {"env.options.fault": fault, "env.workers": workers}
    with pytest.raises(UsageError, match=message):
        multiq.train(Faulty, settings=settings, out="run", quiet=True)
    agent = multiq.load("run", "last")
    assert agent.step == 200
    assert agent.act([0, 100], mask=[0, 0, 1]) == 1
    assert psutil.Process().children() == children


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("ragged", "something other than finite numbers"),
        ("text", "something other than finite numbers"),
        ("rewards", "must each be one number"),
        ("four", r"must return \(observation, reward, terminated, truncated, info\)"),
        ("no mask", "is missing"),
        ("mask", r"has shape \(2,\), but there are 3 actions"),
        ("stuck", "allows no action, but the episode goes on"),
    ],
)
def test_every_step_is_checked(fault, message):
    settings = resolve("gyms:Faulty", {"env.options.fault": fault})
    copies = make_environment(settings, trust=True).open(2, in_step=True)
    copies.begin({0: 0, 1: 1})
    copies.envs[1].total = 150
    with pytest.raises(UsageError, match=message):
        copies.step({0: 0, 1: 0})


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Discrete(3, start=1), 0, "holds 0, which is outside its space"),
        (spaces.MultiDiscrete([2, 3]), [2, 2], "holds 2, which is outside its space"),
        (spaces.Box(0, 255, (1,), np.uint8), [0.5], "doesn't fit its space's dtype, uint8"),
        (spaces.MultiBinary(2), [0, 2], "doesn't fit its space's dtype"),
        (spaces.Dict({"x": spaces.Discrete(2)}), {"y": 0}, r"no observation\['x'\]"),
    ],
)
def test_an_observation_outside_its_space_is_named(space, observation, message):
    with pytest.raises(UsageError, match=message):
        describe_spaces(space, spaces.Discrete(2)).stacked([observation], [None])


def test_an_environment_that_is_handed_over_is_left_as_it_was():
    env = Table([[0]], [[1]], limit=3)
    assert multiq.train(env, settings=SMALL, quiet=True).result.mean_score == 3
    assert not hasattr(env, "steps")


def test_workers_serve_a_script_with_its_own_class_and_no_guard():
    Path("script.py").write_text(
        "import gymnasium, multiq, sys\n"
        "class Mine(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(1)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action):\n"
        "        print('noise')\n"
        "        return 0, 1 + ('jax' in __import__('sys').modules), True, False, {}\n"
        "gymnasium.register('Mine-v0', Mine)\n"
        f"settings = {SMALL | {'env.workers': 2, 'steps': 20}}\n"
        "print(multiq.train('Mine-v0', settings=settings, quiet=True).result.mean_score)\n"
    )
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=True)
    assert ran.stdout == "1.0\n"


def test_an_array_in_info_counts_only_where_its_key_was_asked_for():
    class Telling(Table):
        def step(self, action):
            return *super().step(action)[:4], {"score": np.array([7.0])}

    asked = {"evaluation.info.score": "last"}
    result = multiq.evaluate(lambda _: 0, env=lambda: Telling([[-1]], [[2]]), settings=asked)
    assert (result.mean_score, result.info_means) == (2, {"score": 7})


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_space_keeps_its_64_bits_where_jax_has_them(dtype):
    with jax.enable_x64(True):
        described = describe_spaces(spaces.Box(0, 9, (2,), dtype), spaces.Discrete(2))
    assert described.parts[0].dtype == dtype
