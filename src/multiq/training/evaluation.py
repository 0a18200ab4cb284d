"""Playing whole episodes with the greedy policy."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32
from numpy.typing import NDArray

from multiq.agent.compiling import compile_for
from multiq.agent.policy import Policy, greedy
from multiq.agent.randomness import Stream, as_keys, word_pairs
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment, Episode, select
from multiq.errors import DivergenceError

# Always this many at a time, so one program serves and no episode depends on how many are played.
LANES = 32


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each episode. A score is the return, unless the game defines its own."""

    scores: NDArray[np.float64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]

    @property
    def mean_score(self) -> float:
        return float(self.scores.mean())

    def as_json(self) -> str:
        lists = {name: column.tolist() for name, column in vars(self).items()}
        return json.dumps({"mean_score": self.mean_score, **lists})

    def __str__(self) -> str:
        scores = self.scores
        if len(scores) == 1:
            return f"{self.mean_score:.5g} in 1 episode"
        return (
            f"{self.mean_score:.5g} over {len(scores):,} episodes (standard deviation "
            f"{scores.std(ddof=1):.3g}, from {scores.min():.5g} to {scores.max():.5g})"
        )

    def __repr__(self) -> str:
        return f"<Evaluation: mean score {self}>"


class Lanes(NamedTuple):
    episodes: Episode
    scores: Float[Array, "*lanes"]
    playing: Bool[Array, "*lanes"]


class Evaluator:
    def __init__(self, settings: Settings, environment: Environment) -> None:
        self.environment = environment
        self.step_limit = environment.step_limit or settings.evaluation.step_limit
        self._play = compile_for(settings, self._play_lanes)

    def evaluate(self, policy: Policy, seed: int, stream: Stream, episodes: int) -> Evaluation:
        batches = [
            self._play(policy, word_pairs(seed, stream, first, LANES), np.int32(episodes - first))
            for first in range(0, episodes, LANES)
        ]
        scores, returns, lengths = (
            np.concatenate(column, dtype=np.float64)[:episodes]
            for column in zip(*batches, strict=True)
        )
        if not np.isfinite([scores, returns]).all():
            raise DivergenceError("The environment gave a NaN or infinite reward. Check its step.")
        return Evaluation(scores, returns, lengths.astype(np.int64))

    def _play_lanes(
        self, policy: Policy, words: UInt32[Array, "lanes 2"], wanted: Int[Array, ""]
    ) -> tuple[Array, Array, Array]:
        """Each lane plays one whole episode. Taking the first to end would favour short ones."""
        environment = self.environment

        def step(lanes: Lanes) -> Lanes:
            actions = greedy(environment.spaces, policy, lanes.episodes.observation)
            # Keys that differ give unrelated draws, so counting up from the first key is enough.
            counts = (lanes.episodes.length + 1).astype(jnp.uint32)
            keys = as_keys(words + counts[:, None] * np.array([0, 1], np.uint32))
            episodes, outcome = jax.vmap(environment.step)(lanes.episodes, actions, keys)
            playing = ~outcome.ended & (episodes.length < self.step_limit)
            return jax.vmap(select)(lanes.playing, Lanes(episodes, outcome.score, playing), lanes)

        first = jax.vmap(environment.begin)(as_keys(words))
        lanes = Lanes(first, jnp.zeros(LANES, jnp.float32), jnp.arange(LANES) < wanted)
        lanes = jax.lax.while_loop(lambda lanes: lanes.playing.any(), step, lanes)
        return lanes.scores, lanes.episodes.total_reward, lanes.episodes.length
