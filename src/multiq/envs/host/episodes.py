"""A group's copies as the drivers see them: counting their episodes, and cut at a limit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiq.config.schema import ShapingSettings
from multiq.envs.host.groups import LIVES, REWARD, SCORE, TERMINATED, TRUNCATED, WON, Group
from multiq.envs.shaping import training_reward
from multiq.envs.spaces import Arrays, Spaces

Flags = NDArray[np.bool_]


class Outcomes(NamedTuple):
    """An entry for each copy. One that was not stepped has no reward and no ending."""

    reward: NDArray[np.float64]
    training_reward: NDArray[np.float64]
    terminated: Flags
    """For the learner: a true ending, or with `shaping.life_ends` a lost life."""
    over: Flags
    """The whole episode has terminated, or was cut short."""


class HostEpisodes:
    def __init__(
        self, group: Group, spaces: Spaces, shaping: ShapingSettings, step_limit: int | None
    ) -> None:
        self.group, self.shaping, self.step_limit = group, shaping, step_limit or np.inf
        size = group.size
        self.observations: Arrays = tuple(np.zeros((size, *p.shape), p.dtype) for p in spaces.parts)
        """Each copy's latest, rewritten in place."""
        self.lengths, self.returns = np.zeros(size), np.zeros(size)
        self._told_scores, self._lives = np.full(size, np.nan), np.full(size, np.nan)

    @property
    def scores(self) -> NDArray[np.float64]:
        return np.where(np.isfinite(self._told_scores), self._told_scores, self.returns)

    def begin(self, seeds: Mapping[int, int | None]) -> None:
        copies = list(seeds)
        observations, table = self.group.begin(seeds)()
        self._see(copies, observations)
        self.lengths[copies] = self.returns[copies] = 0
        self._lives[copies] = table[:, LIVES]

    def step(self, actions: Mapping[int, int]) -> Outcomes:
        observations, table = self.group.step(actions)()
        copies: slice | list[int] = slice(None)
        if len(actions) < self.group.size:
            copies, stepped = list(actions), table
            table = np.zeros((self.group.size, table.shape[1]))
            table[:, SCORE], table[:, LIVES] = self._told_scores, self._lives
            table[copies] = stepped
        self._see(copies, observations)
        reward, terminated = table[:, REWARD], table[:, TERMINATED] != 0
        self.lengths[copies] += 1
        self.returns += reward
        self._told_scores = table[:, SCORE]
        over = terminated | (table[:, TRUNCATED] != 0) | (self.lengths >= self.step_limit)
        if self.shaping.life_ends:
            terminated = terminated | (table[:, LIVES] < self._lives)
            self._lives = table[:, LIVES]
        lost = terminated & (table[:, WON] == 0) if self.shaping.terminal_reward else None
        return Outcomes(reward, training_reward(self.shaping, reward, lost), terminated, over)

    def _see(self, copies: slice | list[int], observations: Arrays) -> None:
        for latest, new in zip(self.observations, observations, strict=True):
            latest[copies] = new
