"""A CPU device of multiq's own, and the compiler's options for small programs on it."""

import os
from functools import cache
from typing import Any

import numpy as np
from jaxlib.xla_client import make_cpu_client

THREADS_VARIABLE = "PJRT_NPROC"
# This pass drops barriers before XLA fuses, which is what they are here to stop.
KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
# Also sums in one pass, and not as a tree of calls. It is for the few numbers of one observation.
PLAIN_SUMS = {"xla_disable_hlo_passes": "cse_barrier_expander,tree_reduction_rewriter"}
# XLA stops at 256 bits by itself. Without AVX-512 this changes nothing.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
ONE_THREAD = {"xla_cpu_multi_thread_eigen": False}
# XLA's library fusions pay for their set-up at every call, which small arrays never earn back.
SMALL_ARRAYS = {"xla_cpu_experimental_ynn_fusion_type": ""}
SMALL_PROGRAM = KEEP_BARRIERS | ONE_THREAD | SMALL_ARRAYS
# The library's convolutions are slower than XLA's own: three times, in JAX 0.10.
PRODUCTS_ONLY = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# Once a block this large has been freed, glibc keeps smaller ones instead of giving them back to
# the system, to be faulted in again at each call (see M_MMAP_THRESHOLD in mallopt's manual).
LARGEST_KEPT_BLOCK = 31 * 2**20


@cache
def private_cpu(threads: int, name: str = "") -> Any:
    """A CPU with exactly this many threads. Each name has its own.

    JAX's own has a thread for each core, fixed when it starts. That changes sums, and slows a small
    program by half. A separate one leaves the rest of the user's program as it was.
    """
    np.empty(LARGEST_KEPT_BLOCK, np.uint8)
    before = os.environ.get(THREADS_VARIABLE)
    os.environ[THREADS_VARIABLE] = str(threads)
    try:
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return client.devices()[0]
    finally:
        del os.environ[THREADS_VARIABLE]
        if before is not None:
            os.environ[THREADS_VARIABLE] = before
