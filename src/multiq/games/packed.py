"""A game compiled for Python to play, one step at a time."""

from collections.abc import Callable
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, UInt32

from multiq.cpu import SMALL_PROGRAM, private_cpu
from multiq.games.game import Game

Packed = Float[Array, "numbers"]


class PackedGame:
    """A step's cost is in the arrays that it passes, so the state is one and the outcome one."""

    def __init__(self, game: Game[Any]) -> None:
        key = jax.eval_shape(jax.random.key, 0)
        self.game, self._shapes = game, jax.eval_shape(game.reset, key)[0]
        self._info = jax.eval_shape(game.step, self._shapes, np.int32(0), key)[5]
        self.draw = _compiled(lambda seed: game.reset(jax.random.key(seed))[0])
        self.pack = _compiled(lambda s: (ravel_pytree(s)[0], game.observe(s), game.score(s)))
        self.unpack, self._step = _compiled(self._unpacked), _compiled(self._stepped)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def step(self, packed: Packed, action: int, seed: np.uint32) -> tuple[Any, ...]:
        """The state, the observation, the reward, whether it terminated, and the info."""
        packed, observation, outcome = self._step(packed, np.array([action, seed], np.uint32))
        reward, terminated, *told = np.asarray(outcome).tolist()
        pairs = zip(self._info.items(), told, strict=True)
        info = {name: like.dtype.type(value).item() for (name, like), value in pairs}
        return packed, np.array(observation), reward, bool(terminated), info

    def _unpacked(self, packed: Packed) -> Any:
        return ravel_pytree(jax.tree.map(jnp.zeros_like, self._shapes))[1](packed)

    def _stepped(self, packed: Packed, move: UInt32[Array, "2"]) -> tuple[Array, ...]:
        state, observation, reward, terminated, _, info = self.game.step(
            self._unpacked(packed), move[0].astype(jnp.int32), jax.random.key(move[1])
        )
        return ravel_pytree(state)[0], observation, ravel_pytree((reward, terminated, info))[0]


@lru_cache(maxsize=16)
def shared(rules: str, **options: Any) -> PackedGame:
    """So that the copies of a game compile once."""
    return PackedGame(resolve_name(rules)(**options))


def _compiled(function: Callable[..., Any]) -> Any:
    # On one thread of the CPU: handing a step to an accelerator takes longer than the step.
    place = jax.sharding.make_single_device_sharding(private_cpu(1, "games"))
    return jax.jit(
        function, in_shardings=place, out_shardings=place, compiler_options=SMALL_PROGRAM
    )
