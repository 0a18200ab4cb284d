"""Agents for the tests of pictures. Untrained ones serve, and cost no compiling."""

from multiq.agent.policy import untrained_policy
from multiq.config.sources import resolve
from multiq.networks.scaling import first_scaling
from multiq.training.equipment import Equipment, Handed
from multiq.training.trained import Agent


def untrained(source, settings=None, env=None):
    resolved = resolve(source, {"env.scaling": "bounds", "network.hidden": [8]} | (settings or {}))
    kit = Equipment(resolved, Handed(env), trust=True)
    scaling = first_scaling(resolved.env.scaling, kit.spaces, kit.levels[-1].observation_space)
    policy = untrained_policy(resolved, kit.spaces, scaling, kit.encoder)
    return Agent(resolved, kit.spaces, policy, 0, [], env=env, trusted=True, encoder=kit.encoder)


def with_policy(agent, policy):
    origin = {"env": agent.env, "trusted": True, "encoder": agent.encoder}
    return Agent(agent.settings, agent.spaces, policy, 0, [], **origin)
