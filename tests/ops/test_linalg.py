"""oarlock.linalg against worked examples and NumPy, in both modes, and on bad input."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import linalg, static
from tests.support import run_python

pytestmark = pytest.mark.usefixtures("backend")

A = [[4.0, 2], [2, 10]]
TURN = [[0.0, -2], [2, 0]]
WIDE = [[3.0, 0, 0], [0, 0, -4]]
ROOT_13 = math.sqrt(13)


@pytest.mark.parametrize(
    ("call", "x", "expected"),
    [
        (linalg.cholesky, A, [[2, 0], [1, 3]]),
        (lambda x: linalg.cholesky(x, upper=True), A, [[2, 1], [0, 3]]),
        (linalg.det, [[0.0, 2], [3, 1]], -6),
        (linalg.det, np.diag([1e200, 1e200, 1e-200, 1e-200]), 1),
        (lambda x: ol.stack(linalg.slogdet(x)), [[0.0, 2], [3, 1]], [-1, math.log(6)]),
        (lambda x: ol.stack(linalg.slogdet(x)), [[1.0, 2], [2, 4]], [0, -math.inf]),
        (linalg.inv, TURN, [[0, 0.5], [-0.5, 0]]),
        (lambda x: linalg.solve(x, x[0] * 3), A, [3, 0]),
        (linalg.eigvalsh, A, [7 - ROOT_13, 7 + ROOT_13]),
        (lambda x: linalg.eigh(x).eigenvectors.abs(), [[5.0, 0], [0, 1]], [[0, 1], [1, 0]]),
        (lambda x: ol.imag(linalg.eigvals(x)).sort(), TURN, [-2, 2]),
        (lambda x: linalg.eig(x).eigenvectors.abs() ** 2, TURN, [[0.5, 0.5]] * 2),
        (lambda x: linalg.qr(x).R.abs(), [[3.0, 0], [4, 5]], [[5, 4], [0, 3]]),
        (linalg.svdvals, WIDE, [4, 3]),
        (lambda x: linalg.svd(x).Vh.abs(), WIDE, [[0, 0, 1], [1, 0, 0], [0, 1, 0]]),
        (linalg.pinv, [[1.0, 1], [1, 1]], [[0.25, 0.25]] * 2),
        (lambda x: linalg.pinv(x, rcond=0.8), WIDE, [[0, 0], [0, 0], [0, -0.25]]),
        (lambda x: linalg.matrix_rank(x, rtol=ol.to_tensor([0.5, 0.8, 1])), WIDE, [2, 1, 0]),
        (lambda x: linalg.vector_norm(x, p=1, axis=1, keepdim=True), WIDE, [[3], [4]]),
    ],
)
def test_worked_examples(call, x, expected):
    np.testing.assert_allclose(call(ol.asarray(x, "float64")).numpy(), expected, 1e-13, 1e-14)


CALLS = [
    *(f"{name}(s)" for name in "det inv slogdet matrix_transpose".split()),
    *(f"{name}(x)" for name in "svdvals pinv matrix_rank matrix_norm vector_norm".split()),
    *(f"{name}(x, offset={k})" for name in ("diagonal", "trace") for k in (0, 2, -1, 9, -9)),
    *(f"matrix_power(s, {n})" for n in (0, 1, 2, 5, -3)),
    *(f"matrix_norm(x, ord={p}, keepdims=True)" for p in "'nuc' 1 -1 2 -2 inf -inf".split()),
    *(f"vector_norm(x, ord={p}, axis=(0, 2))" for p in "0 1 2 3.5 0.5 -1 inf -inf".split()),
    "cholesky(h)", "cholesky(h, upper=True)", "eigvalsh(h)", "diagonal(x.mT)",
    "solve(s, x)", "solve(s, x[0, :, 0])", "solve(s[:, None], x)", "solve(s[0], x)",
    "outer(x[0, 0], s[0, 0])", "cross(s, s[0, 0])", "cross(x, x[::-1], axis=-2)",
    "vecdot(x, x[0])", "tensordot(s, x, axes=([0, 1], [0, 1]))", "matmul(s, x)",
]  # fmt: skip


def evaluate(call, module, operands):
    result = eval(call, {name: getattr(module, name) for name in linalg.__all__}, operands)
    return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("call", CALLS)
def test_against_numpy_with_lengths_known_and_unknown(call, dtype):
    parts = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
    x = (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)
    feed = {"x": x, "s": x[..., :3] + 3 * np.eye(3, dtype=dtype), "h": x @ x.conj().mT}
    call = call.replace("inf", "1e999")
    expected = evaluate(call, np.linalg, feed)
    eager = evaluate(call, linalg, {name: ol.asarray(value) for name, value in feed.items()})
    with static.program_guard(program := static.Program()):
        fetches = evaluate(call, linalg, {key: static.data(key, [-1] * 3, dtype) for key in feed})
    tolerance = 100 * np.finfo(dtype).eps
    for results in (
        [item.numpy() for item in eager],
        static.Executor().run(program, feed, fetches),
    ):
        for value, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(value, wanted, tolerance, tolerance, strict=True)


def test_empty_matrices():
    none, flat = ol.zeros([2, 0, 0]), ol.zeros([0, 2])
    assert linalg.det(none).tolist() == [1, 1]
    assert [item.tolist() for item in linalg.slogdet(none)] == [[1, 1], [0, 0]]
    assert linalg.svd(flat).Vh.tolist() == [[1, 0], [0, 1]]
    assert linalg.qr(flat.T, "complete").Q.tolist() == [[1, 0], [0, 1]]
    assert linalg.pinv(flat).shape == (2, 0) and linalg.matrix_rank(flat).item() == 0
    assert linalg.matrix_norm(flat, ord=2).item() == 0


def test_integers_become_float32():
    x = ol.to_tensor([[2, 0], [0, 1]])
    for function in (linalg.det, linalg.pinv, linalg.vector_norm, linalg.matrix_norm):
        assert function(x).dtype is ol.float32
    assert linalg.eigvals(x).dtype is ol.complex64 and linalg.matrix_power(x, 3).dtype is ol.int64


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize(
    "name", "cholesky det eig eigh eigvals eigvalsh inv pinv qr slogdet svd svdvals".split()
)
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others(name, bad):
    x = ol.to_tensor([A, A])
    x[1, 1, 0] = bad
    call = f"{name}(x)"
    for result, clean in zip(*(evaluate(call, linalg, {"x": y}) for y in (x, x[0])), strict=True):
        assert result[0].tolist() == clean.tolist()
        assert result[1].isnan().any() and (result[1].isnan() | (result[1] == 0)).all()


def test_only_one_triangle_is_read():
    x = ol.to_tensor([[4, math.nan], [2, 10]])
    assert (
        linalg.cholesky(x).tolist()
        == linalg.cholesky(x.T, upper=True).T.tolist()
        == [[2, 0], [1, 3]]
    )
    assert linalg.eigvalsh(x).tolist() == linalg.eigvalsh(ol.to_tensor(A)).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("inv(s)", np.linalg.LinAlgError, "inv: the matrix is singular"),
        ("solve(s, s)", np.linalg.LinAlgError, "solve: the matrix is singular"),
        ("cholesky(-s)", np.linalg.LinAlgError, "cholesky: the matrix is not positive definite"),
        ("det(x)", ValueError, r"det: x must hold square matrices, got shape \(2, 3\)"),
        ("svd(x[0])", ValueError, "svd: x must have at least two axes"),
        ("solve(s, x[0])", ValueError, "solve: y must be a vector or matrices with as many rows"),
        ("solve(s.tile([2, 1, 1]), s.tile([3, 1, 1]))", ValueError, "solve: shapes must broadcast"),
        ("qr(x, mode='r')", ValueError, "qr: mode must be 'reduced' or 'complete'"),
        ("matrix_norm(x, ord=3)", ValueError, "matrix_norm: ord must be one of"),
        ("matrix_power(x, 2)", ValueError, "matrix_power: x must hold square"),
        ("cross(s, s)", ValueError, "cross: axis -1 must have length 3"),
        ("outer(x, x)", ValueError, "outer: x and y must be vectors"),
        ("pinv(x, rtol=1j)", TypeError, "pinv: rtol must be real"),
        ("inv(s.astype('float16'))", TypeError, "inv: x must be of single or double precision"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        evaluate(call, linalg, {"s": ol.ones([2, 2]), "x": ol.ones([2, 3])})


def test_lapack_loads_on_first_use_and_starts_no_threads():
    code = """
        import os, sys
        def state():
            loaded = "oarlock_cpu/openblas" in open("/proc/self/maps").read()
            return loaded, len(os.listdir("/proc/self/task")), os.sched_getaffinity(0)
        x = ol.eye(16) * 2  # Small matrices need no LAPACK.
        before = state()
        print(ol.linalg.det(x).item(), before[0], state() == (True, *before[1:]))
        print("numpy" in sys.modules, ol.linalg.LinAlgError.__module__)
    """
    assert run_python(code).split() == ["65536.0", "False", "True", "False", "numpy.linalg"]


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("name", ["cholesky", "det", "eig", "eigh", "inv"])
def test_what_is_no_square_matrix_raises_as_in_numpy(name, shape):
    with pytest.raises(np.linalg.LinAlgError, match=f"{name}: x must"):
        getattr(ol.linalg, name)(ol.ones(shape))
