"""A replay buffer for any algorithm, in any framework."""

import json
import operator
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from multiq.replay.columns import Arrays, Columns
from multiq.replay.host_sampler import HostSampler
from multiq.replay.ranked import MAX_ROWS
from multiq.replay.samplers import Sampling

FORMAT, FORMAT_VERSION = "multiq-replay", 1
MAX_CAPACITY = 1_000_000_000
LARGEST_ERROR = float(np.finfo(np.float32).max)


class Batch(NamedTuple):
    data: Arrays
    indices: NDArray[np.int64]
    weights: NDArray[np.float32]
    """To multiply each item's loss by. The batch's largest is 1."""


class ReplayBuffer:
    """Holds the newest `capacity` items. Each is a set of named arrays or numbers.

    `alpha` is how strongly prioritised sampling favours large errors, and `beta` the exponent of
    the importance weights. Mistakes raise `ValueError`, and leave the buffer as it was.
    """

    def __init__(
        self,
        capacity: int,
        sampling: Sampling = "uniform",
        *,
        alpha: float = 0.6,
        beta: float = 0.4,
        seed: int | None = None,
    ) -> None:
        if sampling not in get_args(Sampling):
            raise ValueError(f"sampling can't be {sampling!r}. Choose from {get_args(Sampling)}.")
        self.capacity = _count(
            "capacity", capacity, MAX_ROWS if sampling == "ranked" else MAX_CAPACITY
        )
        self.sampling = sampling
        self.beta = _exponent("beta", beta, 1)
        self._sampler = HostSampler(sampling, self.capacity, _exponent("alpha", alpha, 2), seed)
        self._columns = Columns(self.capacity)
        self._added, self._highest = 0, 1.0

    @property
    def alpha(self) -> float:
        return self._sampler.alpha

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, /, **item: ArrayLike) -> None:
        """Add one item, with the highest priority so far."""
        row = self._added % self.capacity
        self._columns.write(row, item)
        self._sampler.assign(row, self._highest)
        self._added += 1

    def add_batch(self, /, **items: ArrayLike) -> None:
        """Add an item for each entry along the arrays' first axis."""
        arrays = {name: np.asarray(value) for name, value in items.items()}
        lengths = {array.shape[:1] for array in arrays.values()}
        if len(lengths) != 1 or () in lengths:
            shapes = {name: array.shape for name, array in arrays.items()}
            raise ValueError(f"Each array needs a first axis of the same length, not {shapes}.")
        (count,) = lengths.pop()
        if count:
            rows = (self._added + np.arange(count))[-self.capacity :] % self.capacity
            self._columns.write(rows, {name: array[-len(rows) :] for name, array in arrays.items()})
            self._sampler.assign(rows, self._highest)
            self._added += count

    def sample(self, batch_size: int, *, beta: float | None = None) -> Batch:
        """`beta` replaces the buffer's for this batch, so that it can follow a schedule."""
        count, filled = _count("batch_size", batch_size, MAX_ROWS), len(self)
        if filled < (count if self.sampling == "without_replacement" else 1):
            raise ValueError(f"Can't draw {count:,} items from {filled:,}. Add more first.")
        exponent = _exponent("beta", self.beta if beta is None else beta, 1)
        rows, weights = self._sampler.draw(count, filled, exponent)
        data = {name: array.take(rows, 0) for name, array in self._columns.arrays.items()}
        return Batch(data, rows, weights)

    def update_priorities(self, indices: ArrayLike, errors: ArrayLike) -> None:
        """Only an error's size counts, and of a repeated index only the last."""
        rows, sizes = np.asarray(indices).ravel(), np.abs(np.asarray(errors, np.float64)).ravel()
        if len(rows) != len(sizes):
            raise ValueError(f"Got {len(sizes):,} errors for {len(rows):,} indices. Give one each.")
        if not len(rows):
            return
        if rows.dtype.kind not in "iu" or rows.item(rows.argmin()) < 0 or _max(rows) >= len(self):
            raise ValueError(f"An index is not a whole number below {len(self):,}, the items held.")
        if not (highest := _max(sizes)) <= LARGEST_ERROR:
            raise ValueError("An error is NaN or infinite, so no priority was changed.")
        self._sampler.assign(rows, sizes)
        self._highest = max(self._highest, highest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, whole or not at all. Once loaded, it draws as this would."""
        arrays = {f"data.{name}": array for name, array in self._columns.arrays.items()}
        fields = {
            "version": FORMAT_VERSION,
            "arguments": {n: getattr(self, n) for n in ("capacity", "sampling", "alpha", "beta")},
            "names": list(self._columns.arrays),
            "added": self._added,
            "highest": self._highest,
            "random": self._sampler.rng.bit_generator.state,
        }
        filled = {n: a[: len(self)] for n, a in (arrays | {"errors": self._sampler.errors}).items()}
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            partial = Path(folder, "partial")
            safetensors.numpy.save_file(filled, partial, {FORMAT: json.dumps(fields)})
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "ReplayBuffer":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                fields = json.loads(file.metadata()[FORMAT])
                if fields["version"] > FORMAT_VERSION:
                    raise ValueError(f"{path} is from a newer multiq. Upgrade multiq.")
                buffer = cls(**fields["arguments"])
                if saved := {name: file.get_tensor(f"data.{name}") for name in fields["names"]}:
                    buffer._columns.write(np.arange(min(fields["added"], buffer.capacity)), saved)
                errors = file.get_tensor("errors")
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or not a saved ReplayBuffer.") from error
        buffer._added, buffer._highest = fields["added"], fields["highest"]
        buffer._sampler.errors[: len(errors)] = errors
        buffer._sampler.rng.bit_generator.state = fields["random"]
        return buffer

    def __repr__(self) -> str:
        return f"<ReplayBuffer: {len(self):,} of {self.capacity:,} items, {self.sampling}>"


def _max(array: NDArray[Any]) -> float:
    """NaN if there is one. On a batch, `max` takes several times as long."""
    return array.item(array.argmax())


def _count(name: str, value: int | float, most: int) -> int:
    # 1e6 is a common way to write a count.
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    if not isinstance(whole, int | np.integer) or not 1 <= whole <= most:
        raise ValueError(f"{name} can't be {value!r}. Give a whole number from 1 to {most:,}.")
    return operator.index(whole)


def _exponent(name: str, value: float, most: int) -> float:
    if not 0 <= value <= most:
        raise ValueError(f"{name} can't be {value!r}. Give a number from 0 to {most}.")
    return float(value)
