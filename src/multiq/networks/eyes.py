"""The encoders that come before the hidden layers: one for each picture, or a user's own."""

from functools import partial

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from multiq.config.schema import NetworkSettings
from multiq.config.users_code import is_users_code
from multiq.envs.spaces import Spaces
from multiq.networks.convolutions import Convolutions, layer_shapes
from multiq.networks.features import Inputs, number_count
from multiq.networks.own_encoder import MakeEncoder, OwnEncoder
from multiq.networks.pictures import find_pictures


class Eyes(eqx.Module):
    for_pictures: list[Convolutions | OwnEncoder]
    for_numbers: OwnEncoder | None
    """A user's own reads the numbers where there is no picture."""
    width: int = eqx.field(static=True)

    def __init__(
        self,
        network: NetworkSettings,
        spaces: Spaces,
        own: MakeEncoder | None,
        *,
        rng: np.random.Generator,
    ) -> None:
        frames = network.history if network.recurrence == "none" else 1
        pictures, numbers = find_pictures(network, spaces), frames * number_count(network, spaces)
        self.for_numbers = None
        if is_users_code(network.encoder):
            assert own is not None
            make = partial(OwnEncoder, partial(own, **network.encoder_options), rng=rng)
            self.for_pictures = [make((frames * p.channels, *p.sides)) for p in pictures]
            if not pictures:
                self.for_numbers = make((numbers,))
                numbers = self.for_numbers.width
        else:
            self.for_pictures = [
                Convolutions(p, frames, layer_shapes(network, p), rng=rng) for p in pictures
            ]
        self.width = numbers + sum(eye.width for eye in self.for_pictures)

    def __call__(self, x: Inputs, stacked: bool) -> Float[Array, "items features"]:
        """An item for each history, or if not `stacked` for each frame, in the frames' order."""
        numbers, *pictures = (
            array if stacked else array.reshape(1, len(array) * array.shape[1], *array.shape[2:])
            for array in (x.numbers, *x.pictures)
        )
        if self.for_numbers is not None:
            return self.for_numbers(numbers)
        seen = [eye(picture) for eye, picture in zip(self.for_pictures, pictures, strict=True)]
        if numbers.size:
            seen.append(numbers.swapaxes(0, 1).reshape(numbers.shape[1], -1))
        return jnp.concatenate(seen, axis=1)


def may_convolve(network: NetworkSettings) -> bool:
    return network.encoder == "nature" or is_users_code(network.encoder)
