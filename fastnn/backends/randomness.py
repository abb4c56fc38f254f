"""Shuffles and dropout masks as hashes of the seed and the step, bit for bit as in the kernels."""

import numpy as np

from fastnn.support.arrays import Array


def random_key(seed: int, step: int, stream: int) -> int:
    x = (seed + step * 0x9E3779B97F4A7C15 + stream * 0xD1B54A32D192ED03) % 2**64
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB % 2**64
    return x ^ (x >> 31)


def shuffled_rows(n_rows: int, seed: int, step: int) -> Array:
    n_bits = max((n_rows - 1).bit_length(), 8)
    x: Array = np.arange(1 << n_bits, dtype=np.uint64)
    for turn in range(4):
        key = random_key(seed, step, -1 - turn)
        x = (x * (key >> 32 | 1) + key) & (1 << n_bits) - 1
        x ^= x >> (n_bits // 2)
    return np.asarray(x[x < n_rows], np.intp)


def kept_units(shape: tuple[int, ...], rate: float, key: int, first_row: int) -> Array:
    """Which units survive dropout, in a run of a batch's rows."""
    x = np.arange(shape[0] * shape[1], dtype=np.uint32) + (key + first_row * shape[1]) % 2**32
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    kept: Array = x >> 8 >= int(rate * 2**24)
    return kept.reshape(shape)
