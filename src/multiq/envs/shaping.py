"""The reward that the learner sees. Scores and returns keep the environment's own."""

from typing import Any

from multiq.config.schema import ShapingSettings

NO_BONUS = "shaping.bonus needs a number in info['bonus'] at every step. Give one, or set it to 0."


def training_reward(shaping: ShapingSettings, reward: Any, lost: Any, bonus: Any) -> Any:
    """For arrays of NumPy or of JAX."""
    if shaping.clip:
        reward = reward.clip(-shaping.clip, shaping.clip)
    if shaping.bonus:
        reward = reward + shaping.bonus * bonus
    if shaping.step_reward:
        reward = reward + shaping.step_reward
    if shaping.terminal_reward:
        reward = reward + lost * shaping.terminal_reward
    return reward


def endings(shaping: ShapingSettings, reward: Any, terminated: Any, lost: Any) -> tuple[Any, Any]:
    """Whether the step is an ending for the learner, and whether a loss. Also for plain numbers."""
    if not shaping.reward_ends:
        return terminated, lost
    return terminated | (reward != 0), lost | ((reward < 0) > terminated)
