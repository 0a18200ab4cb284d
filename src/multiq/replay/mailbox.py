"""A compiled function that is called through memory that NumPy shares with it.

Passing a small array to JAX and getting one back takes longer than drawing a batch does.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from multiq import cpu


def compiled(function: Callable[..., Any], place: Any = None, **jit_arguments: Any) -> Any:
    on_cpu = jax.sharding.make_single_device_sharding(place or cpu.private_cpu(1))
    return jax.jit(
        function, out_shardings=on_cpu, compiler_options=cpu.SMALL_PROGRAM, **jit_arguments
    )


@cache
def _zeros(size: int, place: Any) -> Any:
    # Made by a program, so that the memory is XLA's own and not an array's of NumPy.
    return compiled(lambda: jax.numpy.zeros(size, "int32"), place)


class Mailbox:
    """`call` runs `state, box = function(state, box, ...)`, which must use both up.

    The box is then rewritten where it lies, so `integers`, `floats` and `pairs`, which are views of
    it, serve from call to call. They are valid only while this object lives: copy what you keep.
    """

    def __init__(self, function: Any, state: PyTree, size: int, place: Any = None) -> None:
        self.function, self.state = function, state
        self._box = _zeros(size, place)()
        self._view()

    def call(self, *arguments: Any) -> None:
        self.state, self._box = self.function(self.state, self._box, *arguments)
        if self._box.block_until_ready().unsafe_buffer_pointer() != self._address:
            self._view()

    def lowered(self, *arguments: Any) -> Any:
        return self.function.lower(self.state, self._box, *arguments)

    def _view(self) -> None:
        # Not `np.asarray`, whose view would keep the box from being rewritten in place.
        self._address = self._box.block_until_ready().unsafe_buffer_pointer()
        memory = (ctypes.c_int32 * self._box.size).from_address(self._address)
        self.integers = np.frombuffer(memory, np.int32)
        self.floats, self.pairs = (
            np.frombuffer(memory, np.float32),
            np.frombuffer(memory, np.uint64, len(memory) // 2),
        )


class Parcel:
    """A `Mailbox` for an accelerator, which shares no memory: the box is sent there and back."""

    def __init__(self, function: Any, state: PyTree, size: int, place: Any = None) -> None:
        self.function, self.state, self.integers = function, state, np.zeros(size, np.int32)

    def call(self, *arguments: Any) -> None:
        self.state, self.integers[:] = self.function(self.state, self.integers, *arguments)

    def lowered(self, *arguments: Any) -> Any:
        return self.function.lower(self.state, self.integers, *arguments)
