"""Linear algebra on stacks of matrices: the Array API standard's extension."""

from typing import TYPE_CHECKING, Any

from oarlock._ops.linalg.eigenvalues import eig, eigh, eigvals, eigvalsh
from oarlock._ops.linalg.matmul import matmul
from oarlock._ops.linalg.matrix_functions import (
    cross,
    diagonal,
    matrix_norm,
    matrix_power,
    outer,
    trace,
)
from oarlock._ops.linalg.norms import norm
from oarlock._ops.linalg.products import tensordot, vecdot
from oarlock._ops.linalg.singular_values import matrix_rank, pinv, svd, svdvals
from oarlock._ops.linalg.solving import det, inv, slogdet, solve
from oarlock._ops.linalg.triangular import cholesky, qr
from oarlock._ops.linalg.vector_norms import vector_norm
from oarlock._ops.shape.views import matrix_transpose

if TYPE_CHECKING:
    from numpy.linalg import LinAlgError

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def __getattr__(name: str) -> Any:
    """LinAlgError is NumPy's, so it loads on first use."""
    if name != "LinAlgError":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from numpy.linalg import LinAlgError

    return LinAlgError
