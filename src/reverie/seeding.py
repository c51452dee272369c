"""Random streams derived from seed, purpose and counter, so that no stream disturbs another."""

import zlib

import numpy as np
from jaxtyping import UInt32


def key_for(seed: int, purpose: str, *counters: int) -> UInt32[np.ndarray, "2"]:
    """A raw JAX key, made on the host so that it costs no compilation or dispatch."""
    return _sequence(seed, purpose, counters).generate_state(2)


def generator_for(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, counters))


def integer_for(seed: int, purpose: str, *counters: int) -> int:
    """A seed for an environment. It has 31 bits, as some simulators take a signed integer."""
    return int(key_for(seed, purpose, *counters)[0] >> 1)


def _sequence(seed: int, purpose: str, counters: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))
