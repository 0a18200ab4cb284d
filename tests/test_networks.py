import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from scipy.stats import chisquare

from multiq.agent.optimizers import scale_by_adam
from multiq.config.schema import NetworkSettings
from multiq.config.sources import resolve
from multiq.envs.describing import describe_spaces
from multiq.networks.features import Inputs, features
from multiq.networks.members import create_members, member_values
from multiq.networks.regularizers import BatchNorm, Training, with_statistics
from multiq.networks.scaling import first_scaling
from multiq.replay.hashing import spun
from multiq.replay.indexing import fraction

pytestmark = pytest.mark.optimised


def assert_close(actual, expected, tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, tolerance), actual, expected)


def textbook_cell(cell, drive, h, c):
    mix, sigmoid = h @ cell.weight, jax.nn.sigmoid
    if cell.kind == "gru":
        (xr, xz, xn), (hr, hz, hn) = jnp.split(drive, 3, 1), jnp.split(mix, 3, 1)
        z = sigmoid(xz + hz)
        return (1 - z) * jnp.tanh(xn + sigmoid(xr + hr) * hn) + z * h, c
    if cell.kind == "lstm":
        i, f, g, o = jnp.split(drive + mix, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        return sigmoid(o) * jnp.tanh(c), c
    x = drive + mix
    below = jnp.expm1(x) if cell.kind == "elu" else x * SLOPES.get(cell.kind, cell.slope)
    return jnp.where(x > 0, x, below), c


SLOPES = {"relu": 0, "leaky_relu": 0.01}


def textbook(network, frames, settings, every_frame):
    def encode(x):
        for layer, norm in zip(network.encoder.layers, network.encoder.norms, strict=True):
            x = x @ layer.weight + layer.bias
            if settings.normalization == "layer":
                x = (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)
            if settings.normalization == "batch":
                x = (x - norm.mean) / jnp.sqrt(norm.variance + 1e-5)
            x = x * norm.gain + norm.bias if norm else x
            if not network.recurrence or layer is not network.encoder.layers[-1]:
                x = jax.nn.relu(x)
        return x

    if network.recurrence:
        h = c = jnp.zeros((frames.shape[1], settings.hidden[-1]))
        outputs = []
        for frame in frames:
            h, c = textbook_cell(network.recurrence, encode(frame), h, c)
            outputs.append(h)
        x = jnp.concatenate(outputs) if every_frame else h
    else:
        x = encode(jnp.concatenate(list(frames), axis=1))
    x = x @ network.head.layer.weight.T + network.head.layer.bias
    return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdims=True) if settings.dueling else x


def recurrent(kind, history=3, **others):
    return {"hidden": [5], "history": history, "recurrence": kind, "normalization": "none"} | others


@pytest.mark.parametrize(
    ("network", "members", "batch", "every_frame"),
    [
        ({"hidden": [6, 5]}, 1, 7, False),
        ({"hidden": [6, 5], "normalization": "none", "dueling": False}, 3, 7, False),
        ({"hidden": [200, 150], "dueling": False}, 1, 130, False),
        ({"hidden": [64, 96], "normalization": "none"}, 1, 32, False),
        ({"hidden": [64, 64], "history": 4, "normalization": "batch"}, 1, 128, False),
        ({"hidden": []}, 6, 1, False),
        (recurrent("relu", 5, hidden=[64]), 1, 32, False),
        (recurrent("leaky_relu"), 1, 7, True),
        (recurrent("elu", normalization="layer"), 1, 7, False),
        (recurrent("prelu", hidden=[6, 5]), 2, 7, False),
        (recurrent("gru"), 5, 7, True),
        (recurrent("lstm"), 1, 7, False),
        (recurrent("lstm", 9), 1, 7, True),
    ],
)
def test_values_and_gradients_equal_the_textbook_network(network, members, batch, every_frame):
    settings = resolve("flappy", {"network": network, "learning.members": members})
    rng = np.random.default_rng(0)
    described = describe_spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(3))
    # Jittered, so that gains of 1 and biases of 0 hide nothing.
    networks = jax.tree.map(
        lambda array: jnp.asarray(array + 0.1 * rng.standard_normal(array.shape, np.float32)),
        create_members(settings, described, rng),
    )
    x = jnp.asarray(rng.standard_normal((settings.network.history, batch, 2), np.float32))
    items = batch * len(x) if every_frame else batch
    weights = rng.standard_normal((members, items, 3), np.float32) / items

    def twin(networks, x):
        return jax.vmap(lambda one: textbook(one, x, settings.network, every_frame))(networks)

    def with_gradient(values):
        def total(networks, x):
            found = values(networks, x)
            return (found * weights).sum(), found

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(networks, x)

    ours = with_gradient(lambda networks, x: member_values(networks, Inputs(x), every_frame))
    assert len(networks.encoder.layers) == len(network["hidden"])
    assert_close(ours, with_gradient(twin), 2e-5)


