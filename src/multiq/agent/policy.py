"""Choosing actions. Training, evaluation and the trained agent all choose through these."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from multiq.agent.randomness import Stream, bit_generator
from multiq.config.schema import Settings
from multiq.envs.episodes import Observation
from multiq.envs.spaces import Spaces
from multiq.networks.features import Scaling, features
from multiq.networks.q_network import QNetwork, create_members, member_values


class Policy(NamedTuple):
    """All that an agent needs in order to act."""

    scaling: Scaling
    network: QNetwork


def legal_actions(spaces: Spaces, observations: Observation) -> Bool[Array, "batch actions"] | None:
    if spaces.mask_part is None:
        return None
    legal = observations[spaces.mask_part] != 0
    # An episode's last observation often allows nothing, but a cut one still needs a value.
    return legal | ~legal.any(axis=1, keepdims=True)


def masked(values: Array, legal: Bool[Array, "batch actions"] | None) -> Array:
    return values if legal is None else jnp.where(legal, values, -jnp.inf)


def q_values(
    spaces: Spaces, policy: Policy, observations: Observation
) -> Float[Array, "batch actions"]:
    """The members' mean, and −∞ for an illegal action."""
    values = member_values(policy.network, features(spaces, policy.scaling, observations))
    return masked(values.mean(axis=0), legal_actions(spaces, observations))


def greedy(spaces: Spaces, policy: Policy, observations: Observation) -> Int[Array, "batch"]:
    return q_values(spaces, policy, observations).argmax(axis=1).astype(jnp.int32)


def epsilon_greedy(
    spaces: Spaces,
    policy: Policy,
    observations: Observation,
    epsilon: Float[Array, ""],
    bits: UInt32[Array, "batch 2"],
) -> Int[Array, "batch"]:
    """With probability ε, for each copy on its own, an evenly drawn legal action."""
    explores = (bits[:, 0] >> 8) * 2.0**-24 < epsilon
    choice = (bits[:, 1] >> 1).astype(jnp.int32)
    legal = legal_actions(spaces, observations)
    if legal is None:
        random_action = choice % spaces.action_count
    else:
        rank = choice % legal.sum(axis=1)
        random_action = (legal.cumsum(axis=1) <= rank[:, None]).sum(axis=1, dtype=jnp.int32)
    return jnp.where(explores, random_action, greedy(spaces, policy, observations))


def untrained_policy(settings: Settings, spaces: Spaces, scaling: Scaling) -> Policy:
    rng = np.random.Generator(bit_generator(settings.seed, Stream.PARAMETERS))
    return Policy(scaling, create_members(settings, spaces, rng))
