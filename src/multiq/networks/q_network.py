"""The Q-network: hidden layers that encode the features, then a head."""

from collections.abc import Callable
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from multiq.config.schema import Settings
from multiq.envs.spaces import Spaces
from multiq.networks.layers import Dense, LayerNorm, Readout, relu


class Encoder(eqx.Module):
    layers: list[Dense]
    norms: list[LayerNorm | None]

    def __init__(self, widths: list[int], normalized: bool, *, rng: np.random.Generator) -> None:
        self.layers = [Dense(inputs, outputs, rng=rng) for inputs, outputs in pairwise(widths)]
        self.norms = [LayerNorm(width) if normalized else None for width in widths[1:]]

    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch width"]:
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = relu(layer(x) if norm is None else norm(layer(x)))
        return x


class ScalarHead(eqx.Module):
    """One value for each action. Dueling (Wang 2016): Q(s, a) = V(s) + A(s, a) − mean A(s, ·)."""

    layer: Readout
    dueling: bool = eqx.field(static=True)

    def __init__(
        self, width: int, actions: int, dueling: bool, *, rng: np.random.Generator
    ) -> None:
        self.layer = Readout(width, actions + dueling, rng=rng)
        self.dueling = dueling

    def __call__(self, x: Float[Array, "batch width"]) -> Float[Array, "batch actions"]:
        outputs = self.layer(x)
        if not self.dueling:
            return outputs
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)

    @staticmethod
    def loss(
        values: Float[Array, "batch actions"],
        action: Int[Array, "batch"],
        target: Float[Array, "batch"],
    ) -> Float[Array, "batch"]:
        """(Q(s, a) − target)²."""
        taken = jnp.arange(values.shape[1]) == action[:, None]
        return jnp.square(jnp.where(taken, values - target[:, None], 0.0)).sum(axis=1)


class QNetwork(eqx.Module):
    encoder: Encoder
    head: ScalarHead

    def __call__(self, x: Float[Array, "batch features"]) -> Float[Array, "batch actions"]:
        return self.head(self.encoder(x))


def create_members(settings: Settings, spaces: Spaces, rng: np.random.Generator) -> QNetwork:
    """One network whose every array has a leading member axis."""
    network = settings.network
    widths = [spaces.feature_count, *network.hidden]
    members = [
        QNetwork(
            Encoder(widths, network.normalization == "layer", rng=rng),
            ScalarHead(widths[-1], spaces.action_count, network.dueling, rng=rng),
        )
        for _ in range(settings.learning.members)
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *members)


def for_each_member(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`vmap` over the member axis, except that a lone member skips its extra transposes."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda array: array[0], arguments))
    return jax.tree.map(lambda array: array[None], result)


def member_values(
    members: QNetwork, x: Float[Array, "batch features"]
) -> Float[Array, "members batch actions"]:
    return for_each_member(lambda network: network(x), members)
