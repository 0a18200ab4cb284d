"""Where, and with how many threads, the learner's programs run."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
from jaxlib.xla_client import make_cpu_client

THREADS_VARIABLE = "PJRT_NPROC"

# On one thread, XLA's own kernels beat its library fusions, which pay a set-up at every call.
SINGLE_THREAD_OPTIONS = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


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


def compile_for(threads: int, function: Callable[..., Any], **jit_arguments: Any) -> Any:
    """`jax.jit`, for a function that takes its arguments to `device(threads)` and runs there."""
    place = jax.sharding.make_single_device_sharding(device(threads))
    single = threads == 1 and device(threads).platform == "cpu"
    return jax.jit(
        function,
        in_shardings=place,
        out_shardings=place,
        compiler_options=SINGLE_THREAD_OPTIONS if single else None,
        **jit_arguments,
    )
