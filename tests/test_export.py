"""An exported policy gives the agent's values and actions, where there is only ONNX Runtime."""

import collections
import json
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

import equinox as eqx
import gyms
import inventory
import jax
import numpy as np
import pytest
from support import ROOT, TINY

import multiq
from multiq.agent.policy import untrained_policy
from multiq.config.sources import resolve
from multiq.envs.making import make_environment
from multiq.networks.scaling import first_scaling

pytest.importorskip("jax2onnx")
pytestmark = pytest.mark.long


class Pooled(eqx.Module):
    convolution: eqx.nn.Conv2d

    def __init__(self, shape, key):
        self.convolution = eqx.nn.Conv2d(shape[0], 2, 3, key=key)

    def __call__(self, x):
        return eqx.nn.MaxPool2d(4, 4)(jax.nn.gelu(self.convolution(x)))


def maze():
    import gymnasium

    return gymnasium.make("multiq/RaycastMaze-v0", max_episode_steps=12)


def over(recurrence, history=3):
    return {"network.recurrence": recurrence, "network.history": history}


CASES = {
    "dict-and-mask": (inventory.Depot, {"network.hidden": [128, 128]}),
    "relu-c51": (inventory.Depot, over("relu") | {"network.head": "c51", "network.noise": 0.5}),
    "leaky-qr": (gyms.Drift, over("leaky_relu") | {"network.head": "qr", "learning.members": 2}),
    "elu-iqn": (gyms.Drift, over("elu") | {"network.head": "iqn", "network.differences": True}),
    "prelu-batch": (gyms.Drift, over("prelu") | {"network.normalization": "batch"}),
    "gru-fewer-actions": (
        gyms.Drift,
        over("gru") | {"network.previous_step": True, "env.actions": [-1, 1]},
    ),
    "long-lstm": (inventory.Depot, over("lstm", 9) | {"learning.members": 5}),
    "multi-discrete": (gyms.Dials, {}),
    "mask-in-observation": (lambda: gyms.Prize("observation"), {"network.hidden": []}),
    "patches": (maze, {"network.history": 2, "env.pixels": "grey"}),
    "strips": (
        maze,
        over("gru")
        | {"network.encoder": "strips", "env.pixels": "red_green", "env.shrink": [16, 2]},
    ),
    "nature": (maze, {"network.encoder": "nature"}),
    "flat": (maze, {"network.encoder": "flat", "env.scaling": "bounds"}),
    "own-encoder": (maze, {"network.encoder": "test_export:Pooled"}),
}


def scrambled(make, changes):
    """An agent whose gains, spreads and scaling have moved as in training, without the wait."""
    settings = resolve("object:env", {"network.hidden": [16]} | changes)
    environment, rng = make_environment(settings, make, trust=True), np.random.default_rng(0)
    scaling = first_scaling(settings.env.scaling, environment.spaces, environment.observation_space)
    policy = untrained_policy(settings, environment.spaces, scaling, Pooled)
    policy = jax.tree.map(
        lambda a: a if np.ptp(a) else np.float32(a + rng.uniform(0.02, 0.04, np.shape(a))), policy
    )
    return multiq.Agent(settings, environment.spaces, policy, 0, [])


def recorded(agent, env, steps=40):
    """The inputs of some episodes in which the agent acts, and what it made of them."""
    inputs, values, actions, over = collections.defaultdict(list), [], [], True
    for step in range(steps):
        if begins := over or step == 25:
            (seen, info), reward, index = env.reset(seed=step), 0, -1
            agent.reset()
        mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
        for part in agent.spaces.parts:
            is_apart = part.is_mask and agent.spaces.mask_source
            value = (
                agent.spaces.read_mask(mask).reshape(part.shape) if is_apart else part.pick(seen)
            )
            inputs[agent.spaces.flat_name(part)].append(np.array(value))
        for name, value in {
            "begins": begins,
            "previous_action_index": index,
            "previous_reward": reward,
        }.items():
            inputs[name].append(value)
        values.append(agent.q_values(seen, mask=mask, reward=reward))
        actions.append(agent.act(seen, mask=mask, reward=reward))
        index, (seen, reward, *ends, info) = values[-1].argmax(), env.step(actions[-1])
        over = any(ends)
    return inputs, np.array(values), np.array(actions)


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Runs a policy in a virtual environment that has nothing else."""
    folder = tmp_path_factory.mktemp("service")
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for name in ("numpy", "onnxruntime"):
        home = Path(find_spec(name).origin).parent
        for path in (home, *home.parent.glob(f"{name}.libs")):
            (packages / path.name).symlink_to(path)
    python = [folder / "bin/python", "-I"]
    assert subprocess.run([*python, "-c", "import jax"], capture_output=True).returncode

    def run(policy, inputs):
        np.savez(f"{policy}.in.npz", **inputs)
        subprocess.run([*python, ROOT / "tests/serve_onnx.py", policy], check=True)
        return np.load(f"{policy}.out.npz")

    return run


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_agents_values_and_actions(serve, case):
    agent = scrambled(*CASES[case])
    inputs, values, actions = recorded(agent, CASES[case][0]())
    served = serve(multiq.export(agent, "policy.onnx"), inputs)
    np.testing.assert_allclose(served["q_values"], values, rtol=0, atol=1e-4)
    assert served["action"].tolist() == actions.tolist()


def test_a_trained_policy_never_picks_a_masked_action(serve, cli):
    multiq.train(inventory.Depot, settings=TINY, out="run", quiet=True)
    assert cli("export", "run", "--out", "new/p.onnx")[:2] == (0, "new/p.onnx\n")
    inputs, values, _ = recorded(multiq.load("run"), inventory.Depot(), 200)
    # These values are in the hundreds, where the step between two floats is near 1e-4.
    np.testing.assert_allclose(
        serve("new/p.onnx", inputs)["q_values"], values, rtol=1e-5, atol=1e-4
    )

    masks = np.random.default_rng(0).random((200, 5)) < 0.3
    stocks = np.resize([0, 1e30, np.nan, -np.inf], (200, 1))
    served = serve("new/p.onnx", inputs | {"action_mask": masks, "observation.stock": stocks})
    some = masks.any(axis=1)
    assert masks[some, served["action"][some]].all()
    assert {*served["action"][~some], *served["action_index"][~some]} == {-1}
    assert (served["q_values"][~masks] == -np.inf).all()


def test_the_file_is_valid_and_describes_itself():
    import onnx

    model = onnx.load(multiq.export(scrambled(*CASES["gru-fewer-actions"]), "policy.onnx"))
    onnx.checker.check_model(model, full_check=True)
    description = json.loads(model.metadata_props[0].value)
    assert [(port["name"], port["dtype"], port["shape"]) for port in description["inputs"]] == [
        ("observation", "float32", ["batch", 3, 2]),
        ("action_mask", "bool", ["batch", 3, 3]),
        ("previous_action_index", "int64", ["batch", 3]),
        ("previous_reward", "float32", ["batch", 3]),
    ]
    assert description["actions"] == [-1, 0, 1]
    assert str(ROOT).encode() not in Path("policy.onnx").read_bytes()
    with pytest.raises(multiq.UsageError, match=r"\.onnx"):
        multiq.export("run", "manifest.json")
