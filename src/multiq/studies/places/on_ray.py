"""On Ray: a task for each run, on an existing cluster or on a local one."""

import os
import secrets
import signal
import site
import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

from multiq.errors import UsageError, describe, extra
from multiq.processes import available_cores, starting_programs
from multiq.runs.reading import METRICS
from multiq.studies.outcomes import record_loss
from multiq.studies.performing import perform
from multiq.studies.places.place import SECONDS_BETWEEN_REPORTS, SECONDS_TO_SAVE, Place
from multiq.studies.tasks import ATTEMPTS, PICKLED, VARIABLES, Activity, Recipe, Task

# Ray's least. A task passes only settings, and its results go to the folder.
OBJECT_STORE_BYTES = 80 * 2**20
QUIET = {"logging_level": "ERROR"}


@contextmanager
def local_cluster() -> Iterator[Any]:
    """It listens and connects on the loopback address only, and takes only this process's tasks."""
    variables = {
        # Despite its name, this is what keeps Ray to 127.0.0.1 on any system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, variables))
        ray = extra("ray", "--on ray")
        # It was read when Ray was imported, which the user may have done already.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Without this file at home, Ray asks the clouds' metadata servers where it is running,
        # even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        stack.callback(ray.shutdown)
        own_home = {"env_vars": {"HOME": str(Path.home())}}
        elsewhere = mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase())
        with elsewhere, starting_programs():
            context = ray.init(
                "local",
                include_dashboard=False,
                num_cpus=len(available_cores()),
                object_store_memory=OBJECT_STORE_BYTES,
                runtime_env=own_home,
                **QUIET,
            )
        yield context


class Ray(Place):
    def check(self, recipes: Iterable[Recipe]) -> None:
        # Not imported yet: it reads a local cluster's variables as it loads.
        if not find_spec("ray"):
            extra("ray", "--on ray")

    def close(self) -> None:
        self._held.close()
        vars(self).pop("_ray", None)

    @cached_property
    def _held(self) -> ExitStack:
        return ExitStack()

    @cached_property
    def _ray(self) -> Any:
        address = self.settings.ray.address or os.environ.get("RAY_ADDRESS")
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            return sys.modules["ray"]
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if address in (None, "local"):
            self._held.enter_context(local_cluster())
        else:
            self._connect(address)
        # Ray puts in its own, which would not let the runs save.
        if signal.getsignal(signal.SIGTERM) is not on_sigterm:
            signal.signal(signal.SIGTERM, on_sigterm)
        return sys.modules["ray"]

    def _connect(self, address: str) -> None:
        ray = extra("ray", "--on ray")
        self._held.callback(ray.shutdown)
        try:
            ray.init(address, **QUIET)
        except Exception as error:
            raise UsageError(
                f"Can't reach Ray at {address} ({describe(error)}). Check study.ray.address."
            ) from error

    def run(self, tasks: list[Task]) -> Generator[Activity]:
        ray, waiting, sent = self._ray, deque(tasks), dict[Any, Task]()
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        self._check_nodes(nodes, tasks)
        remote = ray.remote(max_retries=ATTEMPTS - 1)(perform)
        try:
            while waiting or sent:
                # Enough to keep the cluster busy, and to show an autoscaler that there is more.
                room = 2 * int(ray.cluster_resources().get("CPU", 0)) + 1 - len(sent)
                for task in (waiting.popleft() for _ in range(min(room, len(waiting)))):
                    sent[remote.options(**self._options(task, nodes)).remote(task)] = task
                done, _ = ray.wait(list(sent), timeout=SECONDS_BETWEEN_REPORTS)
                ended = [self._collect(reference, sent.pop(reference)) for reference in done]
                runs = (task.runs[0] for task in sent.values())
                yield Activity(
                    [run for run in runs if (self.folder / run / METRICS).exists()], ended
                )
        finally:
            for reference in sent:
                ray.cancel(reference)
            if sent:
                ray.wait(list(sent), num_returns=len(sent), timeout=SECONDS_TO_SAVE)

    def _options(self, task: Task, nodes: list[Any]) -> dict[str, Any]:
        def capped(resource: str, need: int) -> float:
            # A task that no node could hold would wait for ever, where it should fail and say why.
            return min(need, max((node["Resources"][resource] for node in nodes), default=need))

        return {
            "num_cpus": capped("CPU", task.recipe.cores),
            "memory": capped("memory", task.bytes),
            "num_gpus": self.settings.ray.gpus,
            # New workers for each launch: an older one may have imported older code.
            "runtime_env": {"env_vars": {"MULTIQ_LAUNCH": task.launch.scratch.name} | VARIABLES},
        }

    def _collect(self, reference: Any, task: Task) -> str:
        try:
            self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            cause = describe(getattr(error, "cause", error))
            record_loss(self.folder / task.runs[0], f"Its Ray task failed ({cause}).", str(error))
        return task.runs[0]

    def _check_nodes(self, nodes: list[Any], tasks: list[Task]) -> None:
        ray, gpus = self._ray, self.settings.ray.gpus
        if nodes and all(node["Resources"].get("GPU", 0) < gpus for node in nodes):
            raise UsageError(f"No Ray node has {gpus:g} GPUs. Lower study.ray.gpus.")
        code = {str(path): str(path) for task in tasks for path in task.recipe.files}
        needed = {
            str(tasks[0].launch.scratch / PICKLED): f"the study's folder, {self.folder}"
        } | code

        # Sent by value, so it works where multiq is missing.
        def look(paths: list[str]) -> tuple[list[str], list[str]]:
            from importlib.metadata import distributions

            hidden = [path for path in paths if not os.access(path, os.R_OK)]
            return hidden, [package.version for package in distributions(name="multiq")]

        for node in nodes:
            there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                node["NodeID"], False
            )
            asked = ray.remote(num_cpus=0, scheduling_strategy=there)(look).remote(list(needed))
            (hidden, versions), name = ray.get(asked), node["NodeManagerHostname"]
            if hidden:
                raise UsageError(
                    f"Ray's workers on {name} can't see {needed[hidden[0]]}. Put it on a file "
                    "system that every node has at the same path."
                )
            if (ours := version("multiq")) not in versions:
                raise UsageError(f"Ray's workers on {name} lack multiq {ours}. Install it.")
