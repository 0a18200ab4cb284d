"""What an evaluation finds, and the sums behind its overestimation."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multiq.errors import DivergenceError, UsageError, describe
from multiq.runs.files import inside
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
    info: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """For each key of `evaluation.info`. NaN for an episode that never gave it."""
    baseline: "Evaluation | None" = None
    """Another policy's, on the same episodes."""

    @property
    def overestimation(self) -> float:
        return self.predicted_q - self.real_return

    @property
    def mean_score(self) -> float:
        return float(self.scores.mean())

    @property
    def info_means(self) -> dict[str, float]:
        known = {key: values[~np.isnan(values)] for key, values in self.info.items()}
        return {key: float(each.mean()) if len(each) else math.nan for key, each in known.items()}

    @property
    def difference(self) -> "Difference":
        """The mean score less the baseline's."""
        if self.baseline is None:
            raise UsageError("There is nothing to compare with. Give `evaluate` a baseline.")
        return Difference(*mean_with_interval(self.scores - self.baseline.scores))

    def as_json(self) -> str:
        return json.dumps(self._fields())

    def _fields(self) -> dict[str, Any]:
        names = "mean_score overestimation scores returns lengths predicted_q real_return"
        fields = {name: _plain(getattr(self, name)) for name in names.split()}
        if self.info:
            fields["info"] = {key: _plain(values) for key, values in self.info.items()}
        if self.baseline is not None:
            difference = {name: _plain(end) for name, end in self.difference._asdict().items()}
            fields |= {"baseline": self.baseline._fields(), "difference": difference}
        return fields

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


def mean_with_interval(values: NDArray[np.float64]) -> tuple[float, float, float]:
    """The mean, and the ends of Student's 95% interval, which are NaN for one value."""
    from scipy.special import stdtrit

    mean, count = float(values.mean()), len(values)
    error = values.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    margin = float(stdtrit(count - 1, 0.975) * error)
    return mean, mean - margin, mean + margin


class Difference(NamedTuple):
    """The mean over pairs of episodes, with Student's 95% interval. One pair has no interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.low):
            return f"{self.mean:+.4g}, in one episode"
        verdict = (
            "better" if self.low > 0 else "worse" if self.high < 0 else "not clearly different"
        )
        return f"{self.mean:+.4g} (95% interval {self.low:+.4g} to {self.high:+.4g}): {verdict}"


def _plain(numbers: Any) -> Any:
    """JSON has no NaN, so that is null."""
    return np.where(np.isnan(numbers), np.array(None), numbers).tolist()


def read_result(run: Path) -> Evaluation | None:
    """None if the run is not finished."""
    path = inside(run, RESULT)
    try:
        fields = json.loads(path.read_bytes())
        scores, returns, lengths = (
            np.array(fields[n], float) for n in ("scores", "returns", "lengths")
        )
        if scores.ndim != 1 or not (len(scores) and np.isfinite(scores).all()):
            raise ValueError("the scores are not a list of numbers")
        # Format 1 did not measure overestimation.
        means = (
            float(np.array(fields.get(name), float)) for name in ("predicted_q", "real_return")
        )
        info = {key: np.array(values, float) for key, values in fields.get("info", {}).items()}
        return Evaluation(scores, returns, lengths.astype(np.int64), next(means), next(means), info)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"Can't read {path} ({describe(error)}). Restore it.") from None


def from_episodes(columns: NDArray[np.float64], info: dict[str, NDArray[np.float64]]) -> Evaluation:
    """The rows are scores, returns, lengths, and a `Forecast`'s two sums."""
    scores, returns, lengths, predicted, real = columns
    if not np.isfinite([scores, returns]).all():
        raise DivergenceError("The environment gave a NaN or infinite reward. Check its step.")
    means = (float(sums.sum() / lengths.sum()) for sums in (predicted, real))
    return Evaluation(scores, returns, lengths.astype(np.int64), next(means), next(means), info)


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
