"""The learner's samplers, for a caller with NumPy arrays.

A call into JAX costs more than a draw, so changed priorities wait and go in with the next draw.
"""

from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from multiq.replay.hashing import spun
from multiq.replay.indexing import always_once, seen_again
from multiq.replay.mailbox import Mailbox, compiled
from multiq.replay.priorities import importance_weights
from multiq.replay.samplers import Prioritised, Sampling, make_sampler
from multiq.replay.uniform import NO_ROW

# The mailbox begins with a random pair and these numbers.
CHANGES, FILLED, BETA, HEADER = 2, 3, 4, 8
# Each number of draws is compiled, so it is rounded up to a power of two, at least this.
FEWEST_DRAWS = 32

Rows = NDArray[np.int64]


class HostSampler:
    def __init__(self, sampling: Sampling, capacity: int, alpha: float, seed: int | None) -> None:
        self.sampling, self.capacity, self.alpha = sampling, capacity, alpha
        self.rng = np.random.default_rng(seed)
        self.prioritised = sampling in ("proportional", "ranked")
        self.errors = np.zeros(capacity if self.prioritised else 0, np.float32)
        """From these the sampler's tree can always be made again."""
        self._link: _Link | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_link": None}

    def assign(self, rows: int | NDArray[np.integer], errors: Any) -> None:
        if self.prioritised:
            # Let go of meanwhile, here and below, so that an interruption can't leave it wrong.
            link, self._link = self._link, None
            self.errors[rows] = errors
            if link:
                link.change(rows, errors)
            self._link = link

    def draw(self, count: int, filled: int, beta: float) -> tuple[Rows, NDArray[np.float32]]:
        """Rows from among the first `filled`, and their importance weights."""
        draws = max(1 << (count - 1).bit_length(), FEWEST_DRAWS)
        link, self._link = self._link, None
        if link is None:
            link = _Link(self, draws, None)
            link.change(np.arange(filled if self.prioritised else 0), self.errors[:filled])
        elif link.draws != draws:
            link.send()
            link = _Link(self, draws, link.state)
        link.integers[FILLED], link.floats[BETA] = filled, beta
        link.pairs[0] = self.rng.bit_generator.random_raw()
        link.send()
        rows = link.integers[link.drawn_at : link.weights_at].astype(np.int64)
        weights = link.floats[link.weights_at : link.weights_at + count].copy()
        self._link = link

        if self.sampling == "without_replacement":
            # The set is random, but its order is not.
            return self.rng.permutation(rows[rows != NO_ROW])[:count], weights
        return (rows, weights) if count == draws else (rows[:count], weights / weights.max())


class _Link(Mailbox):
    """The sampler compiled for one number of draws. Its state is the sampler's tree."""

    def __init__(self, owner: HostSampler, draws: int, tree: PyTree) -> None:
        create, exchange = _programs(owner.sampling, owner.capacity, owner.alpha, draws)
        self.draws, self.waiting = draws, 0
        self.room, self.drawn_at, self.weights_at = _layout(draws)
        super().__init__(exchange, create() if tree is None else tree, self.weights_at + draws)

    def change(self, rows: Any, errors: Any) -> None:
        count, room = 1 if isinstance(rows, int) else len(rows), self.room
        if count > room:
            errors = np.broadcast_to(errors, count)
            for first in range(0, count, room):
                self.change(rows[first : first + room], errors[first : first + room])
            return
        if self.waiting + count > room:
            self.send()
        at = HEADER + self.waiting
        if isinstance(rows, int):
            self.integers[at], self.floats[at + room] = rows, errors
        else:
            self.integers[at : at + count] = rows
            self.floats[at + room : at + room + count] = errors
        self.waiting += count

    def send(self) -> None:
        self.integers[CHANGES], self.waiting = self.waiting, 0
        self.call()


def _layout(draws: int) -> tuple[int, int, int]:
    """After the header come changed rows, their errors, drawn rows and their weights."""
    # For the last batch's errors, and for half as many new items.
    room = draws * 3 // 2
    return room, HEADER + 2 * room, HEADER + 2 * room + draws


@lru_cache(maxsize=32)
def _programs(sampling: Sampling, capacity: int, alpha: float, draws: int) -> tuple[Any, Any]:
    sampler = make_sampler(sampling, 1, capacity, alpha)
    room, drawn_at, _ = _layout(draws)

    def exchange(tree: PyTree, box: Array) -> tuple[PyTree, Array]:
        floats = box.view(jnp.float32)
        bits = always_once(spun(box[:2].view(jnp.uint32), 0, 0, draws * sampler.words)).reshape(
            draws, -1
        )
        if isinstance(sampler, Prioritised):
            rows, used = box[HEADER : HEADER + room], jnp.arange(room) < box[CHANGES]
            wanted = used & ~seen_again(always_once(jnp.where(used, rows, NO_ROW)))
            tree = sampler.assign(tree, rows, floats[HEADER + room : drawn_at], wanted)
            drawn, log_chances = sampler.draw(tree, bits)
            weights = importance_weights(log_chances, floats[BETA])
        else:
            drawn, weights = sampler.draw(jnp.maximum(box[FILLED], 1), bits), jnp.ones(draws)
        reply = jnp.concatenate([drawn.astype("int32"), weights.astype("float32").view("int32")])
        return tree, box.at[drawn_at:].set(always_once(reply))

    create = sampler.create if isinstance(sampler, Prioritised) else tuple
    return compiled(create), compiled(exchange, donate_argnums=(0, 1))
