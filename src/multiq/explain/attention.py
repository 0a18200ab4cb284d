"""Grad-CAM (Selvaraju 2017) and plain saliency, of one action's Q-value at one moment.

With A a layer's feature maps and α the mean of ∂Q/∂A over each map, Grad-CAM is max(Σ α A, 0).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import NDArray

from multiq.agent.policy import Policy
from multiq.envs.histories import History
from multiq.errors import UsageError, checked_number
from multiq.explain.subject import Subject
from multiq.networks.convolutions import Convolutions
from multiq.networks.features import Inputs
from multiq.networks.members import for_each_member
from multiq.networks.own_encoder import OwnEncoder
from multiq.networks.q_network import QNetwork

Maps = Float[Array, "rows columns channels"]
Tap = Callable[[Maps], Maps]


class Attention(NamedTuple):
    cam: NDArray[np.float32]
    """One number for each place of the layer."""
    saliency: NDArray[np.float32]
    """For each pixel that the network reads: the largest size of Q's gradient over its channels."""


class Attender:
    """Of the first picture. With a recurrence, which encodes each frame, of the newest frame."""

    def __init__(self, subject: Subject, layer: int) -> None:
        self.subject, self.eye = subject, subject.agent.policy.network.eyes.for_pictures[0]
        own = isinstance(self.eye, OwnEncoder)
        layers = (
            _convolutions(self.eye.module())
            if isinstance(self.eye, OwnEncoder)
            else self.eye.layers
        )
        count = max(len(layers), own)
        self.layer, self.last = checked_number("layer", layer, -count, count - 1) % count, count - 1
        self._attend = subject.compiled(self._traced)

    def __call__(self, history: History, action: int) -> Attention:
        found = self._attend(self.subject.agent.policy, history, np.int32(action))
        return Attention(*map(np.array, found))

    def spread(self, cam: NDArray[Any], size: tuple[int, ...]) -> NDArray[np.float32]:
        """To a picture of this size. Each place lies at the middle of the pixels that it reads."""
        sides = self.subject.pictures[0].sides
        for axis in range(2):
            stride = reach = sides[axis] / cam.shape[axis]
            if isinstance(self.eye, Convolutions):
                stride = reach = 1
                for layer in self.eye.layers[: self.layer + 1]:
                    reach += (layer.weight.shape[-3] * layer.strides[axis] - 1) * stride
                    stride *= layer.strides[axis]
            middles = np.arange(cam.shape[axis]) * stride + reach / 2
            pixels = (np.arange(size[axis]) + 0.5) * sides[axis] / size[axis]
            shares = np.array([np.interp(pixels, middles, one) for one in np.eye(len(middles))])
            cam = np.moveaxis(np.tensordot(shares, cam, (0, axis)), 0, axis)
        return cam.astype(np.float32)

    def _traced(self, policy: Policy, history: History, action: Array) -> tuple[Array, Array]:
        inputs = self.subject.actor.features(policy, history)
        cams, slopes = for_each_member(lambda n: self._of_member(n, inputs, action), policy.network)
        # The agent's value is the members' mean, so the positive part is taken of theirs.
        slopes = jnp.abs(slopes.mean(axis=0))[:, 0]
        stacked = self.subject.settings.network.recurrence == "none"
        return jnp.maximum(cams.mean(axis=0), 0), slopes[0 if stacked else -1 :].max(axis=(0, 3))

    def _of_member(self, network: QNetwork, inputs: Inputs, action: Array) -> tuple[Array, Array]:
        def value(nudge: Any, picture: Array) -> tuple[Array, Maps]:
            tapped: list[Maps] = []

            def tap(maps: Maps) -> Maps:
                tapped.append(maps)
                return maps + nudge

            eye = self._tapped(network.eyes.for_pictures[0], tap)
            watched = eqx.tree_at(lambda n: n.eyes.for_pictures[0], network, eye)
            q = watched(inputs._replace(pictures=(picture, *inputs.pictures[1:])))[0, action]
            if not tapped:
                raise UsageError(
                    "Grad-CAM needs feature maps, and this encoder has no eqx.nn.Conv2d and gives "
                    "no array of channels × height × width. Try `multiq video` or `multiq report`."
                )
            return q, tapped[-1]

        like = jax.eval_shape(value, 0.0, inputs.pictures[0])[1]
        gradient = jax.grad(value, (0, 1), has_aux=True)
        (by_maps, by_pixels), maps = gradient(jnp.zeros(like.shape), inputs.pictures[0])
        return maps @ by_maps.mean(axis=(0, 1)), by_pixels

    def _tapped(self, eye: Convolutions | OwnEncoder, tap: Tap) -> Any:
        if isinstance(eye, Convolutions):
            layer = eye.layers[self.layer]

            def tapped_layer(x: Array) -> Array:
                maps = layer(x)
                return maps.at[-1].set(tap(maps[-1]))

            return eqx.tree_at(lambda eye: eye.layers[self.layer], eye, tapped_layer)

        def channels_first(inner: Any) -> Any:
            return lambda x, **more: jnp.moveaxis(tap(jnp.moveaxis(inner(x, **more), 0, -1)), -1, 0)

        def tapped_eye(x: Array) -> Array:
            module, newest = eye.module(), eye.examples(x)[-1]
            # Its own output comes after the activation, as the maps of the built-in ones do.
            if self.layer == self.last and jax.eval_shape(lambda x: module(x), newest).ndim == 3:
                module = channels_first(module)
            elif _convolutions(module):
                where = lambda module: _convolutions(module)[self.layer]  # noqa: E731
                module = eqx.tree_at(where, module, replace_fn=channels_first)
            return eye(x).at[-1].set(module(newest).ravel())

        return tapped_eye


def _convolutions(module: Any) -> list[Any]:
    leaves = jax.tree.leaves(module, is_leaf=lambda part: isinstance(part, eqx.nn.Conv))
    return [leaf for leaf in leaves if isinstance(leaf, eqx.nn.Conv) and leaf.num_spatial_dims == 2]
