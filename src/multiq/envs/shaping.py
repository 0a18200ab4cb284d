"""The reward that the learner sees. Scores and returns keep the environment's own."""

from typing import Any

from multiq.config.schema import ShapingSettings


def training_reward(shaping: ShapingSettings, reward: Any, lost: Any) -> Any:
    """For arrays of NumPy or of JAX."""
    if shaping.clip:
        reward = reward.clip(-shaping.clip, shaping.clip)
    if shaping.step_reward:
        reward = reward + shaping.step_reward
    if shaping.terminal_reward:
        reward = reward + lost * shaping.terminal_reward
    return reward
