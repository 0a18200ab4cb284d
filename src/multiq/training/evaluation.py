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
from multiq.agent.policy import Actor, Policy
from multiq.agent.randomness import Stream, as_keys, word_pairs
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment, Episode, select
from multiq.envs.histories import as_history
from multiq.errors import DivergenceError

# Always this many at a time, so one program serves and no episode depends on how many are played.
LANES = 32


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each episode. A score is the return, unless the game defines its own."""

    scores: NDArray[np.float64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    predicted_q: float
    """Over all steps, the mean Q-value of the action taken."""
    real_return: float
    """The mean discounted training reward that followed. A cut episode ends in its last value."""

    @property
    def overestimation(self) -> float:
        return self.predicted_q - self.real_return

    @property
    def mean_score(self) -> float:
        return float(self.scores.mean())

    def as_json(self) -> str:
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        means = {"mean_score": self.mean_score, "overestimation": self.overestimation}
        return json.dumps(means | fields)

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
    cut: Bool[Array, "*lanes"]
    predicted: Float[Array, "*lanes"]
    """The sum of the Q-values of the actions taken."""
    real: Float[Array, "*lanes"]
    """The sum over those steps of the discounted reward since."""
    credit: Float[Array, "*lanes"]
    """What the latest reward adds to `real`: 1 + γ + γ² + ..., a term for each step so far."""


class Evaluator:
    def __init__(self, settings: Settings, environment: Environment) -> None:
        self.environment, self.gamma = environment, settings.learning.gamma
        self.actor = Actor(settings.network, environment.spaces)
        self.step_limit = environment.step_limit or settings.evaluation.step_limit
        self._play = compile_for(settings, self._play_lanes)

    def evaluate(self, policy: Policy, seed: int, stream: Stream, episodes: int) -> Evaluation:
        batches = [
            self._play(policy, word_pairs(seed, stream, first, LANES), np.int32(episodes - first))
            for first in range(0, episodes, LANES)
        ]
        scores, returns, lengths, predicted, real = (
            np.concatenate(column, dtype=np.float64)[:episodes]
            for column in zip(*batches, strict=True)
        )
        if not np.isfinite([scores, returns]).all():
            raise DivergenceError("The environment gave a NaN or infinite reward. Check its step.")
        means = (float(sums.sum() / lengths.sum()) for sums in (predicted, real))
        return Evaluation(scores, returns, lengths.astype(np.int64), *means)

    def _play_lanes(
        self, policy: Policy, words: UInt32[Array, "lanes 2"], wanted: Int[Array, ""]
    ) -> tuple[Array, ...]:
        """Each lane plays one whole episode. Taking the first to end would favour short ones."""
        environment = self.environment

        def q_values(episodes: Episode) -> Array:
            return self.actor.q_values(policy, as_history(episodes.observation, episodes.earlier))

        def step(lanes: Lanes) -> Lanes:
            values = q_values(lanes.episodes)
            # Keys that differ give unrelated draws, so counting up from the first key is enough.
            counts = (lanes.episodes.length + 1).astype(jnp.uint32)
            keys = as_keys(words + counts[:, None] * np.array([0, 1], np.uint32))
            actions = values.argmax(axis=1).astype(jnp.int32)
            episodes, outcome = jax.vmap(environment.step)(lanes.episodes, actions, keys)
            credit = 1 + self.gamma * lanes.credit
            moved = Lanes(
                episodes,
                outcome.score,
                playing=~outcome.ended & (episodes.length < self.step_limit),
                cut=~outcome.terminated,
                predicted=lanes.predicted + values.max(axis=1),
                real=lanes.real + credit * outcome.training_reward,
                credit=credit,
            )
            return jax.vmap(select)(lanes.playing, moved, lanes)

        first, zeros = jax.vmap(environment.begin)(as_keys(words)), jnp.zeros(LANES, jnp.float32)
        playing = jnp.arange(LANES) < wanted
        lanes = Lanes(first, zeros, playing, playing, zeros, zeros, zeros)
        lanes = jax.lax.while_loop(lambda lanes: lanes.playing.any(), step, lanes)
        ends = lanes.episodes
        rest = jnp.where(lanes.cut, self.gamma * lanes.credit * q_values(ends).max(axis=1), 0.0)
        return lanes.scores, ends.total_reward, ends.length, lanes.predicted, lanes.real + rest
