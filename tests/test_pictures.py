"""Picture encoders against plain convolutions, layouts, and an encoder of the user's."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gyms import Drift, Spot
from support import TINY, assert_same_arrays

import multiq
from multiq import UsageError
from multiq.config.schema import NetworkSettings
from multiq.config.validation import dotted
from multiq.envs.describing import describe_spaces
from multiq.networks.convolutions import Convolutions, layer_shapes
from multiq.networks.pictures import Picture, find_pictures

SPOTTING = dotted(TINY) | {
    "steps": 600,
    "env.copies": 4,
    "env.lag": 16,
    "network.hidden": [16],
    "learning.batch_size": 16,
    "learning.steps_per_update": 4,
    "learning.learning_rate": 1e-3,
    "evaluation.interval": 600,
    "evaluation.final_episodes": 40,
}


def textbook(encoder, shapes, x):
    """Strided convolutions over the frames' channels, with the same weights laid out as usual."""
    frames, items, height, width, _ = x.shape
    x = x.transpose(1, 2, 3, 0, 4).reshape(items, height, width, -1)
    for layer, (kernel, strides, outputs) in zip(encoder.layers, shapes, strict=True):
        taps = kernel[0] // strides[0]
        weight = layer.weight.reshape(taps, taps, frames, *strides, -1, outputs)
        weight = weight.transpose(0, 3, 1, 4, 2, 5, 6).reshape(*kernel, -1, outputs)
        padding = [(0, -x.shape[1 + axis] % kernel[axis] * (taps == 1)) for axis in (0, 1)]
        axes = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, weight, strides, padding, None, None, axes)
        x, frames = jax.nn.relu(x + layer.bias), 1
    return x.reshape(items, -1)


# Each layer's kernel, strides and channels.
NATURE = [((8, 8), (4, 4), 32), ((4, 4), (2, 2), 64), ((3, 3), (1, 1), 64)]


def tiles(*layers):
    return [((height, width), (height, width), channels) for height, width, channels in layers]


@pytest.mark.parametrize(
    ("network", "shapes", "size", "width"),
    [
        ({"encoder": "nature"}, NATURE, (4, 2, 84, 84, 1), 3136),
        ({"encoder": "nature"}, NATURE, (1, 3, 39, 47, 3), 128),
        ({}, tiles((4, 4, 16), (3, 3, 32)), (4, 3, 84, 84, 1), 1568),
        (
            {"patch_sizes": [5, 2], "patch_widths": [3, 4]},
            tiles((5, 5, 3), (2, 2, 4)),
            (2, 3, 11, 33, 3),
            32,
        ),
        ({"encoder": "strips"}, tiles((11, 4, 16), (1, 3, 32)), (2, 3, 11, 33, 3), 96),
    ],
)
def test_values_and_gradients_equal_plain_convolutions(network, shapes, size, width):
    rng = np.random.default_rng(0)
    picture = Picture(0, (1, *size[2:]))
    layers = layer_shapes(NetworkSettings(**network), picture)
    encoder = Convolutions(picture, size[0], layers, rng=rng)
    x, weights = (rng.standard_normal(shape, np.float32) for shape in (size, (size[1], width)))

    def with_gradient(function):
        def total(encoder):
            found = function(encoder, jnp.asarray(x))
            return (found * weights).sum(), found

        return jax.tree.leaves(jax.jit(jax.grad(total, has_aux=True))(encoder))

    ours = with_gradient(lambda encoder, x: encoder(x))
    theirs = with_gradient(lambda encoder, x: textbook(encoder, shapes, x))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-4)


def layouts(shape, **network):
    described = describe_spaces(spaces.Box(0, 1, shape), spaces.Discrete(2))
    return [picture.shape for picture in find_pictures(NetworkSettings(**network), described)]


@pytest.mark.parametrize(
    ("shape", "network", "expected"),
    [
        ((84, 84), {}, [(1, 84, 84, 1)]),
        ((4, 84, 84), {}, [(4, 84, 84, 1)]),
        ((210, 160, 3), {}, [(1, 210, 160, 3)]),
        ((4, 64, 48, 3), {}, [(4, 64, 48, 3)]),
        ((10, 10, 4), {}, []),
        ((10, 10, 4), {"encoder": "patches"}, [(1, 10, 10, 4)]),
        ((84, 84), {"encoder": "flat"}, []),
        ((40, 32, 32), {"channels": "first"}, [(40, 32, 32, 1)]),
        ((40, 32, 32), {"channels": "last"}, [(1, 40, 32, 32)]),
    ],
)
def test_channels_may_be_first_last_or_absent(shape, network, expected):
    assert layouts(shape, **network) == expected


