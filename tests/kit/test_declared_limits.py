"""The kit allows a backend the limits that it declares, and no more."""

import numpy as np
import pytest

from oarlock._ops.primitives import PRIMITIVES
from oarlock.plugin import Limits
from oarlock.testing import Case, check_backend
from oarlock_vault.kernels import add_kernels, launch
from tests.support import IS_FULL

TINY = np.finfo(np.float32).smallest_normal


def flushed(x):
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return x
    x = x.astype(np.float32)
    return np.where(np.abs(x) < TINY, np.copysign(np.float32(0), x), x)


def flushing(formula):
    return launch(lambda *operands, **rest: flushed(formula(*map(flushed, operands), **rest)))


def product_with(bits):
    def cut(x):
        kept = (x.view(np.uint32) >> 23 - bits << 23 - bits).view(np.float32)
        return kept.astype(np.float64)

    return lambda x, y: cut(x) @ cut(y)


@pytest.fixture
def chip(new_device):
    def make(limits, bits=23, launch=launch):
        backend = new_device()
        backend.limits = limits
        add_kernels(backend, launch, skipped=["matmul"])
        backend.kernel("matmul", dtypes="float32")(launch(product_with(bits)))
        return backend.name

    return make


def failed(name, *ops):
    report = check_backend(name, ops=ops, dtypes="float32", quick=True, jobs=0)
    assert report.status != "unchecked"
    return [item.op for item in report.failures]


def test_a_chip_with_every_limit_passes_and_the_report_says_so(chip):
    limits = Limits(flushes_subnormals=True, product_bits=7, index_bits=32)
    ops = None if IS_FULL else [*PRIMITIVES, "argmax", "conv2d", "floor", "fused_attention"]
    report = check_backend(chip(limits, 7, flushing), ops=ops, quick=not IS_FULL, jobs=0)
    report.assert_passed()
    assert report.limits == limits and report.counts["passed"] == 37
    assert {"conv2d", "fused_attention", "argmax"} <= {item.op for item in report.decompositions}
    assert not any(item.dtype == "int64" for item in report.kernels if item.status == "passed")
    assert repr(report).endswith(f"It was held to its declared limits: {limits}")


def test_a_view_that_is_flushed_as_it_is_read_has_not_been_modified(chip):
    name = chip(Limits(flushes_subnormals=True), launch=flushing)
    Case(name, "add", "float32", (3, 4), layout="transposed", extremes=True).check()


def test_flushing_must_be_declared(chip):
    name = chip(Limits(product_bits=10), launch=flushing)
    assert failed(name, "clone", "log", "equal") == ["clone", "log", "equal"]


def test_flushing_excuses_no_other_answer_for_a_subnormal(new_device):
    backend = new_device()
    backend.limits = Limits(flushes_subnormals=True)
    add_kernels(backend, skipped=["sqrt", "sin"])
    sqrt = launch(lambda x: np.where(flushed(x) == x, np.sqrt(x), np.nan))
    backend.kernel("sqrt", dtypes="float32")(sqrt)
    backend.kernel("sin", dtypes="float32")(launch(lambda x: np.sin(x * (np.abs(x) > 1e-5))))
    assert failed(backend.name, "sqrt", "sin") == ["sqrt", "sin"]


@pytest.mark.parametrize(
    ("declared", "bits", "passes"), [(None, 10, False), (10, 10, True), (10, 7, False)]
)
def test_products_are_held_to_the_declared_bits(chip, declared, bits, passes):
    assert (failed(chip(Limits(product_bits=declared), bits), "matmul") == []) == passes


def test_reduced_products_excuse_no_other_op(new_device):
    backend = new_device()
    backend.limits = Limits(product_bits=7)
    add_kernels(backend, skipped=["exp", "sum"])
    backend.kernel("exp", dtypes="float32")(launch(lambda x: np.exp(x) * 1.001))
    total = launch(lambda x, *, axis, dtype, keepdims: x.sum(axis, keepdims=keepdims) * 1.001)
    backend.kernel("sum", dtypes="float32")(total)
    assert failed(backend.name, "exp", "sum") == ["exp", "sum"]


def test_narrow_indices_must_still_be_checked(new_device):
    backend = new_device()
    backend.limits = Limits(index_bits=32)
    add_kernels(backend, skipped=["take"])
    take = launch(
        lambda x, indices, *, axis: np.take(
            x, indices % 2**16 if (indices == 2**16).any() else indices, axis
        )
    )
    backend.kernel("take", dtypes="float32")(take)
    (found,) = check_backend(backend.name, ops="take", quick=True, jobs=0).failures
    assert "must raise IndexError" in found.message
