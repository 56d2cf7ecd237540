"""Random numbers, from the Philox stream that the ops' declarations specify."""

import math
from typing import Any

from oarlock_numpy._support import Array, Kernels, convert, np

Shape = tuple[int, ...]

_WORD = 2**32
_SIGNIFICAND_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _words(seed: Array, draw: Array, count: int) -> Array:
    """Return the first `count` words of Philox4x32-10, each in a uint64."""
    key_high, key_low = divmod(int(seed) % _WORD**2, _WORD)
    block = np.arange(math.ceil(count / 4), dtype=np.uint64)
    b, a = divmod(block, _WORD)
    d, c = divmod(np.full_like(block, int(draw) % _WORD**2), _WORD)
    for _ in range(10):
        high_a, low_a = divmod(a * 0xD2511F53, _WORD)
        high_c, low_c = divmod(c * 0xCD9E8D57, _WORD)
        a, b, c, d = high_c ^ b ^ key_low, low_c, high_a ^ d ^ key_high, low_a
        key_low, key_high = (key_low + 0x9E3779B9) % _WORD, (key_high + 0xBB67AE85) % _WORD
    return np.stack([a, b, c, d], axis=1).ravel()[:count]


def _double_words(seed: Array, draw: Array, count: int) -> Array:
    words = _words(seed, draw, 2 * count)
    return words[0::2] + words[1::2] * _WORD


def _fractions(seed: Array, draw: Array, count: int, dtype_name: str) -> Array:
    bits = _SIGNIFICAND_BITS[dtype_name]
    source, width = (_double_words, 64) if dtype_name == "float64" else (_words, 32)
    return (source(seed, draw, count) >> (width - bits)) / 2.0**bits


def _rand(seed: Array, draw: Array, *, shape: Shape, dtype: Any) -> Array:
    return convert(_fractions(seed, draw, math.prod(shape), dtype.name), dtype).reshape(shape)


def _randn(seed: Array, draw: Array, *, shape: Shape, dtype: Any) -> Array:
    count = math.prod(shape)
    precision = "float64" if dtype.name == "float64" else "float32"
    u, v = _fractions(seed, draw, count + count % 2, precision).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(1 - u)), 2 * np.pi * v
    pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return convert(pairs.ravel()[:count], dtype).reshape(shape)


def _randint(seed: Array, draw: Array, *, low: int, span: int, shape: Shape, dtype: Any) -> Array:
    bits = _double_words(seed, draw, math.prod(shape))
    offsets = bits % (span % _WORD**2) if span else bits
    return (offsets + low % _WORD**2).astype(dtype).reshape(shape)


KERNELS: Kernels = {"rand": _rand, "randn": _randn, "randint": _randint}
