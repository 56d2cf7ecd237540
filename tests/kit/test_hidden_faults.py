"""Faults that show only after a write, on many axes, at a large size, or among threads."""

import itertools
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import oarlock as ol
from oarlock import plugin
from oarlock._declare.catalog import DEVICE_DECOMPOSITIONS
from oarlock._kit import plan, scale
from oarlock.testing import Case, check_backend
from oarlock_vault.kernels import add_kernels
from oarlock_vault.memory import elements
from tests.support import build_library, new_backend


def failure(op, dtype, kernel, strided=False, **options):
    """Return the kit's one failure, which must reproduce."""
    backend = new_backend()
    backend.kernel(op, dtypes=dtype, strided=strided)(np.errstate(all="ignore")(kernel))
    (found,) = check_backend(backend.name, ops=op, jobs=0, **options).failures
    assert found.fault == "wrong", found
    with pytest.raises(AssertionError):
        found.case.check()
    return found


def product(x, y):
    return (x.astype(np.float64) @ y).astype(x.dtype)


@pytest.mark.parametrize(
    ("key_of", "quick"),
    [
        (lambda y: (), True),
        (lambda y: y.ravel()[:8].tobytes() + y.ravel()[-8:].tobytes(), True),
        (lambda y: () if y.size > 10_000 else y.tobytes(), False),
    ],
    ids=["by_address", "by_a_few_elements", "only_if_large"],
)
def test_a_cache_that_misses_a_write(key_of, quick, monkeypatch):
    cache = {}
    monkeypatch.setattr(plan, "_LARGE_SETTINGS", [])  # They only take time.
    monkeypatch.setattr(plan, "_HUGE", (3, 3))

    def matmul(x, y):  # It holds the operand, so that no other gets its address.
        key = y.ctypes.data, y.shape, y.strides, key_of(y)
        return product(x, cache.setdefault(key, (y, y.copy()))[1] if y.size < 2**20 else y)

    found = failure("matmul", "float32", matmul, quick=quick)
    assert "after a write to tensor operand 1" in found.message


def test_a_kept_form_that_depends_on_another_operand():
    def linear(x, weight, bias):
        def both():
            return weight.copy(), 0 if bias is None else bias.copy()

        weight, bias = plugin.kept(weight, "both", both) or both()
        return product(x, weight) + bias

    found = failure("linear", "float32", linear, quick=True)
    assert found.case.aspect == "planned" and "tensor operand 2" in found.message


def unmerged(x):
    """Return how many axes a loop over it needs, in whatever order it takes them."""
    axes = sorted((abs(stride), n) for stride, n in zip(x.strides, x.shape, strict=True) if n > 1)
    return len(axes) - sum(a * n == b for (a, n), (b, _) in itertools.pairwise(axes))


@pytest.mark.parametrize(("most", "quick"), [(3, True), (4, True), (8, False)])
def test_a_loop_with_room_for_few_axes(most, quick):
    def negative(x):
        return -(x if unmerged(x) <= most else x[::-1])

    assert len(failure("negative", "float32", negative, True, quick=quick).case.shape) > most


def test_a_loop_with_room_for_few_axes_that_broadcast():
    def add(x, y):
        return x + (y if np.count_nonzero(np.diff(np.equal(x.strides, 0))) < 3 else -y)

    assert "int32[2, 1, 2, 1, 3]" in failure("add", "int32", add, True, quick=True).message


def test_a_kernel_that_cannot_write_over_its_last_operand():
    backend = new_backend()

    @backend.kernel("where", dtypes="int32", in_place=True)
    def where(condition, x, y, *, out):
        out[...] = x
        np.copyto(out, y, where=~condition)

    (found,) = check_backend(backend.name, quick=True, jobs=0).failures
    assert "with tensor operand 2 as the output" in found.message


def test_a_reduction_over_alternate_axes():
    def maximum(x, *, axis, keepdims):
        runs = 1 + np.count_nonzero(np.diff(np.isin(range(x.ndim), axis)))
        return (x.max if runs < 4 else x.min)(axis, keepdims=keepdims)

    assert "axis=(0, 2, 4)" in failure("max", "int32", maximum, quick=True).message


@pytest.mark.parametrize(
    ("dtype", "most"), [("float32", 4_000_000), ("float32", 65535 * 256), ("int64", 2**22)]
)
def test_a_grid_that_stops(dtype, most):
    def negative(x, *, out):
        np.negative(x.reshape(-1)[:most], out=out.reshape(-1)[:most])

    assert failure("negative", dtype, negative).case.aspect.startswith("repeated")


def test_a_grid_that_stops_at_a_number_of_rows():
    def argmax(x, *, axis, keepdims):
        result = np.array(x.argmax(axis, keepdims=keepdims))
        result.reshape(-1)[2**22 :] = 0
        return result

    assert failure("argmax", "int32", argmax).case.aspect.startswith("repeated")


def test_a_reduction_that_stops():
    def minimum(x, *, axis, keepdims):
        return (x[: 2**24] if x.ndim == 1 else x).min(axis, keepdims=keepdims)

    assert failure("min", "int32", minimum).case.aspect == "last"


