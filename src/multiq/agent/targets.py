"""What an update moves each Q-value towards."""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from multiq.agent.policy import Actor, Policy, epsilon_greedy, masked
from multiq.agent.randomness import Purpose
from multiq.agent.rules import Next, Rule
from multiq.config.schema import LearningSettings
from multiq.networks.members import Chosen, member_values
from multiq.networks.q_network import QNetwork
from multiq.replay.hashing import spun
from multiq.replay.windows import NO_ACTION, Windows

Values = Float[Array, "learners items"]


class Batch(NamedTuple):
    windows: Windows
    weights: Float[Array, "items"] | None = None
    """Importance weights."""
    returns: tuple[Float[Array, "items"], Bool[Array, "items"]] | None = None
    """For the boost: each item's return to its episode's end, and whether that end has come."""


class Targets:
    """`learner` is the one member that is being updated, or None if all are."""

    def __init__(self, learning: LearningSettings, actor: Actor, rule: Rule) -> None:
        self.learning, self.actor, self.rule = learning, actor, rule
        self.every_frame = learning.frames == "every"

    def __call__(
        self,
        policy: Policy,
        target: QNetwork | None,
        discounts: Float[Array, "powers"],
        batch: Batch,
        learner: Int[Array, ""] | None,
        epsilon: Float[Array, ""],
        words: UInt32[Array, "2"],
    ) -> Values:
        """Σ γᵏ·rₖ + γⁿ·v, where the rule gives v, and v is 0 after a true ending."""
        windows = batch.windows
        at = self._next(policy, target, windows, learner, epsilon, words)
        values = jax.vmap(jax.vmap(self.rule))(at)
        over = windows.terminated | (windows.length == 0)
        bootstrap = jnp.where(over, 0.0, discounts[windows.length] * values)
        targets = windows.rewards @ discounts[:-1] + bootstrap
        if self.learning.boost or self.learning.label_smoothing:
            return self._adjusted(targets, policy, batch, learner)
        return targets

    def _next(
        self,
        policy: Policy,
        target_network: QNetwork | None,
        windows: Windows,
        learner: Int[Array, ""] | None,
        epsilon: Float[Array, ""],
        words: UInt32[Array, "2"],
    ) -> Next:
        """With axes for the learners and the items in front."""
        inputs = self.actor.features(policy, windows.last_history)
        legal = self.actor.legal(windows.last_history, self.every_frame)
        target_network = policy.network if target_network is None else target_network

        def values(network: QNetwork, chosen: Chosen) -> Array:
            found = masked(member_values(network, inputs, self.every_frame, chosen), legal)
            return found if windows.last_item is None else found[:, windows.last_item]

        members = self.learning.members
        own = None if learner is None else [learner]
        target = values(target_network, own)
        apart = 1 + (words[1] % max(members - 1, 1)).astype(jnp.int32)
        if learner is None:
            ahead = jnp.arange(members)[:, None] + jnp.arange(1, max(members, 2))
            other, others = jnp.roll(target, -apart, axis=0), target[ahead % members]
        else:
            other = values(target_network, [(learner + apart) % members])
            others = values(target_network, self._all_but(learner))[None]

        bits = spun(words, Purpose.NEXT_ACTIONS, 0, 2 * len(windows.length)).reshape(-1, 2)
        guess = jax.vmap(lambda q: epsilon_greedy(q, q > -jnp.inf, epsilon, bits))(target)
        action = jnp.where(windows.last_action == NO_ACTION, guess, windows.last_action)
        return Next(values(policy.network, own), target, other, others.swapaxes(1, 2), action)

    def _adjusted(
        self, targets: Values, policy: Policy, batch: Batch, learner: Int[Array, ""] | None
    ) -> Values:
        inputs = self.actor.features(policy, batch.windows.first_history)
        legal = self.actor.legal(batch.windows.first_history, self.every_frame)
        # The learners' values are asked for apart, so that XLA shares them with the gradient's.
        chosen = None if learner is None else [learner]
        own = member_values(policy.network, inputs, self.every_frame, chosen)

        if batch.returns is not None:
            # The cumulative reward boost (Urtans 2018, algorithm 2).
            values = [*own]
            if learner is not None:
                others = self._all_but(learner)
                values += [*member_values(policy.network, inputs, self.every_frame, others)]
            total = reduce(jnp.add, values)
            still_greedy = masked(total, legal).argmax(axis=1) == batch.windows.first_action
            returns, ended = batch.returns
            targets = jnp.where(still_greedy & ended, returns, targets)
        if share := self.learning.label_smoothing:
            targets = (1 - share) * targets + share * own.mean(axis=2, where=legal)
        return targets

    def _all_but(self, learner: Int[Array, ""]) -> Chosen:
        members = self.learning.members
        return [(learner + apart) % members for apart in range(1, members)]
