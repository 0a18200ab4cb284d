"""Playing whole episodes of an environment that is stepped from Python, on copies of its own."""

import numpy as np

from multiq.agent.policy import Policy
from multiq.agent.randomness import Stream, evaluation_bits, word_pairs
from multiq.config.schema import Settings
from multiq.envs.histories import NO_ACTION
from multiq.envs.host.environment import HostEnvironment
from multiq.envs.host.episodes import HostEpisodes
from multiq.envs.host.groups import Group
from multiq.training.player import Player
from multiq.training.results import Evaluation, Forecast, from_episodes

MOST_LANES = 16


class HostEvaluator:
    def __init__(self, settings: Settings, environment: HostEnvironment) -> None:
        self.settings, self.environment = settings, environment
        self.step_limit = environment.step_limit or settings.evaluation.step_limit
        self.lanes = min(settings.env.copies, max(MOST_LANES, settings.env.workers))
        self.player = Player(settings, environment.spaces, self.lanes)
        self._group: Group | None = None

    def close(self) -> None:
        if self._group:
            self._group.close()

    def evaluate(
        self, policy: Policy, seed: int, stream: Stream, episodes: int, limit: int | None = None
    ) -> Evaluation:
        """Every episode has its own seed and is played to its end, in whichever lane is free."""
        settings, player, lanes = self.settings, self.player, np.arange(self.lanes)
        self._group = self._group or self.environment.open(self.lanes, in_step=False)
        limit = min(limit or self.step_limit, self.step_limit)
        played = HostEpisodes(self._group, self.environment.spaces, settings.shaping, limit)
        words, columns = word_pairs(seed, stream, 0, episodes), np.zeros((5, episodes))
        player.adopt(policy)

        numbers, begun = np.zeros(self.lanes, int), 0
        busy, over = np.zeros((2, self.lanes), bool)
        forecast, bits = Forecast(*np.zeros((3, self.lanes))), words[numbers]
        actions, rewards = np.full(self.lanes, NO_ACTION), np.zeros(self.lanes)
        while begun < episodes or busy.any():
            if len(free := lanes[~busy][: episodes - begun]):
                numbers[free], begun = begun + np.arange(len(free)), begun + len(free)
                played.begin(
                    dict(zip(free.tolist(), words[numbers[free], 0].tolist(), strict=True))
                )
                busy[free], actions[free] = True, NO_ACTION
                forecast = Forecast(*(np.where(np.isin(lanes, free), 0.0, a) for a in forecast))
            if settings.evaluation.epsilon:
                bits = evaluation_bits(words[numbers], played.lengths.astype(np.uint32) + 1)
            player.note(actions, rewards)
            actions, values = player.choose(played.observations, settings.evaluation.epsilon, bits)
            # An episode is closed a round late, when its last observation has been valued.
            if over.any():
                totals = played.scores, played.returns, played.lengths
                columns[:, numbers[over]] = np.array([*totals, *forecast.completed(values[:, 1])])[
                    :, over
                ]
                busy &= ~over
            over = np.zeros_like(busy)
            if busy.any():
                outcomes = played.step(
                    dict(zip(lanes[busy].tolist(), actions[busy].tolist(), strict=True))
                )
                forecast = forecast.after(
                    values[:, 0],
                    outcomes.training_reward,
                    outcomes.terminated,
                    settings.learning.gamma,
                )
                rewards, over = outcomes.reward, outcomes.over & busy
        return from_episodes(columns)