def test_a_grid_that_stops_in_an_op_with_no_operand():
    def ones(*, shape, dtype, out):
        out.reshape(-1)[: 2**24] = 1

    assert failure("ones", "int32", ones).case.shape[0] > 2**24


def test_an_offset_that_wraps_is_found_on_request():
    def negative(x):
        offsets = np.arange(len(x)) * x.strides[0] if x.ndim else 0
        return -(x if np.all(offsets == np.int32(offsets)) else as_strided(x, strides=(0, 1)))

    found = failure("negative", "int8", negative, True, quick=True, large=True)
    assert found.case.aspect == "far"
    assert check_backend(found.case.backend, quick=True, jobs=0).status == "passed"


def test_a_count_that_wraps_is_found_on_request():
    def negative(x, *, out):
        count = x.size % 2**31
        np.negative(x.reshape(-1)[:count], out=out.reshape(-1)[:count])

    assert failure("negative", "int8", negative, quick=True, large=True).case.aspect == "large"


def test_a_large_case_that_does_not_fit_is_reported_as_skipped(monkeypatch):
    monkeypatch.setattr(scale.os, "sysconf", lambda name: 4096)
    report = check_backend("cpu_cpp", ops="abs", dtypes="int8", quick=True, large=True, jobs=0)
    assert report.status == "passed" and "1 skipped for want of memory" in repr(report)


@pytest.mark.parametrize(("op", "axis"), [("fused_attention", -2), ("fused_grouped_attention", -3)])
def test_the_scores_of_repeated_attention_fit_in_memory(op, axis):
    for trial in Case("cpu_cpp", op, "float32", (scale.PERIOD, 3))._trials():
        query, key = trial.sample.args[:2]
        if scale.PERIOD in query.shape:
            keys = key.shape[-2 if trial.sample.kwargs.get("heads_first") else axis]
            assert scale.MANY // query.shape[-1] * keys < 2**26


def test_a_race_in_index_add(tmp_path, threads):
    threads(4)
    backend, source = new_backend(), Path(__file__).with_name("racing.c")
    backend.load_library(build_library(source, tmp_path / "libracing.so", f"-I{ol.get_include()}"))
    (found,) = check_backend(backend.name, jobs=0).failures
    assert (found.fault, found.case.aspect) == ("wrong", "race")


def test_scratch_memory_that_threads_share():
    scratch = {}

    def negative(x):
        scratch["x"] = x
        time.sleep(0.002 * (x.size > 10_000))
        return -scratch["x"]

    assert "beside another thread's" in failure("negative", "int32", negative).message


def packs(x, *, out):
    if out.size > 1 and min(out.strides) < 0:  # It stays within the memory that it was given.
        out = out.flip(tuple(axis for axis, step in enumerate(out.strides) if step < 0))
    target = elements(out)
    as_strided(target, [out.size], [target.itemsize])[...] = elements(x).ravel()


def fills_the_gaps(x, *, out):
    target = elements(out)
    if out.ndim == 2 and out.strides[0] > out.shape[1] * out.strides[1] > 0:
        as_strided(target, (len(out) - 1, out.shape[1] + 1))[...] = 0
    target[...] = elements(x)


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize("clone", [packs, fills_the_gaps])
def test_a_clone_that_ignores_its_outputs_strides_takes_the_blame(new_device, clone, quick):
    backend = new_device()
    add_kernels(backend, skipped=["clone"])
    backend.kernel("clone", dtypes=["bool", "int64", "float32"], strided=True)(clone)
    ops, dtype = ["clone", "add"], "float32" if quick else "int64"
    report = check_backend(backend.name, ops=ops, dtypes=dtype, quick=quick, jobs=0)
    assert [(item.op, item.case.aspect) for item in report.failures] == [("clone", "write")]
    assert report.counts["passed"] == 1


def test_a_decomposition_that_a_device_relies_on_is_checked(vault, monkeypatch):
    def checked():
        ops = ["abs", "add", "atan", "gelu"]
        return check_backend("vault", ops=ops, dtypes="float32", quick=True, jobs=0)

    assert [(x.op, x.status) for x in checked().decompositions] == [
        ("abs", "passed"),
        ("gelu", "passed"),
    ]
    wrong = DEVICE_DECOMPOSITIONS["abs"]._replace(decomposition=lambda x: (x < 0).where(-x, x))
    monkeypatch.setitem(DEVICE_DECOMPOSITIONS, "abs", wrong)
    ol._native.invalidate_routes()
    report = checked()
    assert report.status == "failed" and "abs in float32, as its decomposition" in repr(report)
    with pytest.raises(AssertionError, match=r"not 0\.0"):
        report.failures[0].case.check()
    monkeypatch.undo()
    ol._native.invalidate_routes()


def test_a_decomposition_with_a_missing_part_is_not_counted(new_device):
    backend = new_device()
    add_kernels(backend, skipped=["exp"])
    report = check_backend(backend.name, ops="softmax", quick=True, jobs=0)
    assert (report.status, report.decompositions) == ("unchecked", ())
    with pytest.raises(ValueError, match="no kernel that takes"):
        Case(backend.name, "softmax", "float32", (3,), decomposed=True).check()
