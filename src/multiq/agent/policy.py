"""Choosing actions. Training, evaluation and the trained agent all choose through these."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from multiq.agent.randomness import Stream, bit_generator
from multiq.config.schema import NetworkSettings, Settings
from multiq.envs.histories import History
from multiq.envs.spaces import Spaces
from multiq.networks.features import Inputs, features
from multiq.networks.members import create_members, member_values
from multiq.networks.own_encoder import MakeEncoder
from multiq.networks.q_network import QNetwork
from multiq.networks.scaling import Scaling
from multiq.replay.indexing import fraction

Legal = Bool[Array, "items actions"] | None


class Policy(NamedTuple):
    """All the arrays that an agent needs in order to act."""

    scaling: Scaling
    network: QNetwork


class Actor(NamedTuple):
    """Applies a policy to histories."""

    network: NetworkSettings
    spaces: Spaces

    def features(self, policy: Policy, history: History) -> Inputs:
        return features(self.network, self.spaces, policy.scaling, history)

    def legal(self, history: History, every_frame: bool = False) -> Legal:
        if self.spaces.mask_part is None:
            return None
        masks = history[self.spaces.mask_part][-(self.network.history if every_frame else 1) :]
        legal = self.spaces.legal(masks.reshape(-1, *masks.shape[2:]))
        # An episode's last observation often allows nothing, but a cut one still needs a value.
        return legal | ~legal.any(axis=1, keepdims=True)

    def q_values(self, policy: Policy, history: History) -> Float[Array, "batch actions"]:
        """The members' mean, and −∞ for an illegal action."""
        values = member_values(policy.network, self.features(policy, history))
        return masked(values.mean(axis=0), self.legal(history))


def masked(values: Array, legal: Legal) -> Array:
    return values if legal is None else jnp.where(legal, values, -jnp.inf)


def epsilon_greedy(
    values: Float[Array, "items actions"],
    legal: Legal,
    epsilon: Float[Array, "..."],
    bits: UInt32[Array, "items 2"],
) -> Int[Array, "items"]:
    """With probability ε, for each item on its own, an evenly drawn legal action."""
    choice = (bits[:, 1] >> 1).astype(jnp.int32)
    if legal is None:
        random_action = choice % values.shape[1]
    else:
        rank = choice % legal.sum(axis=1)
        random_action = (legal.cumsum(axis=1) <= rank[:, None]).sum(axis=1, dtype=jnp.int32)
    greedy = values.argmax(axis=1).astype(jnp.int32)
    return jnp.where(fraction(bits[:, 0]) < epsilon, random_action, greedy)


def untrained_policy(
    settings: Settings, spaces: Spaces, scaling: Scaling, encoder: MakeEncoder | None = None
) -> Policy:
    rng = np.random.Generator(bit_generator(settings.seed, Stream.PARAMETERS))
    return Policy(scaling, create_members(settings, spaces, rng, encoder))
