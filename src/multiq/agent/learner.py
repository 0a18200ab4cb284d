"""The learner: `act`, `store` and `update`, as pure functions of one state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, UInt32

from multiq.agent.optimizers import scale_by_adam
from multiq.agent.policy import Policy, epsilon_greedy, legal_actions, masked
from multiq.agent.rules import RULES
from multiq.config.schema import Settings
from multiq.envs.episodes import Observation
from multiq.envs.spaces import Spaces
from multiq.networks.features import features
from multiq.networks.q_network import QNetwork, for_each_member, member_values
from multiq.replay import samplers, storage, windows
from multiq.replay.storage import Replay, Steps
from multiq.replay.windows import Windows


class LearnerState(NamedTuple):
    policy: Policy
    target: QNetwork | None
    optimizer: optax.OptState
    replay: Replay | None
    updates: Int[Array, ""]
    discounts: Float[Array, "n_step+1"]
    """γ⁰ to γⁿ. Like `target_blend`, an argument of the compiled program and not a constant."""
    target_blend: Float[Array, ""]


class Learner:
    """Holds what is fixed when tracing, so that a feature that is off costs nothing."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self.learning = settings.learning
        self.capacity = settings.replay.capacity
        self.spaces = spaces
        self.rule = RULES[self.learning.rule]
        self.adam = scale_by_adam()

    def initial_state(self, policy: Policy, first_observations: Observation) -> LearnerState:
        learning = self.learning
        return LearnerState(
            policy=policy,
            target=policy.network if learning.target_blend else None,
            optimizer=jax.vmap(self.adam.init)(policy.network),
            replay=storage.create(first_observations, self.capacity),
            updates=jnp.int32(0),
            discounts=jnp.array([learning.gamma**n for n in range(learning.n_step + 1)], "float32"),
            target_blend=jnp.float32(learning.target_blend),
        )

    def act(
        self,
        state: LearnerState,
        observations: Observation,
        epsilon: Float[Array, ""],
        bits: UInt32[Array, "copies 2"],
    ) -> Int[Array, "copies"]:
        return epsilon_greedy(self.spaces, state.policy, observations, epsilon, bits)

    def store(self, state: LearnerState, steps: Steps) -> LearnerState:
        assert state.replay is not None
        return state._replace(replay=storage.add(state.replay, steps))

    def sample(self, state: LearnerState, bits: UInt32[Array, "batch 2"]) -> Windows:
        assert state.replay is not None
        copy, slot = samplers.uniform(state.replay, bits)
        return windows.read(state.replay, copy, slot, self.learning.n_step)

    def update(
        self, state: LearnerState, batch: Windows, learning_rate: Float[Array, ""]
    ) -> tuple[LearnerState, Float[Array, "batch"]]:
        """One step of Adam for every member. Also returns each item's loss, 0 for an empty one."""
        inputs = features(self.spaces, state.policy.scaling, batch.first_observation)

        def loss(network: QNetwork, targets: Array) -> tuple[Array, Array]:
            losses = network.head.loss(network(inputs), batch.first_action, targets)
            losses = jnp.where(batch.length > 0, losses, 0.0)
            return losses.mean(), losses

        gradient, losses = for_each_member(
            jax.grad(loss, has_aux=True), state.policy.network, self.targets(state, batch)
        )
        direction, optimizer = jax.vmap(self.adam.update)(gradient, state.optimizer)
        network = jax.tree.map(lambda p, d: p - learning_rate * d, state.policy.network, direction)
        state = state._replace(
            policy=state.policy._replace(network=network),
            optimizer=optimizer,
            updates=state.updates + 1,
        )
        return state._replace(target=self._synced_target(state)), losses.mean(axis=0)

    def targets(self, state: LearnerState, batch: Windows) -> Float[Array, "members batch"]:
        """Σ γᵏ·rₖ + γⁿ·v, where the rule picks v, and v is 0 after a true ending."""
        inputs = features(self.spaces, state.policy.scaling, batch.last_observation)
        legal = legal_actions(self.spaces, batch.last_observation)
        online = member_values(state.policy.network, inputs)
        target = online if state.target is None else member_values(state.target, inputs)

        def value(online: Array, target: Array, learner: Array) -> Array:
            return target[self.rule(online, target, learner)]

        for_batch = jax.vmap(value, in_axes=(1, 1, None))
        values = jax.vmap(for_batch, in_axes=(None, None, 0))(
            masked(online, legal), masked(target, legal), jnp.arange(self.learning.members)
        )
        bootstrap = jnp.where(batch.terminated, 0.0, state.discounts[batch.length] * values)
        return batch.rewards @ state.discounts[:-1] + bootstrap

    def _synced_target(self, state: LearnerState) -> QNetwork | None:
        if state.target is None:
            return None

        def blend(target: QNetwork) -> QNetwork:
            return optax.incremental_update(state.policy.network, target, state.target_blend)

        interval = self.learning.target_interval_updates
        if interval == 1:
            return blend(state.target)
        due = jax.lax.rem(state.updates, interval) == 0
        return jax.lax.cond(due, blend, lambda target: target, state.target)
