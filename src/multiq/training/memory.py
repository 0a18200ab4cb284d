"""Refusing a run that can't fit, before anything is allocated."""

import math
from itertools import pairwise

import jax
import numpy as np
import psutil

from multiq.agent.compiling import device
from multiq.config.schema import Settings
from multiq.envs.spaces import Spaces
from multiq.errors import UsageError
from multiq.networks.eyes import Eyes
from multiq.networks.own_encoder import MakeEncoder
from multiq.networks.q_network import layer_widths

STEP_BYTES = 12
PRIORITY_BYTES = {"proportional": 5, "ranked": 23}
# The network, its target, its gradient, Adam's two moments, and a checkpoint of them.
PARAMETER_COPIES = 10
# Each layer's output in up to three forward passes, and the backward pass.
ACTIVATION_COPIES = 6
# Two stretches of `env.lag` steps, and one on its way to the learner, with two observations each.
RECORD_COPIES = 6


def check_memory(settings: Settings, spaces: Spaces, encoder: MakeEncoder | None) -> None:
    sight, learning = settings.network, settings.learning
    observation = sum(math.prod(p.shape) * np.dtype(p.dtype).itemsize for p in spaces.parts)
    extras = 4 * learning.boost
    if settings.replay.prioritised:
        extras += PRIORITY_BYTES[settings.replay.sampling] + 8 * settings.replay.prebatch
    # What a checkpoint saves whole is in memory three times meanwhile.
    slot = observation + 8 * sight.previous_step + STEP_BYTES + 3 * extras
    replay = settings.replay.capacity * slot
    waiting = RECORD_COPIES * settings.env.lag * observation

    eyes = Eyes(sight, spaces, encoder, rng=np.random.default_rng(0))
    widths = [*layer_widths(sight, eyes.width), spaces.action_count]
    weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    weights += sum(array.size for array in jax.tree.leaves(eyes))
    seen = spaces.feature_count * (sight.history if sight.recurrence == "none" else 1)
    activations = max(learning.batch_size, settings.env.copies) * (seen + sum(widths[1:]))
    if sight.recurrence != "none":
        weights += sight.hidden[-1] * widths[-2]
        activations *= sight.history
    floats = PARAMETER_COPIES * weights + ACTIVATION_COPIES * activations
    network = 4 * settings.learning.members * floats
    free = _free_bytes(settings)
    needs = {
        "replay.capacity": replay,
        "network.hidden, network.history or learning.batch_size": network,
        "env.lag": waiting,
    }
    if sum(needs.values()) > free:
        raise UsageError(
            f"The run needs {replay / 1e9:,.1f} GB for replay ({settings.replay.capacity:,} × "
            f"{slot:,} bytes) and about {(network + waiting) / 1e9:,.1f} GB for learning, but "
            f"{free / 1e9:,.1f} GB is free. Lower {max(needs, key=needs.__getitem__)}."
        )


def _free_bytes(settings: Settings) -> int:
    accelerator = device(settings).memory_stats()
    if accelerator and "bytes_limit" in accelerator:
        return accelerator["bytes_limit"] - accelerator["bytes_in_use"]
    return psutil.virtual_memory().available
