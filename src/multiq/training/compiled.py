"""The compiled driver: a JAX environment and the learner in one program, a block at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, UInt32

from multiq.agent import schedule
from multiq.agent.compiling import compile_for, device
from multiq.agent.learner import Learner, LearnerState
from multiq.agent.policy import Policy
from multiq.agent.randomness import Stream, as_keys, word_pairs
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment, Episode, select
from multiq.replay.storage import Steps


class Tally(NamedTuple):
    """Sums since the last row of metrics, kept apart by copy or item to save a reduction."""

    episodes: Float[Array, "copies 4"]
    """Episodes that ended, and their scores, returns and lengths."""
    losses: Float[Array, "2 batch"]
    """Transitions learned from, and their losses."""


class TrainingState(NamedTuple):
    learner: LearnerState
    episodes: Episode
    tally: Tally


class Block(NamedTuple):
    """What the host works out for some consecutive rounds. Only the first `rounds` are played."""

    rounds: Int[Array | np.ndarray, ""]
    plan: schedule.Plan
    round_bits: UInt32[Array | np.ndarray, "rounds 3 copies 2"]
    """For exploring, for the environment's step, and for a new episode."""
    sample_bits: UInt32[Array | np.ndarray, "updates batch 2"]


def tree_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class CompiledDriver:
    def __init__(self, settings: Settings, environment: Environment) -> None:
        self.settings, self.environment = settings, environment
        self.learner = Learner(settings, environment.spaces)
        self.block_rounds = self._choose_block_rounds()
        self.play_block = compile_for(settings, self._play_block, donate_argnums=0)
        self._initial_state = compile_for(settings, self._build_state)

    def initial_state(self, policy: Policy) -> TrainingState:
        return self._initial_state(policy, self._first_words())

    def state_shapes(self, policy: Policy) -> TrainingState:
        return jax.eval_shape(self._build_state, policy, self._first_words())

    def placed(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, device(self.settings.threads), may_alias=False)

    def advance(self, state: TrainingState, first_round: int, rounds: int) -> TrainingState:
        """Play and learn for up to `block_rounds` rounds. The state passed in is used up."""
        return self.play_block(state, self.block(first_round, rounds))

    def block(self, first_round: int, rounds: int) -> Block:
        settings, length = self.settings, self.block_rounds
        seed, copies, learning = settings.seed, settings.env.copies, settings.learning
        first_update = int(schedule.updates_due(settings, first_round * copies))
        most_updates = math.ceil(length * copies / learning.steps_per_update) + 1
        return Block(
            np.array(rounds, np.int32),
            schedule.plan(settings, first_round, length),
            word_pairs(seed, Stream.ROUNDS, first_round, length, (3, copies)),
            word_pairs(seed, Stream.UPDATES, first_update, most_updates, (learning.batch_size,)),
        )

    def _first_words(self) -> np.ndarray:
        return word_pairs(self.settings.seed, Stream.FIRST_EPISODES, 0, self.settings.env.copies)

    def _build_state(self, policy: Policy, words: UInt32[Array, "copies 2"]) -> TrainingState:
        copies = self.settings.env.copies
        episodes = jax.vmap(self.environment.begin)(as_keys(words))
        tally = Tally(
            jnp.zeros((copies, 4), jnp.float32),
            jnp.zeros((2, self.settings.learning.batch_size), jnp.float32),
        )
        learner = self.learner.initial_state(policy, episodes.observation)
        return TrainingState(learner, episodes, tally)

    def _play_block(self, state: TrainingState, block: Block) -> TrainingState:
        explore_bits, step_words, begin_words = jnp.unstack(block.round_bits, axis=1)
        # New episodes are made for the whole block at once, where they vectorise.
        new_episodes = jax.vmap(jax.vmap(self.environment.begin))(as_keys(begin_words))
        first_update = state.learner.updates

        def play_round(index: Array, state: TrainingState) -> TrainingState:
            plan, *draws = _entry((block.plan, explore_bits, step_words, new_episodes), index)

            def learn(state: TrainingState) -> TrainingState:
                bits = _entry(block.sample_bits, state.learner.updates - first_update)
                return self._learn(state, bits, plan.learning_rate)

            state = self._step(state, plan.epsilon, *draws)
            return jax.lax.while_loop(lambda s: s.learner.updates < plan.updates_due, learn, state)

        return jax.lax.fori_loop(0, block.rounds, play_round, state)

    def _step(
        self,
        state: TrainingState,
        epsilon: Float[Array, ""],
        explore_bits: UInt32[Array, "copies 2"],
        step_words: UInt32[Array, "copies 2"],
        new_episodes: Episode,
    ) -> TrainingState:
        actions = self.learner.act(state.learner, state.episodes.observation, epsilon, explore_bits)
        reached, (reward, terminated, ended, score) = jax.vmap(self.environment.step)(
            state.episodes, actions, as_keys(step_words)
        )
        episodes = jax.vmap(select)(ended, new_episodes, reached)
        steps = Steps(actions, reward, terminated, ended, reached.observation, episodes.observation)
        totals = jnp.stack([ended, score, reached.total_reward, reached.length], 1, dtype="float32")
        tallied = state.tally.episodes + jnp.where(ended[:, None], totals, 0.0)
        return TrainingState(
            self.learner.store(state.learner, steps),
            episodes,
            state.tally._replace(episodes=tallied),
        )

    def _learn(
        self, state: TrainingState, bits: UInt32[Array, "batch 2"], rate: Float[Array, ""]
    ) -> TrainingState:
        batch = self.learner.sample(state.learner, bits)
        learner, losses = self.learner.update(state.learner, batch, rate)
        tallied = state.tally.losses + jnp.stack([batch.length > 0, losses])
        return state._replace(learner=learner, tally=state.tally._replace(losses=tallied))

    def _choose_block_rounds(self) -> int:
        """Long enough to hide the call from Python; short enough that its draws stay in cache."""
        learning, copies = self.settings.learning, self.settings.env.copies
        episode = jax.eval_shape(self.environment.begin, jax.eval_shape(jax.random.key, 0))
        step_bytes = tree_bytes(episode) + 24 + 8 * learning.batch_size / learning.steps_per_update
        return int(np.clip(2**20 / (copies * step_bytes), 1, 2048))


def _entry(tree: PyTree, index: Int[Array, ""]) -> PyTree:
    return jax.tree.map(
        lambda array: jax.lax.dynamic_index_in_dim(
            array, index, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )
