"""Mixed precision: products in float16 or bfloat16, and sums and weights in float32."""

from oarlock.amp._casting import auto_cast, decorate
from oarlock.amp._scaler import GradScaler

__all__ = ["GradScaler", "auto_cast", "decorate"]
