"""What the host works out for the compiled driver: schedules and random words of some rounds."""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

from multiq.agent import schedule
from multiq.agent.randomness import Stream, word_pairs
from multiq.config.schema import Settings


class Position(NamedTuple):
    played: Int[Any, ""]
    """The block's rounds that are played."""
    updates_due: Int[Any, ""]


class Block(NamedTuple):
    """Only the first `rounds` are played, and fewer if an episode's end uses up the updates."""

    rounds: Int[Any, ""]
    start: Position
    plan: schedule.Plan
    round_bits: UInt32[Any, "rounds 3 copies 2"]
    """For exploring, for the environment's step, and for a new episode."""
    sample_bits: UInt32[Any, "updates batch words"]
    update_words: UInt32[Any, "updates 2"]


class Blocks:
    def __init__(self, settings: Settings, episode_bytes: int, words_per_draw: int) -> None:
        self.settings, self.pairs = settings, math.ceil(words_per_draw / 2)
        learning, copies = settings.learning, settings.env.copies
        draw_bytes = 8 * self.pairs * learning.batch_size / learning.steps_per_update
        self.rounds = int(np.clip(2**20 / (copies * (episode_bytes + 24 + draw_bytes)), 1, 2048))
        """Long enough to hide the call from Python; short enough that its draws stay in cache."""
        self.updates = math.ceil(self.rounds * copies / learning.steps_per_update) + 1

    def make(
        self,
        first_round: int,
        rounds: int,
        first_update: int,
        updates_due: int = 0,
        restart_round: int = 0,
    ) -> Block:
        settings, seed = self.settings, self.settings.seed
        # A debt is paid by the plan of the round that made it, so the block begins one earlier.
        played = int(updates_due > first_update)
        first_round, rounds = first_round - played, min(rounds + played, self.rounds)
        draws = settings.learning.batch_size, self.pairs
        sample_bits = word_pairs(seed, Stream.UPDATES, first_update, self.updates, draws)
        return Block(
            np.array(rounds, np.int32),
            Position(np.array(played, np.int32), np.array(updates_due, np.int32)),
            schedule.plan(settings, first_round, self.rounds, restart_round),
            word_pairs(seed, Stream.ROUNDS, first_round, self.rounds, (3, settings.env.copies)),
            sample_bits.reshape(self.updates, draws[0], -1),
            word_pairs(seed, Stream.UPDATE_NOISE, first_update, self.updates),
        )
