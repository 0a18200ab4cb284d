"""The compiled driver: a JAX environment and the learner in one program, a block at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from multiq.agent import plateaus, schedule
from multiq.agent.compiling import compile_for, device
from multiq.agent.learner import Learner, LearnerState
from multiq.agent.method import Method
from multiq.agent.plateaus import Plateau
from multiq.agent.policy import Policy
from multiq.agent.randomness import Stream, as_keys, word_pairs
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment, Episode, select
from multiq.envs.histories import as_history
from multiq.replay.storage import Steps
from multiq.training.blocks import Block, Blocks, Position


class Tally(NamedTuple):
    """Sums since the last row of metrics, kept apart by copy or item to save a reduction."""

    episodes: Float[Array, "copies 4"]
    """Episodes that ended, and their scores, returns and lengths."""
    losses: Float[Array, "2 items"]
    """Transitions learned from, and their losses."""


class TrainingState(NamedTuple):
    learner: LearnerState
    episodes: Episode
    tally: Tally
    plateau: Plateau | None


Carry = tuple[TrainingState, Position]


def tree_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class CompiledDriver:
    def __init__(self, settings: Settings, environment: Environment, method: Method) -> None:
        self.settings, self.environment = settings, environment
        self.learner = Learner(settings, environment.spaces, method)
        episode = jax.eval_shape(environment.begin, jax.eval_shape(jax.random.key, 0))
        self.blocks = Blocks(settings, tree_bytes(episode), self.learner.experience.words)
        self.play_block = compile_for(settings, self._play_block, donate_argnums=0)
        self._initial_state = compile_for(settings, self._build_state)

    def initial_state(self, policy: Policy) -> TrainingState:
        return self._initial_state(policy, self._first_words())

    def state_shapes(self, policy: Policy) -> TrainingState:
        return jax.eval_shape(self._build_state, policy, self._first_words())

    def placed(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, device(self.settings.threads), may_alias=False)

    def advance(self, state: TrainingState, first_round: int, rounds: int) -> TrainingState:
        """Play these rounds, and make the updates that they owe. The state passed in is used up."""
        played, stop = first_round, first_round + rounds
        while played < stop:
            judged_at = stop + 1
            if state.plateau is not None:
                stretch = self.settings.exploration.stuck_steps
                judged_at = schedule.next_round(self.settings, played, stretch)
            state = self._play_until(state, played, min(stop, judged_at))
            played = min(stop, judged_at)
            if played == judged_at:
                plateau = plateaus.judged(jax.tree.map(np.array, state.plateau), played)
                state = state._replace(plateau=self.placed(plateau))
        return state

    @staticmethod
    def restart_round(state: TrainingState) -> int:
        """Where ε last began its decay."""
        return 0 if state.plateau is None else _number(state.plateau.restart_round)

    def _play_until(self, state: TrainingState, played: int, stop: int) -> TrainingState:
        updates, due, restart_round = _number(state.learner.updates), 0, self.restart_round(state)
        while played < stop or updates < due:
            block = self.blocks.make(played, stop - played, updates, due, restart_round)
            state, position = self.play_block(state, block)
            played += _number(position.played) - int(block.start.played)
            updates, due = _number(state.learner.updates), _number(position.updates_due)
        return state

    def _first_words(self) -> np.ndarray:
        return word_pairs(self.settings.seed, Stream.FIRST_EPISODES, 0, self.settings.env.copies)

    def _build_state(self, policy: Policy, words: UInt32[Array, "copies 2"]) -> TrainingState:
        settings, copies = self.settings, self.settings.env.copies
        episodes = jax.vmap(self.environment.begin)(as_keys(words))
        items = settings.learning.batch_size * self.learner.experience.items_per_draw
        return TrainingState(
            self.learner.initial_state(policy, episodes.observation),
            episodes,
            Tally(jnp.zeros((copies, 4), jnp.float32), jnp.zeros((2, items), jnp.float32)),
            plateaus.fresh(copies) if settings.exploration.stuck_steps else None,
        )

    def _play_block(self, state: TrainingState, block: Block) -> Carry:
        explore_bits, step_words, begin_words = jnp.unstack(block.round_bits, axis=1)
        # New episodes are made for the whole block at once, where they vectorise.
        new_episodes = jax.vmap(jax.vmap(self.environment.begin))(as_keys(begin_words))
        first_update = state.learner.updates
        after_episodes = self.settings.learning.after == "episode"

        def may_play(carry: Carry) -> Array:
            state, (played, due) = carry
            return (played < block.rounds) & (state.learner.updates >= due)

        def may_learn(carry: Carry) -> Array:
            state, (_, due) = carry
            return state.learner.updates < jnp.minimum(due, first_update + self.blocks.updates)

        def play(carry: Carry) -> Carry:
            state, (played, due) = carry
            plan, *draws = _entry((block.plan, explore_bits, step_words, new_episodes), played)
            state, ended = self._step(state, plan.epsilon, *draws)
            if after_episodes:
                earned = plan.updates_due - self._withheld(state.episodes)
                return state, Position(played + 1, jnp.where(ended.any(), earned, due))
            return state, Position(played + 1, plan.updates_due)

        def play_then_learn(carry: Carry) -> Carry:
            state, position = (
                jax.lax.while_loop(may_play, play, carry) if after_episodes else play(carry)
            )
            plan = _entry(block.plan, position.played - 1)

            def learn(state: TrainingState) -> TrainingState:
                draws = (block.sample_bits, block.update_words)
                return self._learn(
                    state, plan, *_entry(draws, state.learner.updates - first_update)
                )

            return jax.lax.while_loop(lambda s: may_learn((s, position)), learn, state), position

        return jax.lax.while_loop(
            lambda carry: may_play(carry) | may_learn(carry), play_then_learn, (state, block.start)
        )

    def _withheld(self, episodes: Episode) -> Int[Array, ""]:
        """The updates that the episodes still running have earned so far."""
        steps = episodes.length.astype(jnp.float32).sum()
        return jnp.ceil(steps / self.settings.learning.steps_per_update).astype(jnp.int32)

    def _step(
        self,
        state: TrainingState,
        epsilon: Float[Array, ""],
        explore_bits: UInt32[Array, "copies 2"],
        step_words: UInt32[Array, "copies 2"],
        new_episodes: Episode,
    ) -> tuple[TrainingState, Bool[Array, "copies"]]:
        history = as_history(state.episodes.observation, state.episodes.earlier)
        actions = self.learner.act(state.learner, history, epsilon, explore_bits)
        reached, (reward, terminated, ended, score) = jax.vmap(self.environment.step)(
            state.episodes, actions, as_keys(step_words)
        )
        episodes = jax.vmap(select)(ended, new_episodes, reached)
        steps = Steps(actions, reward, terminated, ended, reached.observation, episodes.observation)
        totals = jnp.stack([ended, score, reached.total_reward, reached.length], 1, dtype="float32")
        totals = jnp.where(ended[:, None], totals, 0.0)
        tally, plateau = state.tally._replace(episodes=state.tally.episodes + totals), state.plateau
        if plateau is not None:
            plateau = plateau._replace(episodes=plateau.episodes + totals[:, :2])
        learner = self.learner.store(state.learner, steps)
        return TrainingState(learner, episodes, tally, plateau), ended

    def _learn(
        self,
        state: TrainingState,
        plan: schedule.Plan,
        bits: UInt32[Array, "batch words"],
        words: UInt32[Array, "2"],
    ) -> TrainingState:
        learner, batch, misses = self.learner.learn_from_replay(state.learner, plan, bits, words)
        tallied = state.tally.losses + jnp.stack([batch.windows.length > 0, misses.losses])
        return state._replace(learner=learner, tally=state.tally._replace(losses=tallied))


def _entry(tree: PyTree, index: Int[Array, ""]) -> PyTree:
    return jax.tree.map(
        lambda array: jax.lax.dynamic_index_in_dim(
            array, index, keepdims=False, allow_negative_indices=False
        ),
        tree,
    )


def _number(array: Array | np.ndarray) -> int:
    # Through a copy, because a view would keep the array from being donated.
    return int(np.array(array))
