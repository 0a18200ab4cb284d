"""Target rules. Each picks, for one transition, the member and the action to bootstrap from.

The target is r + γ·Q̄[member, action] at the next observation, where Q̄ is the target network, or
the network itself when that is off. Illegal actions arrive with the value −∞.
"""

from collections.abc import Callable

from jaxtyping import Array, Float, Int

Values = Float[Array, "members actions"]
Index = Int[Array, ""]
Rule = Callable[[Values, Values, Index], tuple[Index, Index]]


def max_rule(online: Values, target: Values, learner: Index) -> tuple[Index, Index]:
    """v = max Q̄(s′, ·) (Mnih 2015)."""
    return learner, target[learner].argmax()


def double_rule(online: Values, target: Values, learner: Index) -> tuple[Index, Index]:
    """v = Q̄(s′, argmax Q(s′, ·)) (van Hasselt 2016)."""
    return learner, online[learner].argmax()


RULES: dict[str, Rule] = {"max": max_rule, "double": double_rule}
