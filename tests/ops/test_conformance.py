"""Every cpu_cpp kernel, and every decomposition, against numpy_ref on the declared samples."""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from support import KERNEL_OPS, assert_close, new_backend, run_process

SMALL_SHAPES = [(), (0,), (1,), (7,), (33,), (3, 4), (9, 17), (2, 0, 3), (2, 3, 5), (5, 0)]
SMALL_SHAPES += [(3, 1), (2, 1, 3), (4, 3, 1)]
# Past the sizes of tiles, and at which threads start.
LARGE_SHAPES = [(70_001,), (131, 419), (2001, 3), (5, 70, 75)]
LAYOUTS = ["contiguous", "transposed", "strided", "broadcast"]
CPU = introspect.find_backend("cpu_cpp")


def scale_of(info, sample):
    """Return the size, for each result, of what was summed: rounding errors are relative to it."""
    x = sample.args[0]
    if info.name == "prod":
        return math.sqrt(x.size + 1)
    if info.name not in ("sum", "mean", "matmul", "linear") or x.dtype.kind == "complex":
        return 1
    squares = [
        np.nan_to_num(item.numpy().astype(float), posinf=0, neginf=0) ** 2 for item in sample.args
    ]
    attributes = {name: value for name, value in sample.kwargs.items() if name != "dtype"}
    with ol.use_backend("numpy_ref"):
        return 1 + np.sqrt(info.function(*map(ol.asarray, squares), **attributes).numpy())


def repetition_factor(info, sample, expected):
    """Where terms repeat, their rounding errors add up rather than partly cancel."""
    if info.name == "prod":
        return 1 + np.abs(np.nan_to_num(expected.numpy().astype(float), posinf=0, neginf=0))
    if info.name in ("matmul", "linear"):
        # Each of up to 384 additions in a row can lose half a unit: twelve times the tolerance.
        return 12 * math.sqrt(sample.args[0].shape[-1] + 1)
    return 1


def compare(info, dtype, shapes, backend, settings):
    compared = 0
    for shape, (layout, extremes) in itertools.product(shapes, settings):
        for index, sample in enumerate(
            info.samples(dtype, shape, layout=layout, extremes=extremes)
        ):
            tensors = [item for item in sample.args if isinstance(item, ol.Tensor)]
            before = [item.numpy().tobytes() for item in tensors]
            with ol.use_backend(backend, fallback="error"):
                actual = info.function(*sample.args, **sample.kwargs)
            with ol.use_backend("numpy_ref", fallback="error"):
                expected = info.function(*sample.args, **sample.kwargs)
            context = f"sample {index} of {info.name} {dtype} {shape} {layout} {extremes=}"
            scale = scale_of(info, sample)
            if layout == "broadcast" and dtype.kind == "float":
                scale = scale * repetition_factor(info, sample, expected)
            assert_close(actual, expected, scale, context)
            assert np.asarray(actual).flags.c_contiguous, context
            assert before == [item.numpy().tobytes() for item in tensors], context
            compared += 1
    assert compared > 0


@pytest.mark.parametrize("info", KERNEL_OPS, ids=lambda info: info.name)
def test_kernels_match_the_reference(info):
    for dtype in CPU.kernels[info.name]:
        compare(info, dtype, SMALL_SHAPES, "cpu_cpp", list(itertools.product(LAYOUTS, [0, 1])))
        settings = [
            ("contiguous", False),
            ("contiguous", True),
            ("transposed", True),
            ("strided", False),
        ]
        compare(info, dtype, LARGE_SHAPES, "cpu_cpp", [*settings, ("broadcast", False)])


@pytest.mark.parametrize("info", KERNEL_OPS, ids=lambda info: info.name)
def test_dtype_coverage(info):
    assert introspect.find_backend("numpy_ref").kernels[info.name] == list(info.dtypes)
    promised = [
        dtype
        for dtype in info.dtypes
        if dtype.kind != "complex" and dtype not in (ol.float16, ol.bfloat16)
    ]
    assert set(promised) <= set(CPU.kernels[info.name])


def backend_without(op):
    """Return the name of a backend that has every kernel but one op's."""
    backend = new_backend()

    def delegate(info):
        def kernel(*operands, **attributes):
            with ol.use_backend("numpy_ref"):
                arguments = dict(zip(info.operands, operands, strict=True))
                return info.function(**arguments, **attributes).numpy()

        return kernel

    for info in KERNEL_OPS:
        if info.name != op:
            backend.kernel(info.name)(delegate(info))
    return backend.name


@pytest.mark.parametrize(
    "info", [info for info in KERNEL_OPS if info.decomposition], ids=lambda info: info.name
)
def test_decompositions_match_the_reference(info):
    backend = backend_without(info.name)
    for dtype in info.dtypes:
        extremes = dtype in (ol.float32, ol.float64)
        compare(info, dtype, SMALL_SHAPES, backend, [("contiguous", extremes), ("strided", False)])


@pytest.mark.parametrize("info", KERNEL_OPS, ids=lambda info: info.name)
def test_results_do_not_depend_on_the_thread_count(info, threads):
    dtype = ol.float32 if ol.float32 in info.dtypes else info.dtypes[0]
    for shape in [(300_007,), (331, 419), (7, 9, 2001)]:
        for sample in info.samples(dtype, shape):
            results = set()
            for count in (1, 2, 5):
                threads(count)
                results.add(info.function(*sample.args, **sample.kwargs).numpy().tobytes())
            assert len(results) == 1


@pytest.mark.parametrize(
    "isa", [isa for isa in CPU.details["supported_isas"].split() if isa != CPU.details["isa"]]
)
def test_other_instruction_sets(isa, request):
    folder = request.path.parent
    result = run_process(
        *("-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", folder),
        *("-k", "not other_instruction_sets and not decompositions and not test_reference"),
        OARLOCK_CPU_ISA=isa,
    )
    assert result.returncode == 0, result.stdout
