"""What an evaluation finds, and the sums behind its overestimation."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiq.errors import DivergenceError, UsageError, describe
from multiq.runs.reading import RESULT


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry for each episode. A score is the return, unless the game defines its own."""

    scores: NDArray[np.float64]
    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    predicted_q: float
    """Over all steps, the mean Q-value of the action taken."""
    real_return: float
    """The mean discounted training reward that followed. A cut episode ends in its last value."""

    @property
    def overestimation(self) -> float:
        return self.predicted_q - self.real_return

    @property
    def mean_score(self) -> float:
        return float(self.scores.mean())

    def as_json(self) -> str:
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        means = {"mean_score": self.mean_score, "overestimation": self.overestimation}
        return json.dumps(means | fields)

    def __str__(self) -> str:
        scores = self.scores
        if len(scores) == 1:
            return f"{self.mean_score:.5g} in 1 episode"
        return (
            f"{self.mean_score:.5g} over {len(scores):,} episodes (standard deviation "
            f"{scores.std(ddof=1):.3g}, from {scores.min():.5g} to {scores.max():.5g})"
        )

    def __repr__(self) -> str:
        return f"<Evaluation: mean score {self}>"


def read_result(run: Path) -> Evaluation | None:
    """None if the run is not finished."""
    try:
        fields = json.loads((run / RESULT).read_bytes())
        scores, returns, lengths = (
            np.array(fields[n], float) for n in ("scores", "returns", "lengths")
        )
        # Format 1 did not measure overestimation.
        means = (float(fields.get(name, "nan")) for name in ("predicted_q", "real_return"))
        return Evaluation(scores, returns, lengths.astype(np.int64), *means)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Can't read {run / RESULT} ({describe(error)}). Restore it.") from None


def from_episodes(columns: NDArray[np.float64]) -> Evaluation:
    """The rows are scores, returns, lengths, and a `Forecast`'s two sums."""
    scores, returns, lengths, predicted, real = columns
    if not np.isfinite([scores, returns]).all():
        raise DivergenceError("The environment gave a NaN or infinite reward. Check its step.")
    means = (float(sums.sum() / lengths.sum()) for sums in (predicted, real))
    return Evaluation(scores, returns, lengths.astype(np.int64), *means)


class Forecast(NamedTuple):
    """Sums over an episode so far, in arrays of NumPy or of JAX."""

    predicted: Any
    """Of the Q-values of the actions taken."""
    real: Any
    """Over those steps, of the discounted reward since."""
    credit: Any
    """What the next reward adds to `real` for the earlier steps: γ + γ² + ..., a term for each."""

    def after(self, value: Any, reward: Any, terminated: Any, gamma: float) -> "Forecast":
        credit = 1 + self.credit
        return Forecast(
            self.predicted + value, self.real + credit * reward, gamma * credit * ~terminated
        )

    def completed(self, last_value: Any) -> tuple[Any, Any]:
        return self.predicted, self.real + self.credit * last_value
