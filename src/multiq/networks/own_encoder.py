"""A user's Equinox module as an encoder. It is written for one example, with channels first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from multiq.errors import UsageError, describe

MakeEncoder = Callable[..., Any]


@dataclass(frozen=True)
class Frame:
    """All of the module but its weights. Members share one, so all frames count as equal."""

    names: tuple[str, ...]
    structure: Any = field(compare=False)
    rest: Any = field(compare=False)


class OwnEncoder(eqx.Module):
    weights: dict[str, Any]
    frame: Frame = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, make: MakeEncoder, shape: tuple[int, ...], *, rng: np.random.Generator
    ) -> None:
        try:
            module = make(shape, key=jax.random.key(rng.spawn(1)[0].integers(2**31)))
            example = jax.ShapeDtypeStruct(shape, jnp.float32)
            self.width = jax.eval_shape(lambda x: jnp.ravel(module(x)), example).size
        except Exception as error:
            raise UsageError(
                f"The encoder fails ({describe(error)}). It is made as Encoder({shape}, key=key, "
                "**network.encoder_options), and must map one array of that shape to an array."
            ) from error
        weights, rest = eqx.partition(module, eqx.is_inexact_array)
        leaves, structure = jax.tree.flatten_with_path(weights)
        self.weights = {
            jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf, np.float32)
            for path, leaf in leaves
        }
        self.frame = Frame(tuple(self.weights), structure, rest)

    def module(self) -> Any:
        frame = self.frame
        weights = jax.tree.unflatten(frame.structure, [self.weights[n] for n in frame.names])
        return eqx.combine(weights, frame.rest)

    @staticmethod
    def examples(x: Array) -> Array:
        """Frames and channels become one axis, the oldest frame first."""
        return jax.lax.collapse(jnp.moveaxis(x, (0, -1), (1, 2)), 1, 3)

    def __call__(self, x: Float[Array, "frames items *shape"]) -> Float[Array, "items features"]:
        examples = self.examples(x)
        return jax.vmap(self.module())(examples).reshape(len(examples), -1).astype(jnp.float32)
