"""The loop around the driver: it decides when to log, evaluate and save.

None of those touches the learner or its random draws, so they can fall anywhere.
"""

import math
import time
from collections.abc import Sized
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from multiq.agent import schedule
from multiq.agent.method import Method
from multiq.agent.policy import Policy, untrained_policy
from multiq.agent.randomness import Stream
from multiq.config.schema import Settings
from multiq.envs.episodes import Environment
from multiq.envs.spaces import feature_bounds
from multiq.errors import DivergenceError
from multiq.networks.features import no_scaling, scaling_from_bounds
from multiq.runs.files import filled
from multiq.runs.metrics import OVERESTIMATION, Row
from multiq.runs.reading import StoredRun
from multiq.runs.writing import RunWriter
from multiq.training.compiled import CompiledDriver, TrainingState
from multiq.training.evaluation import Evaluation, Evaluator
from multiq.training.memory import check_memory
from multiq.training.progress import Display

# Calls into the compiled loop are kept to about this long, so that Ctrl-C is noticed.
SECONDS_PER_CALL = 0.25


class Run:
    def __init__(
        self,
        settings: Settings,
        environment: Environment,
        method: Method,
        stored: StoredRun | None = None,
    ) -> None:
        spaces = environment.spaces
        check_memory(settings, spaces)
        self.settings = settings
        self.driver = CompiledDriver(settings, environment, method)
        self.evaluator = Evaluator(settings, environment)
        self.rounds = 0
        self.rows: list[Row] = []
        self.best_score, self.best_step = -math.inf, 0
        self._shown_score = "no score yet"

        scaling = no_scaling(spaces)
        if settings.env.scaling == "bounds":
            scaling = scaling_from_bounds(*feature_bounds(environment.env.observation_space))
        self.best_policy = untrained_policy(settings, spaces, scaling)
        if stored and stored.manifest.state:
            self._restore(stored, stored.arrays(stored.manifest.state))
        else:
            self.state = self.driver.initial_state(self.best_policy)

    @property
    def step(self) -> int:
        return self.rounds * self.settings.env.copies

    @property
    def last_round(self) -> int:
        return -(-self.settings.steps // self.settings.env.copies)

    def train(self, writer: RunWriter | None, display: Display, interrupts: Sized) -> None:
        """Go on to the last round, or until interrupted. Either way it ends on a checkpoint."""
        output = self.settings.output
        last_saved = time.perf_counter()
        clock_origin = last_saved - (self.rows[-1].seconds if self.rows else 0.0)
        rounds_per_call, stopping = 1, False
        while self.rounds < self.last_round and not stopping:
            next_evaluation = self._next_round(self.settings.evaluation.interval)
            next_row = min(self._next_round(output.log_interval), next_evaluation)
            rounds_per_call = self._advance(min(next_row - self.rounds, rounds_per_call))

            evaluation = self._evaluate() if self.rounds == next_evaluation else None
            if self.rounds == next_row:
                self._log(evaluation, time.perf_counter() - clock_origin)
                if writer:
                    writer.log(self.rows[-1])
            stopping = len(interrupts) > 0
            overdue = time.perf_counter() - last_saved >= output.checkpoint_seconds
            if writer and (evaluation or overdue or stopping):
                self._save(writer, evaluation.mean_score if evaluation else None)
                last_saved = time.perf_counter()
            display.show(self.step, self._shown_score)

    def _next_round(self, interval: int | None) -> int:
        """The first round that reaches the next multiple of `interval` steps, or ends the run."""
        assert interval
        return min(schedule.next_round(self.settings, self.rounds, interval), self.last_round)

    def _advance(self, rounds: int) -> int:
        """Play these rounds, and return how many the next call should play."""
        began = time.perf_counter()
        self.state = self.driver.advance(self.state, self.rounds, rounds)
        self.rounds += rounds
        self._check_finite(self.state.tally)
        affordable = int(rounds * SECONDS_PER_CALL / (time.perf_counter() - began))
        return min(max(affordable, 1), self.driver.blocks.rounds)

    def _check_finite(self, tree: PyTree) -> None:
        if not all(np.isfinite(np.asarray(array)).all() for array in jax.tree.leaves(tree)):
            raise DivergenceError(
                f"Training met a NaN or an infinity by step {self.step:,}. Lower "
                "learning.learning_rate, or check the environment's observations and rewards."
            )

    def _current_policy(self) -> Policy:
        # A copy, because the state's own arrays are reused by the next call.
        policy: Policy = jax.tree.map(np.array, self.state.learner.policy)
        self._check_finite(policy)
        return policy

    def _evaluate(self) -> Evaluation:
        policy, settings = self._current_policy(), self.settings
        evaluation = self.evaluator.evaluate(
            policy, settings.seed, Stream.SELECTION, settings.evaluation.episodes
        )
        if (score := evaluation.mean_score) >= self.best_score:
            self.best_score, self.best_step, self.best_policy = score, self.step, policy
        return evaluation

    def _log(self, evaluation: Evaluation | None, seconds: float) -> None:
        tally = jax.tree.map(np.array, self.state.tally)
        self.state = self.state._replace(
            tally=self.driver.placed(jax.tree.map(np.zeros_like, tally))
        )
        episodes, *totals = tally.episodes.sum(axis=0, dtype=np.float64).tolist()
        learned, loss = tally.losses.sum(axis=1, dtype=np.float64).tolist()
        score, total_reward, length = (t / episodes if episodes else math.nan for t in totals)
        restart = self.driver.restart_round(self.state) * self.settings.env.copies
        row = Row(
            step=self.step,
            updates=int(np.array(self.state.learner.updates)),
            episodes=int(episodes),
            episode_score=score,
            episode_return=total_reward,
            episode_length=length,
            loss=loss / learned if learned else math.nan,
            epsilon=float(schedule.epsilon(self.settings, self.step - restart)),
            learning_rate=float(schedule.learning_rate(self.settings, self.step)),
            evaluation_score=evaluation.mean_score if evaluation else math.nan,
            seconds=seconds,
            **{name: getattr(evaluation, name, math.nan) for name in OVERESTIMATION},
        )
        self.rows.append(row)
        self._note_score(row)

    def _note_score(self, row: Row) -> None:
        if not math.isnan(row.evaluation_score):
            self._shown_score = f"score {row.evaluation_score:.4g}"
        elif row.episodes and not self.best_step:
            self._shown_score = f"training score {row.episode_score:.4g}"

    def _save(self, writer: RunWriter, score: float | None) -> None:
        resume_from = (_with_replay(self.state, None), self.state.learner.memory.replay)
        writer.commit(self.step, self._current_policy(), score, self.rows, resume_from)

    def _restore(self, stored: StoredRun, arrays: dict[str, Any]) -> None:
        template = self.driver.state_shapes(self.best_policy)
        state = filled(_with_replay(template, None), arrays)
        replay = stored.replay(template.learner.memory.replay)
        self.state = self.driver.placed(_with_replay(state, replay))
        self.rounds = stored.manifest.step // self.settings.env.copies
        self.rows = stored.rows()
        best = stored.manifest.snapshot("best")
        if best.selection_score is not None:
            self.best_score, self.best_step = best.selection_score, best.step
            self.best_policy = stored.policy(best)
        for row in self.rows:
            self._note_score(row)


def _with_replay(state: TrainingState, replay: Any) -> TrainingState:
    memory = state.learner.memory._replace(replay=replay)
    return state._replace(learner=state.learner._replace(memory=memory))
