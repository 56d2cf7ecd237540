"""What a backend may declare that its hardware cannot do."""

from dataclasses import dataclass

_FLOAT32_BITS = 23


@dataclass(frozen=True)
class Limits:
    """A backend's declared limits. The conformance kit allows it these, and nothing else.

    flushes_subnormals: whether a kernel may read or write a subnormal number as zero.
    product_bits: how many bits after the point its matrix products and convolutions keep of each
        operand, such as 10 for TF32 and 7 for bfloat16. None if they keep all.
    index_bits: 32 for a device with no int64. Its tensors hold int32 where others' hold int64.
    fast_math: whether zeros may have either sign, and an elementwise function such as `sigmoid` may
        err relative to 1 and give NaN for an infinity.
    """

    flushes_subnormals: bool = False
    product_bits: int | None = None
    index_bits: int = 64
    fast_math: bool = False

    def __post_init__(self) -> None:
        for name in ("flushes_subnormals", "fast_math"):
            if not isinstance(flag := getattr(self, name), bool):
                raise TypeError(f"{name} must be a bool, got {flag!r}")
        bits = self.product_bits
        if bits is not None and (type(bits) is not int or not 0 < bits < _FLOAT32_BITS):
            raise ValueError(
                f"product_bits must be None or an int from 1 to {_FLOAT32_BITS - 1}, got {bits!r}"
            )
        if self.index_bits not in (32, 64):
            raise ValueError(f"index_bits must be 32 or 64, got {self.index_bits!r}")

    def __str__(self) -> str:
        """Return them in words, which is nothing if there are none."""
        words = {
            "flushes subnormals": self.flushes_subnormals,
            f"multiplies matrices with {self.product_bits} bits": self.product_bits,
            "has 32-bit indices": self.index_bits == 32,
            "uses fast math": self.fast_math,
        }
        return ", ".join(text for text, applies in words.items() if applies)
