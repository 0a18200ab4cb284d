"""Sums of rank^−α, and their inverse, without a table of every rank."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from multiq.replay.indexing import last_true, take

# The first ranks are summed exactly. From here, an integral gives a rank's share to 1 in 10,000.
HEAD = 32


class PowerLaw:
    def __init__(self, alpha: float) -> None:
        self.alpha = alpha
        self._head = np.cumsum([0, *np.arange(1.0, HEAD + 1) ** -alpha]).astype(np.float32)

    def total(
        self, before: Int[Array, "*shape"], last: Int[Array, "*shape"]
    ) -> Float[Array, "*shape"]:
        """The sum over the ranks from `before` + 1 to `last`."""
        head_before, head_last = (
            take(jnp.asarray(self._head), jnp.minimum(r, HEAD)) for r in (before, last)
        )
        # Not a difference of two sums from the top, which would lose its digits far down.
        power, start = 1 - self.alpha, jnp.maximum(before, HEAD)
        log = jnp.log1p(jnp.maximum(last - start, 0) / (start + 0.5))
        tail = jnp.expm1(power * log) / power if power else log
        return head_last - head_before + tail * jnp.exp(power * jnp.log(start + 0.5))

    def ranks_before(self, total: Float[Array, "batch"]) -> Int[Array, "batch"]:
        """How many of the first ranks have a sum of at most `total`."""
        power = 1 - self.alpha
        tail = jnp.maximum(total - self._head[-1], 0) / (HEAD + 0.5) ** power
        log = jnp.log1p(jnp.maximum(power * tail, -1)) / power if power else tail
        beyond = jnp.minimum((HEAD + 0.5) * jnp.exp(log) - 0.5, 2**30).astype(jnp.int32)
        within = last_true(total[:, None] >= self._head[:-1])
        return jnp.where(total < self._head[-1], within, jnp.maximum(beyond, HEAD))
