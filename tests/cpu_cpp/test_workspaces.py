"""A matrix is refused only if the workspace that LAPACK needs is past its 32-bit counts."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import linalg
from tests.support import TESTS_PATH, run_python


def test_a_long_matrix_lacks_only_memory():
    """Under a cap, which is met after the check of the workspace."""
    script = """
        from tests.support import cap_memory
        ol.linalg.svd(ol.ones([2, 2]))
        x = ol.empty([2_000_000, 600])
        cap_memory(2**30)
        try:
            ol.linalg.svd(x, full_matrices=False)
        except Exception as error:
            print(type(error).__name__)
    """
    assert run_python(script, PYTHONPATH=TESTS_PATH) == "MemoryError"


@pytest.mark.parametrize(("function", "side"), [(linalg.svd, 23_200), (linalg.eigh, 32_800)])
def test_a_workspace_that_is_too_large_is_refused(function, side):
    with pytest.raises(ValueError, match="too large for LAPACK's 32-bit"):
        function(ol.empty([side, side]))


def test_a_workspace_whose_best_size_overflows():
    x = ol.zeros([1, 70_000_000])
    x[0, 0], x[0, -1] = 2, 3
    q, r = linalg.qr(x)
    assert (q @ r[:, [0, 1, -1]]).tolist() == [[2, 0, 3]]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(40, 40), (66, 40), (74, 40), (80, 40), (30, 400), (150, 140)])
def test_each_of_lapacks_paths_has_enough(shape, dtype):
    random = np.random.default_rng(0)
    x = ol.to_tensor(random.normal(size=shape), dtype)
    if x.dtype.kind == "complex":
        x = x + 1j * x[::-1]
    count = min(shape)
    for is_full in (False, True):
        u, s, vh = linalg.svd(x, full_matrices=is_full)
        q, r = linalg.qr(x, mode="complete" if is_full else "reduced")
        for product in ((u[:, :count] * s) @ vh[:count], q @ r):
            np.testing.assert_allclose(product.numpy(), x.numpy(), atol=1e-4)
    np.testing.assert_allclose(linalg.svdvals(x).numpy(), s.numpy(), atol=1e-4)
