"""Every setting of a run: its type, range, default and meaning."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

# The compiled loop counts in 32 bits.
MAX_COUNT = 1_000_000_000
# The replay draws of one round of steps are made at once.
MAX_SAMPLES_PER_ROUND = 2**24
MAX_SEED = 2**32 - 1
MAX_EPISODES = 1_000_000


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


def _sequence(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        raise ValueError("input should be a list, such as [64, 64]")
    return value


Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]
Steps = Annotated[Whole, Field(ge=1, le=10**12)]
Widths = Annotated[
    tuple[Annotated[Whole, Field(ge=1, le=65_536)], ...],
    Field(max_length=64),
    BeforeValidator(_sequence),
]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class EnvSettings(Section):
    id: str = Field(min_length=1)
    """The environment: a built-in game's id, `gymnax:NAME`, or `file.py:function`."""
    copies: Whole = Field(default=16, ge=1, le=65_536)
    """Copies of the environment that are stepped side by side."""
    options: dict[str, JsonValue] = {}
    """Keyword arguments for the environment's constructor."""
    step_limit: Whole | None = Field(default=None, ge=1, le=MAX_COUNT)
    """Cut episodes after this many steps. Unset: the environment's own `step_limit`."""
    scaling: Literal["bounds", "none"] = "bounds"
    """`bounds` scales each number that the observation space bounds into -1 to 1."""


class NetworkSettings(Section):
    hidden: Widths = (64, 64)
    """Widths of the hidden ReLU layers. An empty list gives a linear network."""
    history: Literal[1] = 1
    """Observations that the network sees."""
    recurrence: Literal["none"] = "none"
    """The recurrence over the history."""
    dueling: bool = True
    """Learn a state's value and each action's advantage, and add them."""
    normalization: Literal["layer", "none"] = "layer"
    """Normalisation before each hidden layer's ReLU."""


class LearningSettings(Section):
    rule: Literal["max", "double"] = "double"
    """The target rule: which action's value a target bootstraps from."""
    members: Whole = Field(default=1, ge=1, le=256)
    """Q-networks. Each has its own target network, and the agent acts on their mean."""
    gamma: Real = Field(default=0.99, ge=0, le=1)
    """The discount."""
    n_step: Whole = Field(default=5, ge=1, le=1_000)
    """Rewards that a target sums before it bootstraps."""
    batch_size: Whole = Field(default=128, ge=1, le=65_536)
    """Transitions in each update."""
    steps_per_update: Real = Field(default=16.0, ge=0.001, le=1_000_000)
    """Steps between updates. Below 1: several updates per step."""
    warmup: Whole = Field(default=1_000, ge=0, le=10**12)
    """Steps before the first update."""
    learning_rate: Real = Field(default=1e-3, gt=0, le=10)
    """Adam's step size at the start."""
    final_rate_share: Real = Field(default=0.02, ge=0, le=1)
    """The step size falls linearly to this share of `learning_rate`. 1 keeps it constant."""
    decay_steps: Steps | None = None
    """Steps over which the step size falls. Unset: `steps`."""
    target_blend: Real = Field(default=0.02, ge=0, le=1)
    """How far the target network moves to the network at a sync: 1 copies, 0 turns it off."""
    target_interval_updates: Whole = Field(default=1, ge=1, le=MAX_COUNT)
    """Updates between syncs of the target network."""


class ExplorationSettings(Section):
    start: Real = Field(default=1.0, ge=0, le=1)
    """Epsilon, the chance of a random action, at the start."""
    end: Real = Field(default=0.01, ge=0, le=1)
    """Epsilon after its linear decay."""
    decay_steps: Steps | None = None
    """Steps over which epsilon decays. Unset: a fifth of `steps`."""


class ReplaySettings(Section):
    capacity: Whole = Field(default=100_000, ge=1, le=MAX_COUNT)
    """Observations that replay holds, shared evenly among the copies."""
    sampling: Literal["uniform"] = "uniform"
    """How transitions are drawn."""


class EvaluationSettings(Section):
    interval: Steps | None = None
    """Steps between the periodic evaluations that pick the best agent. Unset: `steps` / 10."""
    episodes: Whole = Field(default=32, ge=1, le=MAX_EPISODES)
    """Episodes in each periodic evaluation."""
    final_episodes: Whole = Field(default=100, ge=1, le=MAX_EPISODES)
    """Fresh episodes that give the run's result."""
    step_limit: Whole = Field(default=100_000, ge=1, le=MAX_COUNT)
    """Where evaluation cuts an episode, if the environment has no `step_limit`."""


class OutputSettings(Section):
    log_interval: Steps | None = None
    """Steps between rows of `metrics.csv`. Unset: `steps` / 100."""
    snapshots: Whole = Field(default=10, ge=0, le=10_000)
    """Agents kept from along the run, besides the best and the last."""
    checkpoint_seconds: Real = Field(default=60.0, ge=0)
    """A checkpoint is written at each evaluation, and whenever this long has passed without one."""


class Settings(Section):
    seed: Whole = Field(default=0, ge=0, le=MAX_SEED)
    """Decides every random draw of the run."""
    steps: Steps = 200_000
    """The agent's steps, summed over all copies of the environment."""
    threads: Whole = Field(default=1, ge=1, le=1_024)
    """CPU threads for the arithmetic. Results can depend on it; small networks are fastest on 1."""
    env: EnvSettings
    network: NetworkSettings = NetworkSettings()
    learning: LearningSettings = LearningSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    replay: ReplaySettings = ReplaySettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    output: OutputSettings = OutputSettings()

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        copies, learning = self.env.copies, self.learning
        # A full window, plus the two observations around a cut.
        least_capacity = copies * (learning.n_step + 2)
        if self.replay.capacity < least_capacity:
            raise ValueError(
                f"replay.capacity = {self.replay.capacity:,} is too small for {copies} copies and "
                f"{learning.n_step}-step returns. Raise it to at least {least_capacity:,}"
            )
        if self.steps / min(copies, learning.steps_per_update) > MAX_COUNT:
            raise ValueError(
                f"steps = {self.steps:,} needs over {MAX_COUNT:,} updates or steps of one copy. "
                "Lower it, or raise env.copies and learning.steps_per_update"
            )
        if copies / learning.steps_per_update * learning.batch_size > MAX_SAMPLES_PER_ROUND:
            raise ValueError(
                f"one step of all {copies} copies would sample over {MAX_SAMPLES_PER_ROUND:,} "
                "transitions. Raise learning.steps_per_update, or lower learning.batch_size"
            )
        return self

    def with_fixed_schedules(self) -> "Settings":
        """Write out every schedule that follows from `steps`, so a longer total won't move it."""
        defaults = {
            ("learning", "decay_steps"): self.steps,
            ("exploration", "decay_steps"): math.ceil(self.steps / 5),
            ("evaluation", "interval"): math.ceil(self.steps / 10),
            ("output", "log_interval"): math.ceil(self.steps / 100),
        }
        tree = self.model_dump()
        for (section, name), default in defaults.items():
            tree[section][name] = tree[section][name] or default
        return Settings.model_validate(tree)
