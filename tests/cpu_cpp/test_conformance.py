"""Every cpu_cpp kernel, and every decomposition, against numpy_ref on the declared samples."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._kit import plan
from oarlock._kit.arguments import holding, tensors_in
from oarlock.testing import check_backend, check_result
from tests.support import (
    IS_FULL,
    KERNEL_OPS,
    assert_close,
    assert_values,
    call_for_all,
    new_backend,
    run_process,
)

CPU = introspect.find_backend("cpu_cpp")
REFERENCE = introspect.find_backend("numpy_ref")
NATIVE_OPS = [info for info in KERNEL_OPS if info.name in CPU.kernels]
DECOMPOSABLE = [info for info in KERNEL_OPS if info.decomposition]
IS_BEST_ISA = CPU.details["isa"] == CPU.details["supported_isas"].split()[-1]
# CI gives other instruction sets the quick kit, but for one op of each loop that tiles by lanes.
BY_LANES = """add conv2d fused_conv_nhwc fused_grouped_attention integer_linear layer_norm max
quantized_linear rfft sort sum""".split()
HALVES = ol.float16, ol.bfloat16
# Half precision runs the float32 kernels. These ops take every path through the code that widens.
WIDENING_PATHS = {"add", "argmax", "clip", "layer_norm", "less", "pow", "sum"}
# In complex numbers these share their loop with `abs`, `exp` or `multiply`.
COMPLEX_FORMULAS = """
    acos acosh add asin asinh atan atanh conj cos cosh expm1 isfinite isinf isnan log log10 log1p
    log2 negative not_equal positive reciprocal round rsqrt sign sin sinh sqrt square subtract tan
    tanh
""".split()


def mark_lapack(info):
    return f"{info.name}-lapack" if info._is_costly else info.name


@pytest.mark.parametrize("info", NATIVE_OPS, ids=mark_lapack)
def test_kernels_match_the_reference(info, monkeypatch):
    if not IS_FULL and info.name not in WIDENING_PATHS:
        monkeypatch.setattr(plan, "_at_scale", lambda *_: ())
    dtypes = CPU.kernels[info.name]
    brief = [dtype for dtype in dtypes if dtype in HALVES and info.name not in WIDENING_PATHS]
    brief += [
        dtype for dtype in dtypes if dtype.kind == "complex" and info.name in COMPLEX_FORMULAS
    ]
    if not IS_FULL:
        thorough = (ol.float32, ol.int32) if IS_BEST_ISA or info.name in BY_LANES else ()
        brief = [dtype for dtype in dtypes if dtype not in thorough]
    for chosen, quick in [([item for item in dtypes if item not in brief], False), (brief, True)]:
        if chosen:
            report = check_backend("cpu_cpp", ops=info.name, dtypes=chosen, quick=quick, jobs=0)
            report.assert_passed()
            assert report.counts["passed"] == len(chosen)


@pytest.mark.parametrize(
    "info", [info for info in NATIVE_OPS if info.own_dtypes], ids=lambda info: info.name
)
def test_any_mix_of_dtypes_is_right_or_refused(info):
    """An operand that keeps its dtype must suit the one that the others are promoted to."""
    floats, accepted = (*HALVES, ol.float32, ol.float64), 0
    for sample in (item for dtype in info.dtypes for item in info.samples(dtype, (3, 4))):
        tensors = tensors_in(sample)
        for replaced, dtype in itertools.product(tensors, floats):
            mixed = holding(sample, [x.astype(dtype) if x is replaced else x for x in tensors])
            try:
                result = info.function(*mixed.args, **mixed.kwargs)
            except TypeError:
                continue
            check_result(info.name, mixed, result)
            accepted += 1
    assert accepted or not any(dtype in floats for dtype in info.dtypes)


def scale_of(info, sample, expected, terms_repeat):
    """Return the size, for each result, of what was summed: rounding errors are relative to it."""
    x = sample.args[0]
    if info.name == "prod":
        return math.sqrt(x.size + 1) * (1 + terms_repeat * np.nan_to_num(expected, posinf=0))
    if info.name in ("var", "std"):
        return max(1, x.min().item() / 4)  # Above 1 only where all the values are far from zero.
    if info.name not in ("sum", "mean", "matmul", "linear"):
        return 1
    squares = [item.astype("float64") ** 2 for item in sample.args]
    attributes = {name: value for name, value in sample.kwargs.items() if name != "dtype"}
    scale = 1 + np.sqrt(info.function(*squares, **attributes).numpy())
    if terms_repeat and info.name in ("matmul", "linear"):
        # Each of up to 384 additions in a row can lose half a unit: twelve times the tolerance.
        return scale * 12 * math.sqrt(x.shape[-1] + 1)
    return scale


@pytest.mark.parametrize(
    "name", "sum mean prod var std matmul linear softmax log_softmax layer_norm".split()
)
def test_long_sums_are_closer_than_the_kit_requires(name):
    """The kit allows for other orders of summing than cpu_cpp's short blocks."""
    info = introspect.find_op(name)
    shapes = [(33,), (9, 17), (70_001,), (131, 419), (2001, 3), (5, 70, 75)]
    layouts = ["contiguous", "transposed", "broadcast"]
    for dtype, shape, layout in itertools.product(["float32", "float64"], shapes, layouts):
        for sample in info.samples(dtype, shape, layout=layout):
            with ol.use_backend("cpu_cpp", fallback="error"):
                actual = info.function(*sample.args, **sample.kwargs)
            with ol.use_backend("numpy_ref"):
                expected = info.function(*sample.args, **sample.kwargs)
                scale = scale_of(info, sample, expected.numpy(), layout == "broadcast")
            if dtype == "float64":
                scale = scale * 2.8  # To 1e-14, since here the reference rounds as much.
            assert_close(actual, expected, scale, f"{dtype} {shape} {layout} {sample.kwargs}")


