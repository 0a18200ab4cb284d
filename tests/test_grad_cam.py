"""Grad-CAM and saliency, against a case worked by hand and against a naive twin."""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from picturing import untrained
from PIL import Image

import multiq
from multiq.agent.policy import Actor
from multiq.explain.attention import Attender
from multiq.explain.playing import play
from multiq.explain.subject import Subject

PICTURE = np.array([[1, 0, 0, 3], [2, 0, 0, 0], [0, 0, 4, 0], [0, 1, 0, 0]], np.float32)
LINEAR = {"env.scaling": "none", "network": {"dueling": False}, "network.hidden": []}


class Still:
    observation_space = gymnasium.spaces.Box(0, 9, (4, 4))
    action_space, step_limit = gymnasium.spaces.Discrete(2), 1

    def reset(self, key):
        return (), PICTURE

    def step(self, state, action, key):
        return (), PICTURE, 0, False, False, {}


def by_hand(members=1):
    """Map 0 sums each 2 × 2 patch: [[3, 3], [1, 4]]. Map 1 is its corner: [[1, 0], [0, 4]]."""
    layers = {"network.encoder": "patches", "network.patch_sizes": [2], "network.patch_widths": [2]}
    agent = untrained("object:Still", LINEAR | layers | {"learning.members": members}, Still)
    network = agent.policy.network
    convolution, head = network.eyes.for_pictures[0].layers[0], network.head.layer
    convolution.weight[:, 0, 0] = [[1, 1], [1, 0], [1, 0], [1, 0]]
    convolution.bias[:] = head.bias[:] = head.weight[:] = 0
    # Action 1 weighs map 0 by [[1, 2], [3, 2]] and map 1 by [[-4, 0], [0, -8]]. Action 0 is poor.
    head.weight[:, 1], head.bias[:, 0] = [1, -4, 2, 0, 3, 0, 2, -8], -99
    return agent


def test_the_case_worked_by_hand():
    picture = multiq.gradcam(by_hand())
    # The mean gradients are 2 and -3, so the sum is [[6 - 3, 6], [2, 8 - 12]].
    corners = picture.cams[0][::3, ::3]
    np.testing.assert_allclose(corners, [[3, 6], [2, 0]])
    # A patch's middle is between its two pixels, so the inner ones are a quarter of the way over.
    np.testing.assert_allclose(picture.cams[0][0], [3, 3.75, 5.25, 6])
    saliency = [[3, 1, 2, 2], [1, 1, 2, 2], [3, 3, 6, 2], [3, 3, 2, 2]]
    np.testing.assert_allclose(picture.saliency[0], saliency)
    assert (picture.steps, picture.actions) == ([0], ["1"])


def test_members_are_averaged_before_the_positive_part_is_taken():
    agent = by_hand(members=2)
    agent.policy.network.head.layer.weight[1, 1] = [0, 1, 0, 1, 0, 1, 0, 1]
    np.testing.assert_allclose(multiq.gradcam(agent).cams[0][::3, ::3], [[2, 3], [1, 0]])


class Own(eqx.Module):
    first: eqx.nn.Conv2d
    second: eqx.nn.Conv2d
    flat: bool = eqx.field(static=True)

    def __init__(self, shape, *, key, flat=False):
        self.first = eqx.nn.Conv2d(shape[0], 2, 4, 4, key=key)
        self.second, self.flat = eqx.nn.Conv2d(2, 3, 3, 2, key=key), flat

    def __call__(self, x):
        maps = jnp.tanh(self.second(jnp.tanh(self.first(x))))
        return maps.ravel() if self.flat else maps


def no_maps(shape, key):
    return eqx.nn.Lambda(lambda x: x.mean(axis=(1, 2)))


def naive(agent, history, action):
    """Runs the encoder apart from the rest, whose gradient is then taken by its input."""
    inputs = Actor(agent.settings.network, agent.spaces).features(agent.policy, history)
    network = jax.tree.map(lambda array: jnp.asarray(array[0]), agent.policy.network)
    features = network.eyes(inputs, stacked=network.recurrence is None)

    def rest(features):
        headless = eqx.tree_at(lambda n: n.eyes, network, lambda *_, **__: features)
        return headless(inputs)[0, action]

    return features[-1], jax.grad(rest)(features)[-1]