def test_channels_first_are_moved_last():
    x = np.arange(24).reshape(2, 3, 4)
    arranged = Picture(0, (2, 3, 4, 1)).arranged(jnp.asarray(x).reshape(1, 1, -1))
    np.testing.assert_array_equal(arranged[0, 0], x.transpose(1, 2, 0))


def test_a_layout_in_doubt_is_not_guessed():
    with pytest.raises(UsageError, match=r"Set network\.channels to 'first' or 'last'"):
        layouts((40, 32, 32))


class Convolving(eqx.Module):
    layers: eqx.nn.Sequential

    def __init__(self, shape, *, key, width=4):
        convolution = eqx.nn.Conv2d(shape[0], width, 6, stride=6, key=key)
        self.layers = eqx.nn.Sequential([convolution, eqx.nn.Lambda(lambda x: jax.nn.relu(x))])

    def __call__(self, picture):
        return self.layers(picture)


@pytest.mark.long
@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ("HWC", {}),
        ("CHW", {"network.encoder": "nature"}),
        ("HW", {"network.history": 2, "network.recurrence": "gru", "learning.frames": "every"}),
    ],
)
def test_it_learns_from_pictures(layout, settings):
    agent = multiq.train(
        Spot, settings=SPOTTING | {"env.options.layout": layout} | settings, quiet=True
    )
    assert agent.result.mean_score == 1
    assert agent.q_values(Spot(layout).draw(1, 3)).argmax() == 1


@pytest.mark.long
def test_an_encoder_of_the_users_trains_and_is_imported_only_on_trust(capsys):
    settings = SPOTTING | {"network.encoder_options.width": 5, "learning.members": 2}
    agent = multiq.train(Spot, encoder=Convolving, settings=settings, out="run")
    assert agent.result.mean_score == 1
    assert "multiq.load('run', trust=True)" in capsys.readouterr().out
    weights = agent.policy.network.eyes.for_pictures[0].weights
    assert weights["layers.layers.0.weight"].shape == (2, 5, 3, 6, 6)

    with pytest.raises(UsageError, match=r"encoder is the code .*:Convolving.* add --trust"):
        multiq.load("run")
    picture = Spot().draw(0, 2)
    for loaded in (multiq.load("run", trust=True), multiq.load("run", encoder=Convolving)):
        assert_same_arrays(loaded.q_values(picture), agent.q_values(picture))
    multiq.resume("run", steps=640, trust=True, quiet=True)
    moved = multiq.load("run", "last", trust=True).policy.network.eyes.for_pictures[0].weights
    assert all((moved[name] != weights[name]).any() for name in weights)


@pytest.mark.long
def test_with_a_jax_environment_a_loop_in_python_gives_what_the_compiled_one_does():
    def unchanged(shape, key):
        return eqx.nn.Identity()

    settings = TINY | {"network.history": 2, "learning.after": "episode", "evaluation.epsilon": 0.3}
    plain, own = (
        multiq.train("support:Walk", encoder=encoder, settings=settings, quiet=True)
        for encoder in (None, unchanged)
    )
    np.testing.assert_array_equal(own.metrics["updates"], plain.metrics["updates"])
    np.testing.assert_allclose(own.metrics["loss"], plain.metrics["loss"], 1e-3)
    assert own.result.returns.tolist() == plain.result.returns.tolist()


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Drift, {"settings": {"network.encoder": "nature"}}, "reads pictures"),
        (lambda: Spot(side=33), {"settings": {"network.encoder": "nature"}}, "needs 36 × 36"),
        (Spot, {"settings": {"network.patch_sizes": [4]}}, "the same length"),
        (Drift, {"settings": {"network.encoder_options.sizes": [4]}}, "is for your own encoder"),
        (Spot, {"encoder": lambda shape, key: eqx.nn.Linear(2, 2, key=key)}, "encoder fails"),
        (Spot, {"encoder": eqx.nn.Identity()}, "takes the module's class"),
        (Spot, {"settings": {"replay.capacity": 10**9}}, r"1,000,000,000 × 4,452 bytes"),
    ],
)
def test_refusals(env, arguments, message):
    with pytest.raises(UsageError, match=message):
        multiq.train(env, **arguments)