@pytest.mark.parametrize("info", KERNEL_OPS, ids=lambda info: info.name)
def test_dtype_coverage(info):
    """Only a decomposition excuses a backend from an op, and then from all of its dtypes."""
    excused = [None] if info.decomposition else []
    assert REFERENCE.kernels.get(info.name) in [list(info.dtypes), *excused]
    # Plans leave chains in half precision unfused, since each op's result must be rounded.
    wanted = [ol.float32, ol.float64] if info.name == "fused_elementwise" else list(info.dtypes)
    if info.name.endswith("_nhwc"):  # In other dtypes, plans keep the channels first.
        wanted = [ol.float32]
    if info.name in ("dequantize_groups", "quantized_linear"):  # In float64 they decompose.
        wanted.remove(ol.float64)
    assert CPU.kernels.get(info.name) in [wanted, *excused]


def delegate(info, backend):
    """Return a kernel that passes its call on to another backend."""

    def kernel(*operands, **attributes):
        with ol.use_backend(backend, fallback="error"):
            arguments = dict(zip(info.operands, operands, strict=True))
            result = info.function(**arguments, **attributes)
            return tuple(item.numpy() for item in result) if info.results else result.numpy()

    return kernel


# With no kernel in numpy_ref, the decomposition is itself the reference. Expected values judge it.
@pytest.mark.parametrize(
    "info",
    [info for info in DECOMPOSABLE if info.name in REFERENCE.kernels],
    ids=lambda info: info.name,
)
def test_decompositions_match_the_reference(info):
    lacking, decomposing = new_backend(), new_backend()
    for other in KERNEL_OPS:
        if other is not info:
            lacking.kernel(other.name)(delegate(other, "numpy_ref"))
    decomposing.kernel(info.name, strided=True)(delegate(info, lacking.name))
    check_backend(decomposing.name, quick=True, jobs=0).assert_passed()
    if IS_FULL:
        dtypes = [item for item in (ol.float32, ol.int64) if item in info.dtypes] or info.dtypes
        check_backend(decomposing.name, dtypes=dtypes, jobs=0).assert_passed()


@pytest.mark.parametrize(
    "info", [info for info in DECOMPOSABLE if info not in NATIVE_OPS], ids=mark_lapack
)
def test_a_decomposition_stands_for_a_kernel(info):
    """It stays on cpu_cpp in every dtype, and passes the kit as a kernel must."""
    decomposing = new_backend()
    decomposing.kernel(info.name, strided=True)(delegate(info, "cpu_cpp"))
    report = check_backend(decomposing.name, ops=info.name, quick=not IS_FULL, jobs=0)
    report.assert_passed()
    assert report.counts["passed"] == len(info.dtypes)
    args, kwargs = next(info.samples(info.dtypes[-1], (3, 3)))
    with ol.use_backend("cpu_cpp"):
        (winner,) = (
            item for item in ol.explain(info.name, *args, **kwargs).candidates if item.wins
        )
    assert (winner.backend, winner.decomposes, winner.is_fallback) == ("cpu_cpp", True, False)


def test_the_decomposed_variance_of_large_integers_is_finite():
    decompose = introspect.find_op("var").decomposition
    result = decompose(ol.asarray([-(2**62), 2**62] * 20), axis=(0,), correction=0, keepdims=False)
    assert_values(result, 2.0**124, "float32")


@pytest.mark.parametrize("info", NATIVE_OPS, ids=mark_lapack)
def test_results_do_not_depend_on_the_thread_count(info, threads):
    dtypes = [ol.float32] if ol.float32 in info.dtypes else {info.dtypes[0], info.dtypes[-1]}
    shapes = [(300_007,), (331, 419), (7, 9, 2001), (300, 500), (6, 16, 24, 24), (20, 5000)]
    for dtype, shape in itertools.product(dtypes, [(40, 21, 17)] if info._is_costly else shapes):
        for sample in itertools.islice(info.samples(dtype, shape), None if IS_FULL else 2):
            results = set()
            for count in (1, 2, 5):
                threads(count)
                results.add(tuple(item.numpy().tobytes() for item in call_for_all(info, sample)))
            assert len(results) == 1


@pytest.mark.parametrize(
    "isa", [isa for isa in CPU.details["supported_isas"].split() if isa != CPU.details["isa"]]
)
def test_other_instruction_sets(isa, request):
    folder = request.path.parent
    left_out = "other_instruction_sets or decomposition or test_reference or lapack"
    left_out += "" if IS_FULL else " or on_the_thread_count"
    result = run_process(
        *("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", folder, folder.parent / "plans"),
        *("-k", f"not ({left_out})"),
        OARLOCK_CPU_ISA=isa,
        OARLOCK_FULL_KIT="1" if IS_FULL else "",
    )
    assert result.returncode == 0, result.stdout
