"""Random numbers as pure functions of a key and a counter, so that there is no state to save."""

import hashlib
import math

import numpy as np

from mpidyn.numerics.elementary import log
from mpidyn.numerics.intrinsics import evaluate_polynomial
from mpidyn.numerics.jit import jit_inline

_SINE_SERIES = tuple((-1) ** i / math.factorial(2 * i + 1) for i in range(7))  # to 1e-9 within ±π/2


def derive_key(seed: int, *labels: int | str) -> int:
    """Return the key of one random stream, such as (seed, "stars", chain, step)."""
    name = "/".join(map(str, (seed, *labels)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def create_generator(seed: int, *labels: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_key(seed, *labels))


@jit_inline
def _generate_bits(key: int, counter: int) -> np.uint64:
    """Return output `counter` of SplitMix64 (Steele, Lea & Flood 2014) seeded with `key`."""
    z = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_inline
def draw_uniform(key: int, counter: int) -> float:
    """Uniform on the open interval (0, 1)."""
    return (float(np.int64(_generate_bits(key, counter) >> np.uint64(12))) + 0.5) * 2.0**-52


@jit_inline
def draw_normal(key: int, counter: int) -> float:
    """Standard normal, by the Box-Muller transform with 40 bits of radius and 24 of angle."""
    bits = _generate_bits(key, counter)
    radial = (float(np.int64(bits >> np.uint64(24))) + 0.5) * 2.0**-40
    angle = math.pi * ((float(np.int64(bits & np.uint64(0xFFFFFF))) + 0.5) * 2.0**-24 - 0.5)
    return math.sqrt(-2.0 * log(radial)) * angle * evaluate_polynomial(angle * angle, _SINE_SERIES)
