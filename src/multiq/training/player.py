"""Choosing actions from Python for several copies, in one compiled call for each round."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from numpy.typing import NDArray

from multiq.agent.compiling import compile_for, device
from multiq.agent.policy import Actor, Policy, epsilon_greedy
from multiq.config.schema import Settings
from multiq.envs.episodes import select
from multiq.envs.histories import NO_ACTION, Recall, as_history
from multiq.envs.spaces import Arrays, Spaces

# The columns of the one small array that a call is passed, since each array adds to its cost.
ACTION, REWARD, EPSILON, BITS = 0, 1, 2, slice(3, 5)


class Player:
    def __init__(self, settings: Settings, spaces: Spaces, copies: int) -> None:
        self.actor, self.recall = Actor(settings.network, spaces), Recall(settings.network)
        self.place = device(settings, acting=True)
        self._choose = compile_for(settings, self._traced, acting=True, donate_argnums=1)
        self._floats = np.zeros((copies, 5), np.float32)
        self._words = self._floats.view(np.uint32)
        self._seen = None
        self.note(np.full(copies, NO_ACTION), 0.0)

    def adopt(self, policy: Policy) -> None:
        """Act on a copy of this policy from now on."""
        # Flattened, since a call's cost grows with the tree that it is passed.
        leaves, self._structure = jax.tree.flatten(policy)
        if self.place.platform == "cpu":
            leaves = [np.array(leaf) for leaf in leaves]
        self._leaves = jax.device_put(leaves, self.place, may_alias=self.place.platform == "cpu")

    def note(self, actions: NDArray[Any], rewards: NDArray[Any] | float) -> None:
        """What led to the next observations. `NO_ACTION` begins a copy's history anew."""
        self._floats[:, ACTION], self._floats[:, REWARD] = actions, rewards

    def choose(
        self, observations: Arrays, epsilon: float, bits: NDArray[np.uint32]
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Each copy's action, and two Q-values in a row: that action's and the highest."""
        self._floats[:, EPSILON], self._words[:, BITS] = epsilon, bits
        chosen, self._seen = self._choose(self._leaves, self._seen, observations, self._words)
        columns = np.asarray(chosen)
        return columns[:, 0].astype(np.int32), columns[:, 1:]

    def _traced(
        self, leaves: list[Array], seen: PyTree, parts: tuple[Array, ...], words: Array
    ) -> tuple[Array, PyTree]:
        floats, recall = jax.lax.bitcast_convert_type(words, jnp.float32), self.recall
        now = jax.vmap(recall.begin)(parts)
        if seen is not None:
            later = jax.vmap(recall.after)(seen[0], seen[1], parts, floats[:, ACTION], floats[:, REWARD])
            now = jax.vmap(select)(floats[:, ACTION] == NO_ACTION, now, later)
        history = as_history(*now)
        values = self.actor.q_values(jax.tree.unflatten(self._structure, leaves), history)
        legal = self.actor.legal(history)
        actions = epsilon_greedy(values, legal, floats[:, EPSILON], words[:, BITS])
        taken = jnp.take_along_axis(values, actions[:, None], axis=1)[:, 0]
        chosen = jnp.stack([actions, taken, values.max(axis=1)], axis=1, dtype=jnp.float32)
        return chosen, now if recall.remembers else None
