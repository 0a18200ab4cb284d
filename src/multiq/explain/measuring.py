"""The numbers of a Q-map."""

import math
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from multiq.agent.policy import Policy
from multiq.errors import UsageError
from multiq.explain.planes import Plane
from multiq.explain.subject import Subject

Show = Literal["value", "action", "disagreement"]

# In one call: enough to hide its cost, and few enough to stay in the cache.
MOST_POINTS, MOST_FEATURES = 4_096, 2**22


class Measure:
    """Compiled once, for any checkpoint."""

    def __init__(self, subject: Subject, plane: Plane, show: Show) -> None:
        if show not in get_args(Show):
            raise UsageError(
                f"A Q-map can't show {show!r}. Choose from {', '.join(get_args(Show))}."
            )
        if show == "disagreement" and subject.settings.learning.members < 2:
            raise UsageError("This agent has one member, so no disagreement. Show value or action.")
        self.subject, self.plane, self.show = subject, plane, show
        views = np.arange(plane.scene.views if plane.scene else 1)
        y, x, view = np.meshgrid(plane.y.centres, plane.x.centres, views, indexing="ij")
        self.shape, points = (
            x.shape,
            np.stack([x, y, view], axis=-1, dtype=np.float32).reshape(-1, 3),
        )
        each = subject.spaces.feature_count * subject.settings.network.frames
        size = int(np.clip(MOST_FEATURES // each, 1, min(MOST_POINTS, len(points))))
        self.batches = np.resize(points, (math.ceil(len(points) / size), size, 3))
        self._values = subject.compiled(self._traced)

    def __call__(self, policy: Policy) -> NDArray[np.float32]:
        batches = [np.asarray(self._values(policy, points)) for points in self.batches]
        found = np.concatenate(batches)[: math.prod(self.shape)].reshape(*self.shape, -1)
        # Members, or for the best action the actions, remain after the mean over the views.
        means = np.ma.masked_invalid(found).mean(axis=2)
        if self.show == "action":
            return np.where(means.count(axis=2), means.argmax(axis=2), np.nan).astype(np.float32)
        shown = means.std(axis=2, ddof=1) if self.show == "disagreement" else means.mean(axis=2)
        return shown.filled(np.nan).astype(np.float32)

    def _traced(self, policy: Policy, points: Any) -> Any:
        history, possible = self.plane.histories(points)
        values = self.subject.member_values(policy, history)
        agreed = values.mean(axis=0)
        if self.show == "action":
            found = agreed
        elif self.plane.scene and self.plane.scene.mean_of_actions:
            found = values.mean(axis=2).T
        else:
            best = jnp.nanargmax(agreed, axis=1)
            found = jnp.take_along_axis(values, best[None, :, None], axis=2)[..., 0].T
        return jnp.where(possible[:, None], found, jnp.nan)
