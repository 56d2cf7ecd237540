"""The initial values of parameters."""

from dataclasses import dataclass
from typing import Any

import oarlock as ol
from oarlock._base.arguments import require_choice
from oarlock._static import initializers
from oarlock._static.initializers import Initializer
from oarlock.paddle._arguments import export

__all__ = ["Constant", "Initializer", "KaimingNormal", "KaimingUniform", "TruncatedNormal"]


@dataclass(frozen=True)
class _WithMode(initializers._Kaiming):
    mode: str = "fan_in"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(type(self).__name__, "mode", self.mode, "fan_in", "fan_out")

    def _std(self, shape: tuple[int, ...]) -> Any:
        return super()._std((*shape[1::-1], *shape[2:]) if self.mode == "fan_out" else shape)


class KaimingNormal(_WithMode, initializers.KaimingNormal):
    pass


class KaimingUniform(_WithMode, initializers.KaimingUniform):
    pass


@dataclass(frozen=True)
class Constant(initializers.Constant):
    force_cpu: bool = False  # It says only where Paddle does the filling.


class TruncatedNormal(ol.nn.initializer.TruncatedNormal):
    """Its settings are checked when it is used, since published models make wrong ones to drop."""

    def __post_init__(self) -> None:
        pass

    def _values(self, shape: tuple[int, ...], dtype: ol.DType) -> ol.Tensor:
        super().__post_init__()
        return super()._values(shape, dtype)


export(globals(), ol.nn.initializer)
