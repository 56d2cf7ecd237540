"""Each op's own samples, exported and run on ONNX Runtime, within the conformance kit's bounds."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock._declare.catalog import OPS, declare_all
from oarlock._graph.intrinsics import DATA
from oarlock._graph.ir import Block
from oarlock._kit.arguments import describe_call, tensors_in, with_tensors
from oarlock._kit.compare import require_close
from oarlock._kit.reference import results_in
from oarlock._kit.tolerance import result_bound
from oarlock._saved_layers import traced
from oarlock.onnx._export.models import to_model
from oarlock.static import InputSpec
from tests.support.exported import opened, outputs_of, session_of

declare_all()

# ONNX has nothing for these. The samples of the random ops give a seed, which it cannot follow.
REFUSED = """cholesky eig eigh eigvals eigvalsh inv nextafter pinv qr slogdet solve svd svdvals
rand randint randn fft rfft irfft""".split()
REFUSED_IN_FLOAT64 = ["det"]
# These go by decompositions that need known lengths: always, or in float64, or for their filters.
NEED_LENGTHS = """adaptive_avg_pool2d_grad avg_pool2d batch_norm_grad conv2d conv2d_input_grad
conv2d_weight_grad fused_conv2d max_pool2d recurrence_grad rms_norm squeeze""".split()
# ONNX Runtime's errors here are relative to 1, or to an operand, and not to the result.
ABSOLUTE = "batch_norm hardswish sigmoid silu sin tan".split()
# As the operators that runtimes fuse, these may give NaN where an operand is not finite.
STRICTER = "fused_attention fused_linear gelu hardswish silu".split()


def cases(info):
    """Yield a sample, and whether its lengths are to be open."""
    for dtype in info.dtypes:
        settings = [((9, 35), True, False, 2)]
        if dtype in (ol.float32, ol.int64) or len(info.dtypes) == 1:
            settings += [((3, 4), False, False, 6), ((2, 3, 5), True, True, 6)]
            settings += [((2, 0, 3), False, True, 2), ((), False, False, 2)]
        for shape, extremes, is_open, count in () if dtype.kind == "complex" else settings:
            samples = info.samples(dtype, shape, extremes=extremes)
            yield from ((dtype, x, is_open) for x in itertools.islice(samples, count))


def portable(x):
    """ONNX Runtime's Python API takes no bfloat16."""
    return x.astype("float32") if x.dtype is ol.bfloat16 else x


def run_exported(info, sample, is_open):
    tensors = tensors_in(sample)

    def call(*given):
        restored = (x.astype(y.dtype, copy=False) for x, y in zip(given, tensors, strict=True))
        args, kwargs = with_tensors(sample, lambda _: next(restored))
        return list(map(portable, results_in(info.function(*args, **kwargs))))

    fed = list(map(portable, tensors))
    trace = traced("test", call, list(map(opened if is_open else InputSpec.from_tensor, fed)))
    inputs = {node.output: node.arguments["name"] for node in trace.nodes if node.op is DATA}
    names = [f"result_{position}" for position in range(len(trace.fetches))]
    model = to_model(Block(trace.nodes, results=trace.fetches), inputs, names)
    return outputs_of(session_of(model), *fed)


def require_right(info, sample, found, expected):
    arrays = [portable(x).numpy() for x in tensors_in(sample)]
    found = ol.asarray(found).astype(expected.dtype) if expected.dtype is ol.bfloat16 else found
    found = ol.asarray(found)
    if info.name == "empty":
        expected = ol.zeros_like(expected)
    if info.name in STRICTER and not all(np.isfinite(x).all() for x in arrays):
        expected = ol.where(found.isnan(), found, expected)

    def bound():
        margin = 8 * ol.finfo(expected.dtype).eps if info.name in ABSOLUTE else 0
        return result_bound(info, sample, expected) + margin

    require_close(describe_call(info.name, sample), found, expected, bound)


@pytest.mark.parametrize("name", list(OPS))
def test_an_op_gives_our_results_or_is_known_to_be_refused(name):
    info, refusals, count = OPS[name], set(), 0
    for dtype, sample, is_open in cases(info):
        expected = results_in(info.function(*sample.args, **sample.kwargs))
        try:
            found = run_exported(info, sample, is_open and name not in NEED_LENGTHS)
        except NotImplementedError as error:
            assert name in str(error)
            assert name in REFUSED or (name in REFUSED_IN_FLOAT64 and dtype is ol.float64), error
            refusals.add(dtype)
            continue
        count += 1
        for pair in zip(found, expected, strict=True):
            require_right(info, sample, *pair)
    assert bool(refusals) == (name in REFUSED + REFUSED_IN_FLOAT64)
    assert count or refusals or name == "imag"
