"""An agent beside its environment, and which pictures can be made of the two."""

from functools import cached_property
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from multiq.agent.compiling import compile_for
from multiq.agent.policy import Actor, Policy
from multiq.agent.randomness import Stream, word_pairs
from multiq.config.schema import MAX_SEED
from multiq.envs.episodes import Environment
from multiq.envs.histories import History
from multiq.errors import UsageError, checked_number
from multiq.explain.cameras import can_render
from multiq.explain.scenes import SCENES
from multiq.networks.members import member_values
from multiq.networks.pictures import find_pictures
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder
from multiq.training.equipment import same_environment
from multiq.training.trained import Agent, as_agent

REASONS = {
    "qmap": "A Q-map needs a built-in game, or an observation with numbers outside a picture",
    "gradcam": "Grad-CAM needs a network with a picture encoder",
    "video": "A video needs an environment that renders, or that is observed as a picture",
}


class Subject:
    def __init__(
        self,
        agent: Agent | Folder,
        checkpoint: Which | None = None,
        trust: bool = False,
        env: Any = None,
        encoder: Any = None,
    ) -> None:
        self.agent = agent = as_agent(agent, checkpoint, trust=trust, encoder=encoder)
        self.settings, self.spaces, self.encoder = agent.settings, agent.spaces, agent.encoder
        handed, trust = agent.env if env is None else env, trust or agent.trusted
        self.environment = same_environment(self.settings, self.spaces, handed, trust)
        self._programs: dict[str, Any] = {}
        self.actor = Actor(self.settings.network, self.spaces)
        self.pictures = find_pictures(self.settings.network, self.spaces)

    @property
    def rules(self) -> Any:
        """A JAX environment's own object."""
        return self.environment.env if isinstance(self.environment, Environment) else None

    @property
    def number_parts(self) -> list[int]:
        """The parts of the observation whose numbers a Q-map can vary."""
        pictures = {picture.part for picture in self.pictures}
        return [i for i, p in enumerate(self.spaces.parts) if i not in pictures and not p.is_mask]

    @cached_property
    def applicable(self) -> list[str]:
        holds = {
            "qmap": type(self.rules) in SCENES or self.number_parts,
            "gradcam": self.pictures,
            "video": self.pictures or can_render(self.environment),
        }
        return [kind for kind, applies in holds.items() if applies]

    def require(self, kind: str) -> None:
        if kind not in self.applicable:
            others = " or ".join(f"`multiq {name}`" for name in (*self.applicable, "report"))
            raise UsageError(f"{REASONS[kind]}, and this run has none. Try {others}.")

    @cached_property
    def action_names(self) -> list[str]:
        """Of the actions that the agent may take."""
        names = getattr(self.rules or self.environment, "action_names", ())
        if names and not self.spaces.choices:
            return [str(names[index]) for index in self.spaces.kept_actions]
        return [str(self.spaces.own_action(number)) for number in range(self.spaces.action_count)]

    def member_values(
        self, policy: Policy, history: History
    ) -> Float[Array, "members items actions"]:
        """NaN for an illegal action."""
        values = member_values(policy.network, self.actor.features(policy, history))
        legal = self.actor.legal(history)
        return values if legal is None else jnp.where(legal, values, jnp.nan)

    def episode_words(self, seed: int | None) -> Any:
        """The random pair of an evaluation's first episode, as a batch of one."""
        seed = self.settings.seed if seed is None else checked_number("seed", seed, 0, MAX_SEED)
        return word_pairs(seed, Stream.RESULT, 0, 1)

    def compiled(self, function: Any) -> Any:
        return compile_for(self.settings, function)

    def shared(self, function: Any) -> Any:
        """`compiled`, once for all episodes. The function must depend only on this subject."""
        return self._programs.setdefault(function.__qualname__, self.compiled(function))
