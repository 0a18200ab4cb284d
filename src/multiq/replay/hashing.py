"""Many random words from one pair, for draws that are too many to pass in from the host."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32


def spun(pair: UInt32[Array, "2"], purpose: int, first: int, count: int) -> UInt32[Array, "words"]:
    """Words `first` to `first + count` of the stream that the pair and the purpose name."""
    numbers = jnp.arange(count, dtype=jnp.uint32) + np.uint32(first % 2**32)
    return mixed(mixed(numbers ^ pair[0]) + mixed(pair[1] ^ mixed(jnp.uint32(purpose))))


def mixed(words: Any) -> Any:
    """MurmurHash3's last step, which flips half the bits for any one bit flipped."""
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)
