"""Where, and with how many threads, the learner's programs run."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
from jaxlib.xla_client import make_cpu_client

from multiq.config.schema import Settings

THREADS_VARIABLE = "PJRT_NPROC"
# From this many units, XLA's library fusions earn back the set-up that they pay at every call.
WIDE = 512


@cache
def device(threads: int) -> Any:
    """The accelerator if JAX has one, and otherwise a CPU with exactly this many threads.

    JAX's own CPU has a thread for each core, fixed when it starts. That changes sums, and slows a
    small network by half. A separate one leaves the rest of the user's program as it was.
    """
    if jax.default_backend() != "cpu":
        return jax.local_devices()[0]
    before = os.environ.get(THREADS_VARIABLE)
    os.environ[THREADS_VARIABLE] = str(threads)
    try:
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    finally:
        del os.environ[THREADS_VARIABLE]
        if before is not None:
            os.environ[THREADS_VARIABLE] = before


def compile_for(settings: Settings, function: Callable[..., Any], **jit_arguments: Any) -> Any:
    """`jax.jit`, for a function that takes its arguments to the run's device and runs there."""
    place = device(settings.threads)
    options: dict[str, Any] = {}
    if settings.threads == 1 and place.platform == "cpu":
        options["xla_cpu_multi_thread_eigen"] = False
        if max(settings.network.hidden, default=0) < WIDE:
            options["xla_cpu_experimental_ynn_fusion_type"] = ""
    sharding = jax.sharding.make_single_device_sharding(place)
    return jax.jit(
        function,
        in_shardings=sharding,
        out_shardings=sharding,
        compiler_options=options,
        **jit_arguments,
    )
