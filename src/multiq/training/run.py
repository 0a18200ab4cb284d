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
from multiq.errors import DivergenceError
from multiq.networks.own_encoder import MakeEncoder
from multiq.networks.scaling import first_scaling
from multiq.runs.metrics import OVERESTIMATION, Row
from multiq.runs.reading import StoredRun
from multiq.runs.writing import RunWriter
from multiq.training.curriculum import Curriculum
from multiq.training.driver import TrainingState, number
from multiq.training.kinds import make_driver, make_evaluator
from multiq.training.memory import check_memory
from multiq.training.progress import Display
from multiq.training.results import Evaluation

# Calls into the driver are kept to about this long, so that Ctrl-C is noticed.
SECONDS_PER_CALL = 0.25
# A periodic evaluation never cuts an episode before this.
LEAST_PATIENCE = 1_000


class Run:
    def __init__(
        self,
        settings: Settings,
        curriculum: Curriculum,
        method: Method,
        encoder: MakeEncoder | None,
        stored: StoredRun | None = None,
    ) -> None:
        environment, spaces = curriculum.full, curriculum.full.spaces
        check_memory(settings, spaces, encoder)
        self.settings, self.spaces, self.encoder = settings, spaces, encoder
        self.curriculum, self.method, self.rounds = curriculum, method, 0
        self.rows = stored.rows() if stored and stored.manifest.state else []
        curriculum.level = self.rows[-1].level if self.rows else 0
        self.driver = make_driver(settings, curriculum.environment, method)
        self.evaluator = make_evaluator(settings, environment)
        self.best_score, self.best_step = -math.inf, 0
        self._shown_score = "no score yet"

        scaling = first_scaling(settings.env.scaling, spaces, environment.observation_space)
        self.best_policy = untrained_policy(settings, spaces, scaling, encoder)
        if stored and stored.manifest.state:
            self._restore(stored)
        else:
            self.state = self.driver.initial_state(self.best_policy)

    def close(self) -> None:
        self.driver.close()
        self.evaluator.close()
        self.curriculum.close()

    @property
    def step(self) -> int:
        return self.rounds * self.settings.env.copies

    @property
    def last_round(self) -> int:
        return schedule.last_round(self.settings)

    def train(self, writer: RunWriter | None, display: Display, interrupts: Sized) -> None:
        """Go on to the last round, or until interrupted. Either way it ends on a checkpoint."""
        output = self.settings.output
        last_saved = time.perf_counter()
        clock_origin = last_saved - (self.rows[-1].seconds if self.rows else 0.0)
        rounds_per_call, stopping = 1, False
        while self.rounds < self.last_round and not stopping:
            next_evaluation = self._next_round(self.settings.evaluation.interval)
            next_test = self._next_test()
            next_row = min(self._next_round(output.log_interval), next_evaluation, next_test)
            rounds_per_call = self._advance(min(next_row - self.rounds, rounds_per_call))

            evaluation = self._evaluate() if self.rounds == next_evaluation else None
            if self.rounds == next_test:
                self._try_next_level()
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

    def _next_test(self) -> int:
        """Even past the run's end, so that a run that is resumed there keeps to its levels."""
        interval = self.settings.curriculum.interval
        if self.curriculum.finished or not interval:
            return self.last_round + 1
        return schedule.next_round(self.settings, self.rounds, interval)

    def _try_next_level(self) -> None:
        if self.curriculum.passes(self._current_policy(), self._patience()):
            self.curriculum.move_on()
            self.driver.close()
            self.driver = make_driver(self.settings, self.curriculum.environment, self.method)
            self.state = self.driver.take_over(self.state, self.rounds)

    def _advance(self, rounds: int) -> int:
        """Play these rounds, and return how many the next call should play."""
        began = time.perf_counter()
        self.state = self.driver.advance(self.state, self.rounds, rounds)
        self.rounds += rounds
        self._check_finite(self.state.tally)
        affordable = int(rounds * SECONDS_PER_CALL / (time.perf_counter() - began))
        return self.driver.rounds_per_call(affordable)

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
        asked = policy, settings.seed, Stream.SELECTION, settings.evaluation.episodes
        evaluation = self.evaluator.evaluate(*asked, self._patience())
        if (score := evaluation.mean_score) >= self.best_score:
            self.best_score, self.best_step, self.best_policy = score, self.step, policy
        return evaluation

    def _patience(self) -> int:
        """Where a periodic evaluation may cut an episode that has no known limit."""
        interval, episodes = self.settings.evaluation.interval, self.settings.evaluation.episodes
        assert interval
        latest = next((row.episode_length for row in reversed(self.rows) if row.episodes), 0)
        return max(LEAST_PATIENCE, interval // episodes, math.ceil(2 * latest))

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
            updates=number(self.state.learner.updates),
            episodes=int(episodes),
            episode_score=score,
            episode_return=total_reward,
            episode_length=length,
            loss=loss / learned if learned else math.nan,
            epsilon=float(schedule.epsilon(self.settings, self.step - restart)),
            learning_rate=float(schedule.learning_rate(self.settings, self.step)),
            evaluation_score=evaluation.mean_score if evaluation else math.nan,
            seconds=seconds,
            level=self.curriculum.level,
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

    def _restore(self, stored: StoredRun) -> None:
        template = self.driver.state_shapes(self.best_policy)
        state = stored.state(_with_replay(template, None))
        replay = stored.replay(template.learner.memory.replay)
        self.state = self.driver.placed(_with_replay(state, replay))
        self.rounds = stored.manifest.step // self.settings.env.copies
        best = stored.manifest.snapshot("best")
        if best.selection_score is not None:
            self.best_score, self.best_step = best.selection_score, best.step
            self.best_policy = stored.policy(best, self.encoder)
        for row in self.rows:
            self._note_score(row)


def _with_replay(state: TrainingState, replay: Any) -> TrainingState:
    memory = state.learner.memory._replace(replay=replay)
    return state._replace(learner=state.learner._replace(memory=memory))
