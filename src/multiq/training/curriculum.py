"""Training on easier environments first. After the last level comes the full one."""

from typing import Any

from multiq.agent.policy import Policy
from multiq.agent.randomness import Stream
from multiq.config.schema import Settings
from multiq.config.validation import changed
from multiq.envs.making import AnyEnvironment, make_environment
from multiq.errors import UsageError
from multiq.training.kinds import AnyEvaluator, make_evaluator


class Curriculum:
    """Every level is made at once, so that a mistake in the last costs no training."""

    def __init__(self, settings: Settings, full: AnyEnvironment, handed: Any) -> None:
        self.settings, self.full, self.level = settings, full, 0
        self._easier = [
            self._make_level(options, handed) for options in settings.curriculum.options_by_level()
        ]
        self._examiner: AnyEvaluator | None = None

    @property
    def finished(self) -> bool:
        return self.level == len(self._easier)

    @property
    def environment(self) -> AnyEnvironment:
        """The one to train on now."""
        return self.full if self.finished else self._easier[self.level]

    def passes(self, policy: Policy, patience: int) -> bool:
        """By whole episodes of their own: the training episodes that end first are the wins."""
        settings = self.settings
        if settings.curriculum.pass_score is None:
            return True
        self._examiner = self._examiner or make_evaluator(settings, self.environment)
        asked = policy, settings.seed, Stream.LEVELS, settings.evaluation.episodes, patience
        return self._examiner.evaluate(*asked).mean_score >= settings.curriculum.pass_score

    def move_on(self) -> None:
        self.close()
        self.level += 1

    def close(self) -> None:
        if self._examiner:
            self._examiner.close()
        self._examiner = None

    def _make_level(self, options: dict[str, Any], handed: Any) -> AnyEnvironment:
        changes = {f"env.options.{name}": value for name, value in options.items()}
        try:
            # The full environment, which is the same code, was trusted already.
            level = make_environment(changed(self.settings, changes), handed, trust=True)
        except UsageError as error:
            raise UsageError(f"In curriculum.levels, at {options}: {error}") from error
        if level.spaces != self.full.spaces:
            raise UsageError(
                f"In curriculum.levels, {options} changes the observations or actions, and one "
                "agent plays every level. Vary only options that keep them."
            )
        return level
