"""The Q-network: any picture encoders, hidden layers, perhaps a recurrence, then a head."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from multiq.config.schema import NetworkSettings
from multiq.envs.spaces import Spaces
from multiq.networks.eyes import Eyes
from multiq.networks.features import Inputs
from multiq.networks.layers import Dense, LayerNorm, Readout, relu
from multiq.networks.own_encoder import MakeEncoder
from multiq.networks.recurrences import GATES, Recurrence
from multiq.networks.regularizers import BatchNorm, Training

NORMS: dict[str, Callable[[int], LayerNorm | BatchNorm | None]] = {
    "layer": LayerNorm,
    "batch": BatchNorm,
    "none": lambda width: None,
}


def layer_widths(network: NetworkSettings, inputs: int) -> list[int]:
    """The encoder's input, and each of its layers' outputs."""
    if network.recurrence == "none":
        return [inputs, *network.hidden]
    return [inputs, *network.hidden[:-1], GATES.get(network.recurrence, 1) * network.hidden[-1]]


class Encoder(eqx.Module):
    layers: list[Dense]
    norms: list[LayerNorm | BatchNorm | None]

    def __init__(self, widths: list[int], normalization: str, *, rng: np.random.Generator) -> None:
        self.layers = [Dense(*widths[i : i + 2], rng=rng) for i in range(len(widths) - 1)]
        self.norms = [NORMS[normalization](width) for width in widths[1:]]

    def __call__(
        self, x: Float[Array, "batch features"], training: Training | None
    ) -> Float[Array, "batch width"]:
        """Up to the last layer's activation, in whose place a recurrence may come."""
        for depth, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            x = layer(_dropped(relu(x), training) if depth else x)
            if norm is not None:
                x = norm(x, training) if isinstance(norm, BatchNorm) else norm(x)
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
        loss: Callable[[Array, Array], Array],
    ) -> tuple[Float[Array, "batch"], Float[Array, "batch"]]:
        """The loss of Q(s, a) against its target, and the size of the error."""
        taken = jnp.where(jnp.arange(values.shape[1]) == action[:, None], values, 0.0).sum(axis=1)
        return jax.vmap(loss)(taken, target), jnp.abs(taken - target)


class QNetwork(eqx.Module):
    eyes: Eyes
    encoder: Encoder
    recurrence: Recurrence | None
    head: ScalarHead

    def __init__(
        self,
        network: NetworkSettings,
        spaces: Spaces,
        own: MakeEncoder | None,
        *,
        rng: np.random.Generator,
    ) -> None:
        self.eyes = Eyes(network, spaces, own, rng=rng)
        widths = layer_widths(network, self.eyes.width)
        width = network.hidden[-1] if network.hidden else widths[0]
        self.encoder = Encoder(widths, network.normalization, rng=rng)
        recurrent = network.recurrence != "none"
        self.recurrence = Recurrence(network.recurrence, width, rng=rng) if recurrent else None
        self.head = ScalarHead(width, spaces.action_count, network.dueling, rng=rng)

    def __call__(
        self, x: Inputs, every_frame: bool = False, training: Training | None = None
    ) -> Float[Array, "items actions"]:
        """Q-values in reward units after the last frame, or after each in turn."""
        y = self.encoder(self.eyes(x, stacked=self.recurrence is None), training)
        if self.recurrence is not None:
            outputs = self.recurrence(y, len(x.numbers))
            y = jnp.concatenate(outputs) if every_frame else outputs[-1]
        elif self.encoder.layers:
            y = relu(y)
        values = self.head(_dropped(y, training))
        return values if x.unit is None else values * x.unit


def _dropped(x: Array, training: Training | None) -> Array:
    return training.drop(x) if training else x
