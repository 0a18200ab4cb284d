"""Where, and with how many threads, the learner's programs run."""

from collections.abc import Callable
from typing import Any

import jax

from multiq.config.schema import Settings
from multiq.replay.cpu import KEEP_BARRIERS, ONE_THREAD, SMALL_ARRAYS, private_cpu

# From this many units, XLA's library fusions are worth their set-up.
WIDE = 512


def device(threads: int) -> Any:
    """The accelerator if JAX has one, and otherwise a CPU with exactly this many threads."""
    return private_cpu(threads) if jax.default_backend() == "cpu" else jax.local_devices()[0]


def compile_for(settings: Settings, function: Callable[..., Any], **jit_arguments: Any) -> Any:
    """`jax.jit`, for a function that takes its arguments to the run's device and runs there."""
    place = device(settings.threads)
    options: dict[str, Any] = dict(KEEP_BARRIERS) if place.platform == "cpu" else {}
    if settings.threads == 1 and place.platform == "cpu":
        options |= ONE_THREAD
        if max(settings.network.hidden, default=0) < WIDE:
            options |= SMALL_ARRAYS
    sharding = jax.sharding.make_single_device_sharding(place)
    return jax.jit(
        function,
        in_shardings=sharding,
        out_shardings=sharding,
        compiler_options=options,
        **jit_arguments,
    )
