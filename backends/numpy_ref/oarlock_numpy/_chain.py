from oarlock_numpy import _elementwise, _nn
from oarlock_numpy._support import Array, Kernels, np

_STAGES = """
    add subtract multiply divide maximum minimum negative abs square cube reciprocal sqrt rsqrt
    exp expm1 log log1p sin cos tanh sigmoid erf relu gelu gelu_tanh
""".split()


def _stage(name: str, x: Array, y: Array) -> Array:
    if name.startswith("gelu"):
        return _nn.KERNELS["gelu"](x, approximate=name == "gelu_tanh")
    if name == "cube":
        return _elementwise.KERNELS["pow"](x, np.full_like(x, 3))
    is_binary = _STAGES.index(name) <= _STAGES.index("minimum")
    return _elementwise.KERNELS[name](*((x, y) if is_binary else (x,)))


def _chain(
    operands: list[Array],
    *,
    stages: tuple[int, ...],
    first: tuple[int, ...],
    second: tuple[int, ...],
) -> Array:
    values = list(np.broadcast_arrays(*operands))
    for stage, x, y in zip(stages, first, second, strict=True):
        values.append(np.asarray(_stage(_STAGES[stage], values[x], values[y])))
    return values[-1]


KERNELS: Kernels = {"fused_elementwise": _chain}
