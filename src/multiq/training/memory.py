"""Refusing a run that can't fit, before anything is allocated."""

import math
from itertools import pairwise

import numpy as np
import psutil

from multiq.agent.compiling import device
from multiq.config.schema import Settings
from multiq.envs.spaces import Spaces
from multiq.errors import UsageError

STEP_BYTES = 12
# The network, its target, its gradient, Adam's two moments, and a checkpoint of them.
PARAMETER_COPIES = 10
# Each layer's output in up to three forward passes, and the backward pass.
ACTIVATION_COPIES = 6


def check_memory(settings: Settings, spaces: Spaces) -> None:
    observation = sum(math.prod(p.shape) * np.dtype(p.dtype).itemsize for p in spaces.parts)
    slot = observation + STEP_BYTES
    replay = settings.replay.capacity * slot
    widths = [spaces.feature_count, *settings.network.hidden, spaces.action_count]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    activations = max(settings.learning.batch_size, settings.env.copies) * sum(widths)
    floats = PARAMETER_COPIES * weights + ACTIVATION_COPIES * activations
    network = 4 * settings.learning.members * floats
    free = _free_bytes(settings.threads)
    if replay + network > free:
        fix = "replay.capacity" if replay > network else "network.hidden or learning.batch_size"
        raise UsageError(
            f"The run needs {replay / 1e9:,.1f} GB for replay ({settings.replay.capacity:,} × "
            f"{slot:,} bytes) and about {network / 1e9:,.1f} GB for the network, but "
            f"{free / 1e9:,.1f} GB is free. Lower {fix}."
        )


def _free_bytes(threads: int) -> int:
    accelerator = device(threads).memory_stats()
    if accelerator and "bytes_limit" in accelerator:
        return accelerator["bytes_limit"] - accelerator["bytes_in_use"]
    return psutil.virtual_memory().available
