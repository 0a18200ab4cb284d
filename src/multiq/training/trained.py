"""A trained agent, as users hold it."""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from multiq.agent.compiling import compile_for, device
from multiq.agent.policy import Policy, q_values
from multiq.config.schema import Settings
from multiq.config.sources import user_path
from multiq.envs.spaces import Spaces
from multiq.errors import UsageError
from multiq.runs import metrics
from multiq.runs.manifest import Which
from multiq.runs.reading import Folder, StoredRun
from multiq.runs.writing import new_run
from multiq.training.evaluation import Evaluation


class Agent:
    """A greedy policy, with the settings and the metrics of the run that trained it."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        policy: Policy,
        step: int,
        rows: list[metrics.Row],
        *,
        env: Any = None,
        trusted: bool = False,
    ) -> None:
        self.settings, self.spaces, self.policy = settings, spaces, policy
        self.step = step
        """How many steps it had trained for."""
        self.metrics = metrics.as_columns(rows)
        """The run's `metrics.csv`, as a NumPy array for each column."""
        self.result: Evaluation | None = None
        """From `train` and `resume`: how it did on fresh episodes."""
        self.env, self.trusted = env, trusted

        # Flattened once, since a call's cost grows with the tree that it is passed.
        leaves, structure = jax.tree.flatten(policy)
        self._leaves = jax.device_put(leaves, device(settings.threads))

        def values(leaves: list[jax.Array], parts: list[jax.Array]) -> jax.Array:
            batch = tuple(part[None] for part in parts)
            return q_values(spaces, jax.tree.unflatten(structure, leaves), batch)[0]

        self._values = compile_for(settings, values)

    def reset(self) -> None:
        """Begin an episode. With a history of one observation, there is nothing to forget."""

    def q_values(
        self, observation: Any, *, mask: ArrayLike | None = None, reward: float | None = None
    ) -> NDArray[np.float32]:
        """Each action's value in reward units, and −∞ where `mask` or the observation forbids it.

        `reward` is for agents that take the previous reward as input. Others ignore it.
        """
        parts = [part.checked(observation) for part in self.spaces.parts]
        values = np.array(self._values(self._leaves, parts))
        if mask is not None:
            legal = np.asarray(mask, bool)
            if legal.shape != values.shape:
                raise UsageError(f"The mask has shape {legal.shape}, for {len(values)} actions.")
            values[~legal] = -np.inf
        return values

    def act(
        self, observation: Any, *, mask: ArrayLike | None = None, reward: float | None = None
    ) -> int:
        """The action with the highest value, as the environment numbers it."""
        values = self.q_values(observation, mask=mask, reward=reward)
        best = int(values.argmax())
        if values[best] == -np.inf:
            raise UsageError("The mask allows no action. Allow at least one.")
        return best + self.spaces.first_action

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        """Store this agent with its settings and metrics. It can be loaded, but not resumed."""
        rows, path = metrics.as_rows(self.metrics), user_path(folder)
        with new_run(path, self.settings, self.spaces, rows, overwrite=overwrite) as writer:
            writer.commit(self.step, self.policy, None, rows)

    def __repr__(self) -> str:
        return f"<multiq.Agent for {self.settings.env.id} at step {self.step:,}>"


def load(
    folder: Folder, checkpoint: Which = "best", *, trust: bool = False, env: Any = None
) -> Agent:
    """Open a run's agent: the best in the periodic evaluations, the `"last"`, or a step's.

    Acting needs none of the user's code. `trust` and `env` are kept for `evaluate`.
    """
    run = StoredRun(folder)
    while True:
        try:
            snapshot = run.manifest.snapshot(checkpoint)
            policy, rows = run.policy(snapshot), run.rows()
        except UsageError:
            # A run that is still going may have replaced its checkpoint meanwhile.
            before, run = run, StoredRun(folder)
            if run.manifest == before.manifest:
                raise
        else:
            spaces = run.manifest.spaces
            return Agent(run.settings, spaces, policy, snapshot.step, rows, env=env, trusted=trust)
