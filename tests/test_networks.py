import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

from multiq.agent.optimizers import scale_by_adam
from multiq.config.sources import resolve
from multiq.envs.spaces import describe_spaces, feature_bounds
from multiq.networks.features import features, scaling_from_bounds
from multiq.networks.q_network import create_members, member_values


def assert_close(actual, expected, tolerance):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, tolerance), actual, expected)


def textbook(network, x, *, normalized, dueling):
    for layer, norm in zip(network.encoder.layers, network.encoder.norms, strict=True):
        x = x @ layer.weight + layer.bias
        if normalized:
            x = (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = x * norm.gain + norm.bias
        x = jax.nn.relu(x)
    x = x @ network.head.layer.weight.T + network.head.layer.bias
    return x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdims=True) if dueling else x


@pytest.mark.parametrize(
    ("hidden", "normalized", "dueling", "members", "batch"),
    [
        ([6, 5], True, True, 1, 7),
        ([6, 5], False, False, 3, 7),
        ([200, 150], True, False, 1, 130),
        ([64, 96], False, False, 1, 32),
        ([], False, True, 2, 1),
    ],
)
def test_values_and_gradients_equal_the_textbook_network(
    hidden, normalized, dueling, members, batch
):
    normalization = "layer" if normalized else "none"
    network = {"hidden": hidden, "normalization": normalization, "dueling": dueling}
    settings = resolve("flappy", {"network": network, "learning.members": members})
    rng = np.random.default_rng(0)
    described = describe_spaces(spaces.Box(-1, 1, (2,)), spaces.Discrete(3))
    # Jittered, so that gains of 1 and biases of 0 hide nothing.
    networks = jax.tree.map(
        lambda array: jnp.asarray(array + 0.1 * rng.standard_normal(array.shape, np.float32)),
        create_members(settings, described, rng),
    )
    x = jnp.asarray(rng.standard_normal((batch, 2), np.float32))
    weights = rng.standard_normal((members, batch, 3), np.float32) / batch

    def twin(networks, x):
        return jax.vmap(lambda one: textbook(one, x, normalized=normalized, dueling=dueling))(
            networks
        )

    def gradient(values):
        return jax.jit(jax.grad(lambda n, x: (values(n, x) * weights).sum(), (0, 1)))(networks, x)

    assert [layer.weight.shape[-1] for layer in networks.encoder.layers] == hidden
    assert_close(jax.jit(member_values)(networks, x), jax.jit(twin)(networks, x), 1e-5)
    assert_close(gradient(member_values), gradient(twin), 1e-5)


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
    parts = tuple(jnp.asarray(part.checked(observation))[None] for part in described.parts)
    actual = features(described, scaling_from_bounds(*feature_bounds(space)), parts)
    np.testing.assert_allclose(actual[0], [0.5, 20, 30, 3, 0, 1, 0, 0, 1, 1, 0, 0, 0.2], 1e-6)
