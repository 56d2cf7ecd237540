"""Each op's own samples, exported and run on ONNX Runtime, within the conformance kit's bounds."""

import itertools

import numpy as np
import pytest

import oarlock as ol
from oarlock._declare.catalog import OPS, declare_all
from oarlock._dispatch.new_ops import NEW_OPS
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
rand randint randn""".split()
REFUSED_IN_FLOAT64 = ["det"]
REFUSED_IF_COMPLEX = """acos acosh asin asinh atan atanh cos cosh cumulative_prod det expm1 isfinite
isinf isnan log log10 log1p log2 pow prod rsqrt sign sin sinh sqrt tan tanh""".split()
# These go by decompositions that need known lengths: always, or in float64, or for their filters.
NEED_LENGTHS = """adaptive_avg_pool2d_grad avg_pool2d batch_norm_grad conv2d conv2d_input_grad
conv2d_weight_grad fused_conv2d max_pool2d recurrence_grad rms_norm squeeze
avg_pool_nhwc fused_conv_nhwc fused_conv_transpose_nhwc max_pool_nhwc""".split()
# ONNX Runtime's errors here are relative to 1, or to an operand, and not to the result.
ABSOLUTE = "batch_norm hardswish sigmoid silu sin tan".split()
# As the operators that runtimes fuse, these may give NaN where an operand is not finite.
STRICTER = "fused_attention fused_linear gelu hardswish silu".split()


def cases(info):
    """Yield a sample, and whether its lengths are to be open."""
    for dtype in info.dtypes:
        settings = [((9, 35), True, False, 2)]
        if not any(info.samples(dtype, (9, 35))):
            settings = [((4, 4), False, False, 2)]
        if dtype in (ol.float32, ol.int64) or len(info.dtypes) == 1:
            settings += [((3, 4), False, False, 6), ((2, 3, 5), True, True, 6)]
            settings += [((2, 0, 3), False, True, 2), ((), False, False, 2)]
        for shape, extremes, is_open, count in settings:
            samples = info.samples(dtype, shape, extremes=extremes and dtype.kind != "complex")
            yield from ((dtype, x, is_open) for x in itertools.islice(samples, count))


def portable(x):
    """ONNX Runtime's Python API takes neither bfloat16 nor complex numbers."""
    if x.dtype.kind == "complex":
        return ol.stack([x.real(), x.imag()])
    return x.astype("float32") if x.dtype is ol.bfloat16 else x


def restored(x, dtype):
    if dtype.kind == "complex":
        return x[0] + x[1] * 1j
    return x.astype(dtype) if dtype is ol.bfloat16 else x


def run_exported(info, sample, is_open):
    tensors = tensors_in(sample)

    def call(*given):
        remaining = iter(given)
        args, kwargs = with_tensors(sample, lambda x: restored(next(remaining), x.dtype))
        return list(map(portable, results_in(info.function(*args, **kwargs))))

    fed = list(map(portable, tensors))
    trace = traced("test", call, list(map(opened if is_open else InputSpec.from_tensor, fed)))
    inputs = {node.output: node.arguments["name"] for node in trace.nodes if node.op is DATA}
    names = [f"result_{position}" for position in range(len(trace.fetches))]
    model = to_model(Block(trace.nodes, results=trace.fetches), inputs, names)
    return outputs_of(session_of(model), *fed)


def require_right(info, sample, found, expected):
    arrays = [portable(x).numpy() for x in tensors_in(sample)]
    found = restored(ol.asarray(found), expected.dtype)
    if info.name == "empty":
        expected = ol.zeros_like(expected)
    if info.name in STRICTER and not all(np.isfinite(x).all() for x in arrays):
        expected = ol.where(found.isnan(), found, expected)

    def bound():
        margin = 8 * ol.finfo(expected.dtype).eps if info.name in ABSOLUTE else 0
        return result_bound(info, sample, expected) + margin

    require_close(describe_call(info.name, sample), found, expected, bound)


def is_refused(name, dtype):
    if dtype.kind == "complex":
        return name in REFUSED + REFUSED_IF_COMPLEX
    return name in REFUSED or (name in REFUSED_IN_FLOAT64 and dtype is ol.float64)


@pytest.mark.parametrize("name", [name for name in OPS if name not in NEW_OPS])
def test_an_op_gives_our_results_or_is_known_to_be_refused(name):
    info = OPS[name]
    refusals, chosen = set(), list(cases(info))
    for dtype, sample, is_open in chosen:
        expected = results_in(info.function(*sample.args, **sample.kwargs))
        try:
            found = run_exported(info, sample, is_open and name not in NEED_LENGTHS)
        except NotImplementedError as error:
            assert name in str(error)
            assert is_refused(name, dtype), error
            refusals.add(dtype)
            continue
        for pair in zip(found, expected, strict=True):
            require_right(info, sample, *pair)
    assert refusals == {dtype for dtype, *_ in chosen if is_refused(name, dtype)}
    assert chosen
