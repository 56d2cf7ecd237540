"""Linear algebra. NumPy computes it in double precision, and a non-finite matrix gives NaN."""

from collections.abc import Callable
from typing import Any

from oarlock_numpy._support import Array, Kernels, np

# Maps NumPy's error messages to those of the other backends.
_FAILURES = {
    "Singular matrix": "the matrix is singular",
    "Matrix is not positive definite": "the matrix is not positive definite",
}


def _run(name: str, x: Array, *arguments: Any, own_axes: int | None = None, **keywords: Any) -> Any:
    """Call `np.linalg`, which may hang on a non-finite matrix and so gets the identity for one.

    `own_axes` is how many of the result's axes belong to one matrix, if batch axes broadcast.
    """
    is_finite = np.isfinite(x).all(axis=(-2, -1))
    safe = np.where(is_finite[..., None, None], x, np.eye(*x.shape[-2:], dtype=x.dtype))
    try:
        returned = getattr(np.linalg, name)(safe, *arguments, **keywords)
    except np.linalg.LinAlgError as error:
        problem = _FAILURES.get(str(error), "the iteration did not converge")
        raise np.linalg.LinAlgError(f"{name}: {problem}") from None

    def masked(result: Array) -> Array:
        if name in ("eig", "eigvals"):  # NumPy returns real results where it can.
            result = result.astype(np.result_type(x, np.complex64))
        count = np.ndim(result) - is_finite.ndim if own_axes is None else own_axes
        nan = complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan
        return np.where(is_finite[(..., *[None] * count)], result, nan)

    return tuple(map(masked, returned)) if isinstance(returned, tuple) else masked(returned)


def _plain(name: str) -> Callable[..., Any]:
    return lambda x, **attributes: _run(name, x, **attributes)


def _cholesky(x: Array, *, upper: bool) -> Array:
    triangle = np.triu if upper else np.tril
    return triangle(_run("cholesky", triangle(x), upper=upper))


def _qr(x: Array, *, complete: bool) -> tuple[Array, Array]:
    q, r = _run("qr", x, "complete" if complete else "reduced")
    return q, np.triu(r)


def _pinv(x: Array, rtol: Array) -> Array:
    return _run("pinv", x, rtol.real, own_axes=2)


KERNELS: Kernels = {
    **{name: _plain(name) for name in "det eig eigvals inv slogdet svd svdvals".split()},
    "cholesky": _cholesky,
    "eigh": lambda x: _run("eigh", np.tril(x)),
    "eigvalsh": lambda x: _run("eigvalsh", np.tril(x)),
    "pinv": _pinv,
    "qr": _qr,
    "solve": lambda x, y: _run("solve", x, y, own_axes=min(y.ndim, 2)),
}
