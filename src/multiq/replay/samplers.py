"""The samplers by name, and what they have in common. Each takes a bounded time."""

from typing import Literal

from multiq.replay.proportional import Proportional
from multiq.replay.ranked import Ranked
from multiq.replay.uniform import Uniform, WithoutReplacement

Sampling = Literal["uniform", "without_replacement", "proportional", "ranked"]
Prioritised = Proportional | Ranked
Sampler = Uniform | WithoutReplacement | Prioritised


def make_sampler(sampling: Sampling, copies: int, slots: int, alpha: float) -> Sampler:
    """A sampler of rows, for `copies` rings of `slots` rows that lie end to end."""
    if sampling == "uniform":
        return Uniform(copies, slots)
    if sampling == "without_replacement":
        return WithoutReplacement(copies, slots)
    return (Ranked if sampling == "ranked" else Proportional)(copies * slots, alpha)
