"""Ops with several results: kernels in Python, devices, the graph of gradients, and the kit."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import linalg
from oarlock.testing import check_backend
from tests.support import ROOT, leaf, new_backend, run_python

A = [[4.0, 2], [2, 10]]


def test_results_are_named_and_separate():
    result = linalg.svd(ol.to_tensor(A))
    assert result._fields == ("U", "S", "Vh") and len({item.data_ptr() for item in result}) == 3
    assert pickle.loads(pickle.dumps(result)).S.tolist() == result.S.tolist()
    assert ol.Operator.Info("svd").outputs() == ["U", "S", "Vh"]


def test_a_kernel_may_fill_its_outputs():
    backend = new_backend()

    @backend.kernel("slogdet", dtypes="float32")
    def slogdet(x, *, out):
        out[0][...], out[1][...] = -1, x.sum()

    with ol.use_backend(backend.name):
        assert [item.item() for item in linalg.slogdet(ol.to_tensor(A))] == [-1, 18]


def test_one_array_returned_twice_gives_two_tensors():
    backend = new_backend()
    backend.kernel("slogdet")(lambda x: (np.ones(1, x.dtype),) * 2)
    with ol.use_backend(backend.name):
        sign, size = linalg.slogdet(ol.to_tensor([A]))
    assert sign.data_ptr() != size.data_ptr()


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda x: x, TypeError, "must return a tuple of 2 results"),
        (lambda x: (x[0], x, x), TypeError, "must return a tuple of 2 results"),
        (lambda x: (x[0], x[0]), ValueError, r"must return shape \(2, 2\)"),
        (lambda x: (x[0], x.astype(float)), TypeError, "must return dtype float32"),
    ],
)
def test_what_a_kernel_returns_is_checked(kernel, error, message):
    backend = new_backend()
    backend.kernel("eigh")(kernel)
    with ol.use_backend(backend.name), pytest.raises(error, match=message):
        linalg.eigh(ol.to_tensor(A))


@pytest.mark.parametrize(
    ("signs", "status"), [((-1, -1), "passed"), ((-1, 1), "failed"), ((2, 0.5), "failed")]
)
def test_the_kit_allows_other_signs_but_no_wrong_factors(signs, status):
    backend = new_backend()

    @backend.kernel("svd", dtypes="float32")
    def svd(x, *, full_matrices):
        with ol.use_backend("cpu_cpp"):
            u, s, vh = (item.numpy() for item in linalg.svd(ol.asarray(x), full_matrices))
        return u * signs[0], s, vh * signs[1]

    report = check_backend(backend.name, ops="svd", dtypes="float32", quick=True, jobs=0)
    assert report.counts[status] == 1


def test_a_device_goes_through_the_host():
    code = """
        import warnings
        import numpy as np
        from oarlock import linalg, plugin
        from oarlock_vault.kernels import launch
        from oarlock_vault.memory import Vault

        backend = plugin.registry.backend("bare", place="bare", role="default")
        backend.provide_place(Vault)
        backend.kernel("clone", strided=True)(launch(lambda x: x))
        found = []
        with warnings.catch_warnings(record=True) as caught:
            for place in ("bare", "cpu"):
                x = ol.to_tensor([[4.0, 2], [2, 10]], place=place, stop_gradient=False)
                results = [*linalg.svd(x.T), *linalg.qr(x), *linalg.eigh(x), linalg.cholesky(x)]
                results += [*linalg.eig(x), linalg.pinv(x), linalg.det(x), ol.fft.irfft(x)]
                sum((item**3).sum() for item in results).backward()
                assert {item.place.kind for item in (*results, x.grad)} == {place}
                found.append(x.grad.numpy())
        np.testing.assert_allclose(*found, rtol=1e-6)
        print(caught[0].message)
    """
    warning = run_python(code, PYTHONPATH=str(ROOT / "tests/vault_device"))
    assert warning.startswith("svd falls back to cpu_cpp, through the host")


def test_results_that_need_each_other_form_no_cycle():
    gc.disable()
    try:
        x = leaf(A)
        x.sum().backward()
        watched = weakref.ref(x.grad)  # The leaf's node holds it.
        results = linalg.svd(x)
        del x, results
        assert watched() is None
    finally:
        gc.enable()


def test_overwriting_one_result_stops_the_gradient_of_another():
    values, vectors = linalg.eigh(leaf(A))
    vectors.detach()[...] = 0
    with pytest.raises(RuntimeError, match="eigh needs eigenvectors, which was overwritten"):
        values.sum().backward()


def test_gradients_where_the_usual_formulas_divide_by_zero():
    for function, x, expected in [
        (linalg.det, [[1.0, 2], [3, 6]], [[6, -3], [-2, 1]]),
        (linalg.pinv, [[1.0, 0], [0, 1]], [[-1, -1], [-1, -1]]),
        (linalg.svdvals, [[1.0, 0], [0, 1]], [[1, 0], [0, 1]]),
        (linalg.eigvalsh, [[1.0, 0], [0, 1]], [[1, 0], [0, 1]]),
        (linalg.eigvals, [[1.0, 0], [0, 1]], [[1, 0], [0, 1]]),
        (linalg.vector_norm, [0.0, 0], [0, 0]),
    ]:
        x = leaf(x, "float64")
        np.testing.assert_allclose(ol.grad(function(x), x)[0].numpy(), expected, atol=1e-14)