def test_dropout_zeroes_its_share_anew_in_each_layer_and_keeps_the_mean():
    pair = jnp.array([3, 4], jnp.uint32)
    training = Training(0.25, lambda first, count: fraction(spun(pair, 0, first, count)))
    first, second = (np.asarray(training.drop(jnp.full((300, 200), 3.0))) for _ in range(2))
    assert set(np.unique(first)) == {0, 4}
    both = np.bincount(2 * (first > 0).ravel() + (second > 0).ravel())
    assert chisquare(both, np.array([1, 3, 3, 9]) / 16 * first.size).pvalue > 0.001


def test_batch_normalisation_worked_by_hand():
    norm, x, training = BatchNorm(1), jnp.array([[1.0], [7.0]]), Training(0.0, lambda *_: None)
    np.testing.assert_allclose(norm(x, training), [[-1], [1]], 1e-5)
    np.testing.assert_allclose(norm(x), x, 1e-5)
    moved = with_statistics(norm, training.statistics)
    np.testing.assert_allclose([moved.mean, moved.variance], [[0.01 * 4], [0.99 + 0.01 * 9]], 1e-5)


def test_adam_equals_optax():
    rng = np.random.default_rng(0)
    shapes = {"weight": (3, 4), "bias": (4,)}
    parameters = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    ours, theirs = scale_by_adam(), optax.scale_by_adam()
    our_state, their_state = ours.init(parameters), theirs.init(parameters)
    for scale in np.tile([1e-9, 1e-3, 1.0], 10):
        gradient = {n: jnp.float32(scale * rng.standard_normal(s)) for n, s in shapes.items()}
        our_step, our_state = ours.update(gradient, our_state)
        their_step, their_state = theirs.update(gradient, their_state)
        assert_close(our_step, their_step, 1e-7)


def test_features_worked_by_hand():
    huge = np.finfo(np.float32).max
    space = spaces.Dict(
        {
            "a": spaces.Box(np.float32([0, -np.inf, -huge, 3]), np.float32([10, np.inf, huge, 3])),
            "b": spaces.Tuple([spaces.Discrete(3, start=4), spaces.MultiDiscrete([2, 2])]),
            "c": spaces.Box(0, 255, (1, 2), np.uint8),
        }
    )
    observation = {"a": [7.5, 20, 30, 3], "b": (5, [1, 0]), "c": [[0, 51]]}
    described = describe_spaces(space, spaces.Discrete(2))
    parts = tuple(jnp.asarray(part)[None] for part in described.stacked([observation], [None]))
    scaling = first_scaling("bounds", described, space)
    actual = features(NetworkSettings(), described, scaling, parts).numbers
    np.testing.assert_allclose(actual[0, 0], [0.5, 20, 30, 3, 0, 1, 0, 0, 1, 1, 0, 0, 0.2], 1e-6)


def test_differences_and_the_previous_step_worked_by_hand():
    space = spaces.Box(0, 10, (1,))
    network = NetworkSettings(history=2, differences=True, previous_step=True)
    history = (
        jnp.float32([[[1]], [[1]], [[4]]]),
        jnp.array([[-1], [-1], [1]]),
        jnp.float32([[0], [0], [7]]),
    )
    described = describe_spaces(space, spaces.Discrete(2))
    actual = features(
        network, described, first_scaling("bounds", described, space), history
    ).numbers
    np.testing.assert_allclose(actual[:, 0], [[0, 0, 0, 0], [0.6, 0, 1, 7]], 1e-6)
