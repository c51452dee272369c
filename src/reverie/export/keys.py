"""`seeding.key_for` with the counter as an array, so that an exported planner draws what Reverie's own does.

NumPy's SeedSequence stirs one word at a time into a pool of four, and the counter is the last word. So the pool before
it is a constant, and only the last stirring and the drawing are written out here.
"""

import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

_POOL = 4
# SeedSequence's constants. Each hash has a first factor, and a multiplier that gives the next.
_STIRRING, _DRAWING = (0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED)
_POOL_WEIGHT, _WORD_WEIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


def traced_key(seed: int, purpose: str, counter: UInt32[Array, ""]) -> PRNGKeyArray:
    pool = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()),)).pool
    words_so_far = max(_POOL, -(-seed.bit_length() // 32)) + 1
    stirred = _fold(_POOL_WEIGHT * pool[:2] - _WORD_WEIGHT * _hash(counter, *_STIRRING, _POOL * words_so_far))
    return jax.random.wrap_key_data(_hash(stirred, *_DRAWING, 0), impl="threefry2x32")


def _hash(words: UInt32[Array, "..."], first: int, multiplier: int, uses: int) -> UInt32[Array, "2"]:
    """The hash's next two results, after it has been used this often."""
    factors = jnp.array([first * multiplier ** (uses + ahead) % 2**32 for ahead in range(3)], jnp.uint32)
    return _fold((words ^ factors[:2]) * factors[1:])


def _fold(words: UInt32[Array, "2"]) -> UInt32[Array, "2"]:
    return words ^ (words >> 16)
