"""Products of matrices."""

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._registry import built_in


@built_in("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return ol.matmul(a, b)


@built_in("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, got shape {b.shape}")
    y = product = ol.matmul(a, b, bool(transA), bool(transB))
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return in_dtype(y, product.dtype)


@built_in("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return in_dtype(ol.einsum(equation.replace(" ", ""), *inputs), ol.result_type(*inputs))


@built_in("Det")
def det(x: Tensor) -> Tensor:
    return in_dtype(ol.linalg.det(at_least_float32(x)), x.dtype)