@pytest.mark.long
@pytest.mark.parametrize("recurrence", ["none", "gru"])
@pytest.mark.parametrize("encoder", ["patches", "strips", "nature", "test_grad_cam:Own"])
def test_every_encoder_with_and_without_a_recurrence(encoder, recurrence):
    network = {"encoder": encoder, "history": 3, "recurrence": recurrence}
    agent = untrained("multiq/RaycastMaze-v0", {"network": network, "evaluation.epsilon": 1})
    subject = Subject(agent)
    attender, history = Attender(subject, -1), list(play(subject, 0, 6))[-1].history
    assert not np.array_equal(history[0][0], history[0][2])
    cams = [attender(history, action).cam for action in range(5)]
    twin = jax.jit(lambda action: naive(agent, jax.device_put(history), action))
    for action, cam in enumerate(cams):
        own = ":" in encoder
        maps, slopes = (
            x.reshape(3, -1).T if own else x.reshape(cam.size, -1) for x in twin(action)
        )
        np.testing.assert_allclose(
            cam.ravel(), np.maximum(maps @ slopes.mean(axis=0), 0), 1e-3, 1e-7
        )
    assert np.max(cams) > 1e-5


def test_a_place_of_the_nature_cnn_lies_at_the_middle_of_what_it_reads():
    attender = Attender(
        Subject(untrained("gyms:Spot", {"network.encoder": "nature", "env.options.side": 84})), -1
    )
    cam = np.zeros((7, 7))
    cam[1, 3] = 1
    spread = attender.spread(cam, (84, 87))
    # It reads 36 pixels, and neighbours are 8 apart.
    assert [
        np.average(np.arange(len(s)) + 0.5, weights=s) for s in (spread.sum(1), spread.sum(0))
    ] == pytest.approx([26, 42])


def test_an_own_encoder_that_flattens_is_read_at_its_convolutions():
    flat = {"network.encoder": "test_grad_cam:Own", "network.encoder_options.flat": True}
    subject = Subject(untrained("gyms:Spot", flat))
    history = next(play(subject, 0, 1)).history
    assert [Attender(subject, n)(history, 0).cam.shape for n in (0, 1)] == [(9, 10), (4, 4)]
    with pytest.raises(multiq.UsageError, match="layer can't be 2"):
        Attender(subject, 2)
    with pytest.raises(multiq.UsageError, match="needs feature maps"):
        multiq.gradcam(untrained("gyms:Spot", {"network.encoder": "test_grad_cam:no_maps"}))


@pytest.mark.parametrize("layout", ["HWC", "CHW", "HW"])
def test_the_frame_is_the_right_way_up_in_any_layout(layout):
    frame = multiq.gradcam(untrained("gyms:Spot", {"env.options.layout": layout})).frames[0]
    rows, _ = np.nonzero(frame[..., 1] == 255)
    assert (frame.shape, len(rows)) == ((37, 40, 3), 16)
    assert rows.max() < 12


@pytest.mark.long
def test_the_command_on_the_maze_shows_the_games_own_frames(cli):
    untrained("maze").save("run")
    assert cli("gradcam", "run", "--steps", 9, "--frames", 3, "--layer", 0)[:2] == (
        0,
        "run/gradcam.png\n",
    )
    picture = multiq.gradcam("run", steps=9, frames=3, out="a.gif")
    assert (picture.steps, picture.frames.shape) == ([0, 4, 8], (3, 48, 48, 3))
    assert picture.cams.shape == picture.saliency.shape == (3, 48, 48)
    assert Image.open("a.gif").size == (720, 240)


@pytest.mark.long
def test_on_atari_the_screen_is_the_one_that_the_agents_frame_was_made_from():
    pytest.importorskip("ale_py")
    from multiq.envs.screens import as_frame

    agent = untrained("ALE/Pong-v5", {"evaluation.epsilon": 1})
    for moment in play(Subject(agent), 0, 150):
        difference = as_frame(moment.camera.render(), (84, 84)) - moment.history[0][-1, 0]
        assert np.abs(difference).max() < 25
    picture = multiq.gradcam(agent, steps=20, frames=2, out="a.png")
    assert picture.cams.shape == (2, 210, 160)
    assert set(picture.actions) <= {"NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"}
