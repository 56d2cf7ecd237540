"""Each op against values that owe nothing to NumPy: Python's own maths, or worked examples.

Worked examples are here or in docstrings. Both backends run them, and the last test fails for
an op that has none.
"""

import cmath
import doctest
import inspect
import itertools
import math
import operator
import statistics

import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._declare.catalog import FUNCTIONS
from oarlock.nn import functional as F
from tests.support import KERNEL_OPS, assert_close, assert_values

pytestmark = pytest.mark.usefixtures("backend")

NAN, INF = math.nan, math.inf
FLOATS = ["float16", "bfloat16", "float32", "float64"]
t = ol.to_tensor

# Exact in every float dtype.
POINTS = [-2.5, -0.75, 0.0, 0.125, 0.5, 1.0, 1.5, 3.0]
UNARY = {
    **{
        name: getattr(math, name)
        for name in (
            "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan "
            "sinh cosh tanh asinh acosh atanh erf floor ceil trunc"
        ).split()
    },
    "abs": abs,
    "round": round,
    "clone": operator.pos,
    "positive": operator.pos,
    "negative": operator.neg,
    "sign": lambda x: (x > 0) - (x < 0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "relu": lambda x: max(x, 0),
    "gelu": lambda x: x * statistics.NormalDist().cdf(x),
}
ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "maximum": max,
    "minimum": min,
}
ON_FLOATS = {
    **ARITHMETIC,
    **{name: getattr(math, name) for name in ("pow", "atan2", "hypot", "copysign")},
    "divide": operator.truediv,
    "logaddexp": lambda x, y: math.log(math.exp(x) + math.exp(y)),
}
ON_INTEGERS = {
    **ARITHMETIC,
    "pow": lambda x, y: pow(x, y, 2**64),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift": lambda x, y: x << min(y, 64),
    "bitwise_right_shift": operator.rshift,
}
PREDICATES = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda x, y: bool(x) and bool(y),
    "logical_or": lambda x, y: bool(x) or bool(y),
    "logical_xor": lambda x, y: bool(x) != bool(y),
}


def tabulate(function, arguments):
    """Return the columns of arguments, and of results, for which Python gives an answer."""
    rows = []
    for items in arguments:
        try:
            rows.append((*items, function(*items)))
        except (ValueError, ZeroDivisionError):
            continue
    return list(zip(*rows, strict=True))


def op(name):
    return introspect.find_op(name).function


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*UNARY, *ON_FLOATS])
def test_float_functions(name, dtype):
    arguments = itertools.product(POINTS, repeat=1 if name in UNARY else 2)
    *operands, expected = tabulate((UNARY | ON_FLOATS)[name], arguments)
    assert_close(op(name)(*(t(item, dtype) for item in operands)), t(expected, dtype))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    "name",
    "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split(),
)
def test_complex_functions(name, dtype):
    points = [0.5 + 0.25j, -1.5 + 2j, 0.75 - 1j]
    assert_close(op(name)(t(points, dtype)), t([getattr(cmath, name)(z) for z in points], dtype))


@pytest.mark.parametrize("dtype", introspect.find_op("bitwise_left_shift").dtypes, ids=str)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integer_functions_wrap(name, dtype):
    span = 256**dtype.itemsize
    low = -span // 2 if dtype.kind == "int" else 0
    values = [item for item in (low, -11, -1, 0, 1, 2, 4, 16, 64, low + span - 1) if item >= low]
    pairs = [(x, y) for x in values for y in values if y >= 0 or name != "pow"]
    x, y, exact = tabulate(ON_INTEGERS[name], pairs)
    result = op(name)(t(x, dtype), t(y, dtype))
    assert result.dtype is dtype
    assert result.tolist() == [(item - low) % span + low for item in exact]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", PREDICATES)
def test_predicates(name, dtype):
    values = [-INF, -1.0, -0.0, 0.0, 2.0, INF, NAN]
    x, y, expected = tabulate(PREDICATES[name], itertools.product(values, values))
    assert_values(op(name)(t(x, dtype), t(y, dtype)), expected, "bool")


M = [[3, -1, 2], [0, 5, -4]]
SPECIAL = [NAN, INF, -INF, 0.0]
LOG_3 = math.log(3)
# The ten rounds of Philox4x32 on a zero key and counter, as its authors publish them.
PHILOX = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
U, V = (word >> 8 for word in PHILOX[:2])
RADIUS, ANGLE = math.sqrt(-2 * math.log(1 - U / 2**24)), 2 * math.pi * V / 2**24

# op, arguments, keywords, expected result
IMAGE, FILTER = t([[[[1.0, 5, 2], [4, 3, 6]]]]), t([[[[1.0, -1], [0, 2]]]])
PAIR = t([[[[1.0, 10]]]])
SLIDING = {"stride": (1, 1), "padding": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1}
POOLING = {"kernel_size": (2, 2), "stride": (1, 1), "padding": (0, 0, 0, 0), "ceil_mode": False}
AVERAGING = POOLING | {"exclusive": True, "divisor": None}
BATCH, STATISTICS = t([[1.0], [7]]), [t([4.0]), t([9.0])]
EXAMPLES = [
    ("conv2d", [IMAGE, FILTER, t([0.5])], SLIDING, [[[[2.5, 15.5]]]]),
    ("conv2d_input_grad", [PAIR, FILTER, (2, 3)], SLIDING, [[[[1.0, 9, -10], [0, 2, 20]]]]),
    ("conv2d_weight_grad", [PAIR, IMAGE, (2, 2)], SLIDING, [[[[51.0, 25], [34, 63]]]]),
    (
        "fused_conv2d",
        [IMAGE, FILTER, t([-1.0]), t([3.0]), PAIR],
        SLIDING | {"relu": True},
        [[[[2.0, 0]]]],
    ),
    ("max_pool2d", [IMAGE], POOLING, [[[[5.0, 6]]]]),
    ("max_pool2d_positions", [IMAGE], POOLING, [[[[1, 5]]]]),
    ("max_pool2d_grad", [PAIR, IMAGE], POOLING, [[[[0.0, 1, 0], [0, 0, 10]]]]),
    ("avg_pool2d", [IMAGE], AVERAGING, [[[[3.25, 4]]]]),
    ("avg_pool2d_grad", [PAIR, (2, 3)], AVERAGING, [[[[0.25, 2.75, 2.5]] * 2]]),
    ("adaptive_avg_pool2d", [IMAGE, (2, 2)], {}, [[[[3, 3.5], [3.5, 4.5]]]]),
    ("adaptive_avg_pool2d_grad", [PAIR, (1, 3)], {}, [[[[0.5, 5.5, 5]]]]),
    ("batch_norm", [BATCH, *STATISTICS, t([2.0]), t([1.0]), 16], {}, [[-0.2], [2.2]]),
    ("batch_norm_training", [BATCH, t([2.0]), t([1.0]), 16], {}, [[-0.2], [2.2]]),
    ("batch_norm_grad", [BATCH, BATCH, *STATISTICS, t([5.0]), 16], {}, [[-1.92], [1.92]]),
    ("isnan", [t(SPECIAL)], {}, [True, False, False, False]),
    ("isinf", [t(SPECIAL)], {}, [False, True, True, False]),
    ("isfinite", [t(SPECIAL)], {}, [False, False, False, True]),
    ("signbit", [t([-0.0, 0.0, -INF, 2.0])], {}, [True, False, True, False]),
    ("nextafter", [t([1.0, -INF]), t([NAN, 0.0])], {}, [NAN, -(2 - 2**-23) * 2.0**127]),
    ("logaddexp", [t([-INF, INF, 1000]), t([-INF, INF, 0])], {}, [-INF, INF, 1000]),
    ("hypot", [t([3e30, NAN]), t([4e30, INF])], {}, [5e30, INF]),
    ("floor_divide", [t([INF, -INF, 3, INF]), t([2, 2, -INF, INF])], {}, [INF, -INF, 0, NAN]),
    ("pow", [t([-INF, 4.0]), 0.5], {}, [INF, 2.0]),
    ("logical_not", [t(SPECIAL)], {}, [False, False, False, True]),
    ("bitwise_invert", [t([0, 5])], {}, [-1, -6]),
    ("bitwise_invert", [t([True, False])], {}, [False, True]),
    ("abs", [t([3 + 4j])], {}, [5.0]),
    ("real", [t([3 + 4j, -1j])], {}, [3.0, 0.0]),
    ("real", [t(M)], {}, M),
    ("imag", [t([3 + 4j, -1j])], {}, [4.0, -1.0]),
    ("conj", [t([3 + 4j])], {}, [3 - 4j]),
    ("conj", [t(M)], {}, M),
    ("clip", [t(M), 0, 2], {}, [[2, 0, 2], [0, 2, 0]]),
    ("clip", [t([NAN, 5.0])], {"max": 1}, [NAN, 1.0]),
    ("where", [t([True, False, True]), t(M), 9], {}, [[3, 9, 2], [0, 9, -4]]),
    ("astype", [t([1.9, -1.9, NAN, INF, -INF]), "int64"], {}, [1, -1, 0, 2**63 - 1, -(2**63)]),
    ("astype", [t([0, 2]), "bool"], {}, [False, True]),
    ("sum", [t(M)], {}, 5),
    ("sum", [t(M), 0], {"keepdims": True}, [[3, 4, -2]]),
    ("sum", [t([True, True])], {}, 2),
    ("prod", [t(M), 1], {}, [-6, 0]),
    ("cumulative_sum", [t([[1, -2, 3], [4, 0, 5]]), 1], {}, [[1, -1, 2], [4, 4, 9]]),
    ("cumulative_prod", [t([[1, -2, 3], [4, 0, 5]]), 0], {}, [[1, -2, 3], [4, 0, 15]]),
    ("mean", [t(M), 0], {}, [1.5, 2.0, -1.0]),
    ("var", [t(M), 1], {}, [statistics.pvariance(row) for row in M]),
    ("std", [t(M), 1], {"correction": 1}, [statistics.stdev(row) for row in M]),
    ("max", [t(M), 1], {}, [3, 5]),
    ("min", [t(M), 0], {}, [0, -1, -4]),
    ("argmax", [t(M)], {}, 4),
    ("argmin", [t(M), 1], {}, [1, 2]),
    ("all", [t(M), 1], {}, [True, False]),
    ("any", [t([[0, 0], [0, 7]]), 0], {}, [False, True]),
    ("matmul", [t(M), t([[1, 0], [2, 1], [0, 3]])], {}, [[1, 5], [10, -7]]),
    ("matmul", [t([[M]], "float32"), t([1.0, 2, 3])], {}, [[[7.0, -2.0]]]),
    ("matmul", [t(M), t(M)], {"transpose_y": True}, [[14, -13], [-13, 41]]),
    ("matmul", [t([1, 1]), t(M)], {}, [3, 4, -2]),
    ("matmul", [t([1j, 2]), t([1j, 3])], {}, 5 + 0j),
    ("linear", [t([1.0, 2]), t(M), t([10, 20, 30])], {}, [13.0, 29.0, 24.0]),
    (
        "fused_attention_grad",
        [t([[1.0]]), t([[2.0]]), t([[0], [LOG_3]]), t([[4.0], [8]]), None, 0.5],
        {},
        [[0.375 * LOG_3]],
    ),
    ("relu_grad", [t([3.0, 4, 5]), t([-1.0, 0, 2])], {}, [0.0, 0, 5]),
    ("gelu_grad", [t([2.0, 1, 1]), t([0.0, 1, -INF])], {}, [1.0, 1.0833154706, 0]),
    ("gelu_grad", [t([1.0, 1]), t([1.0, INF]), True], {}, [1.0829640838, 1]),
    ("softmax_grad", [t([4.0, 0]), t([0.25, 0.75])], {}, [0.75, -0.75]),
    ("layer_norm_grad", [t([1.0, 0]), t([1.0, 7]), t([2.0, 9]), 16], {}, [0.128, -0.128]),
    ("softmax_cross_entropy", [t([[5.0, 5], [900, 700]]), [0, 1]], {}, [math.log(2), 200]),
    ("softmax_cross_entropy", [t([[NAN, 5]]), [7], 7], {}, [0.0]),
    ("softmax_cross_entropy_grad", [t([4.0]), t([[5.0, 5]]), [1]], {}, [[2.0, -2]]),
    ("scaled_add", [t([1.0, 2]), t([3.0, -4]), 2, 0.5], {}, [3.5, 2]),
    ("scaled_add", [t([1.0, 2]), t([3.0, -4]), 2, 0.5, True], {}, [6.5, 12]),
    ("adam_step", [t([8.0]), t([2.0]), t([9.0]), 3, 1, 0.5], {}, [2.5]),
    ("embedding", [t([[1], [0]]), t(M)], {}, [[M[1]], [M[0]]]),
    ("take", [t(M), [2, -3]], {"axis": 1}, [[2, 3], [-4, 0]]),
    ("take", [t(M), [4]], {}, [5]),
    ("index_add", [t(M), [1, -1], 0, t([[1, 1, 1], [0, 0, 7]])], {}, [M[0], [1, 6, 4]]),
    ("index_copy", [t(M), [2, 0, -1], 1, t([[1, 2, 3]] * 2)], {}, [[2, -1, 3], [2, 5, 3]]),
    ("repeat_positions", [t([2, 0, -1, 1]), [4]], {}, [0, 0, 3, 4]),
    ("repeat_positions", [t([False, True, True]), [1]], {}, [1]),
    ("searchsorted", [t([1, 3, 3, NAN]), t([3, NAN, 0, INF])], {}, [1, 3, 0, 3]),
    ("searchsorted", [t([1, 3, 3, NAN]), t([3, NAN, 0, INF]), True], {}, [3, 4, 0, 3]),
    ("concat", [[t(M), t([[7.5], [8]])]], {"axis": -1}, [[3, -1, 2, 7.5], [0, 5, -4, 8]]),
    ("sort", [t(M)], {"descending": True}, [[3, 2, -1], [5, 0, -4]]),
    ("argsort", [t(M), 0], {}, [[1, 0, 1], [0, 1, 0]]),
    ("softmax", [t([0, LOG_3])], {}, [0.25, 0.75]),
    ("softmax", [t([[0.0], [LOG_3]]), 0], {}, [[0.25], [0.75]]),
    ("log_softmax", [t([0, LOG_3])], {}, [math.log(0.25), math.log(0.75)]),
    ("gelu", [t([1.0])], {"approximate": True}, [0.8411919906]),
    ("layer_norm", [t([[1.0, 7]]), 2, t([2.0, 4]), t([1.0, 0]), 16], {}, [[-0.2, 2.4]]),
    ("fused_linear", [t([1.0, 2]), t(M), t([1, 2, 3]), t([10, 20, 30]), 1], {}, [14.0, 31, 30]),
    ("fused_linear", [t([0.5]), t([[2.0]])], {"activation": 2}, [0.8413447461]),
    ("fused_linear", [t([0.5]), t([[2.0]])], {"activation": 3}, [0.8411919906]),
    (
        "fused_elementwise",
        [[t([3.0, 4]), t(16.0)], [8, 0, 11], [0, 2, 3], [0, 1, 3]],
        {},
        [5, 32**0.5],
    ),
    (
        "fused_map",
        [[t([3, 4]), t(0.5)], "astype float32 %0; pow float32 %1 %2", "float32"],
        {},
        [0.125, 0.0625],
    ),
    ("fused_add_layer_norm", [t([3.0, 2]), t([-2.0, 5]), 2], {"epsilon": 16}, [-0.6, 0.6]),
    (
        "fused_attention",
        [t([[2.0]]), t([[0], [LOG_3], [9]]), t([[4.0], [8], [99]]), t([0, 0, -INF]), 0.5],
        {},
        [[7.0]],
    ),
    ("zeros", [[2]], {}, [0.0, 0.0]),
    ("ones", [[1, 2], "int64"], {}, [[1, 1]]),
    ("full", [[2], 7], {}, [7, 7]),
    ("eye", [2, 3], {"k": 1}, [[0.0, 1, 0], [0, 0, 1]]),
    ("arange", [5, -2, 3, "int64"], {}, [5, 3, 1]),
    ("linspace", [0, 1, 5], {}, [0, 0.25, 0.5, 0.75, 1]),
    ("linspace", [0, 1, 2], {"endpoint": False}, [0, 0.5]),
    ("rand", [0, 0, [4], None], {}, [(word >> 8) / 2**24 for word in PHILOX]),
    ("randn", [0, 0, [2], None], {}, [RADIUS * math.cos(ANGLE), RADIUS * math.sin(ANGLE)]),
    ("randint", [0, 0, -5, 1000, [], "int64"], {}, (PHILOX[1] << 32 | PHILOX[0]) % 1000 - 5),
    ("reshape", [t(M), [3, -1]], {}, [[3, -1], [2, 0], [5, -4]]),
    ("permute_dims", [t([M]), [2, 0, 1]], {}, [[[3, 0]], [[-1, 5]], [[2, -4]]]),
    ("transpose", [t([M]), 0, 2], {}, [[[3], [0]], [[-1], [5]], [[2], [-4]]]),
    ("matrix_transpose", [t([M])], {}, [[[3, 0], [-1, 5], [2, -4]]]),
    ("broadcast_to", [t([[1], [2]]), [2, 2]], {}, [[1, 1], [2, 2]]),
    ("expand_dims", [t([1, 2]), (0, -1)], {}, [[[1], [2]]]),
    ("squeeze", [t([[[1], [2]]])], {}, [1, 2]),
    ("flip", [t(M), 1], {}, [[2, -1, 3], [-4, 5, 0]]),
    ("empty", [[2, 0]], {}, [[], []]),
]


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "expected"), EXAMPLES, ids=[row[0] for row in EXAMPLES]
)
def test_worked_examples(name, args, kwargs, expected):
    result = op(name)(*args, **kwargs)
    assert_close(result[0] if isinstance(result, tuple) else result, t(expected))


DOCUMENTED = {name: item for name, item in FUNCTIONS.items() if ">>>" in (item.__doc__ or "")}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_examples_in_docstrings(name):
    names = {"ol": ol, "F": F, name: DOCUMENTED[name]}
    text = inspect.getdoc(DOCUMENTED[name])
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    )
    assert result.failed == 0 < result.attempted


def test_composed_functions():
    x = t(M)
    assert_values(ol.stack([x[0], x[1]], axis=1), [[3, 0], [-1, 5], [2, -4]])
    assert_values(t([M]).flatten(1), [[3, -1, 2, 0, 5, -4]])
    assert_values(ol.zeros_like(x), [[0] * 3] * 2, "int64")
    assert_values(ol.ones_like(x, "bool"), [[True] * 3] * 2, "bool")
    assert_values(ol.full_like(x[0], 2), [2, 2, 2], "int64")
    assert ol.empty_like(x, "float64").dtype is ol.float64
    assert_values(ol.arange(3), [0, 1, 2], "int64")
    assert_values(ol.arange(1, 0, -0.25), [1, 0.75, 0.5, 0.25], "float32")
    assert_values(ol.arange(t(5), end=2), [], "int64")
    assert ol.arange(2**64 - 2, 2**64, dtype="uint64").tolist() == [2**64 - 2, 2**64 - 1]
    assert_values(F.sigmoid(t(0.0)), 0.5)


def test_scans():
    assert_values(
        ol.cumulative_sum(t([100, 100], "int8"), include_initial=True), [0, 100, 200], "int64"
    )
    assert_values(ol.cumsum(t([100, 100], "int8"), dtype="int8"), [100, -56], "int8")
    assert_values(
        ol.cumulative_prod(t([[2.0, 3.0]]), axis=0, include_initial=True), [[1, 1], [2, 3]]
    )
    assert_values(t([[1, 2], [3, 4]]).cumsum(), [1, 3, 6, 10])
    assert_values(ol.cumprod(t([[1, 2], [3, 4]]), dim=1), [[1, 2], [3, 12]])
    with pytest.raises(ValueError, match="axis must be given"):
        ol.cumulative_sum(t([[1]]))
    x = t([2.0, 0.0, 3.0, 0.0, 5.0], stop_gradient=False)
    x.cumprod().backward()
    assert_values(x.grad, [1, 8, 0, 0, 0])


def test_random_functions():
    ol.seed(0)
    assert_close(ol.rand([4]), t([(word >> 8) / 2**24 for word in PHILOX]))
    ol.explain(ol.rand, [4])
    second = ol.rand([4]).tolist()
    ol.seed(0)
    assert [ol.rand([4]).tolist() == second for _ in range(3)] == [False, True, False]

    count = 200_000
    for values, mean, deviation in [
        (ol.randn([count]), 0, 1),
        (ol.normal(3, 2, [count], dtype="float64"), 3, 2),
        (ol.uniform([count], min=2, max=8), 5, math.sqrt(3)),
        (ol.randint(-1, 2, [count]), 0, math.sqrt(2 / 3)),
    ]:
        assert values.mean().item() == pytest.approx(mean, abs=5 * deviation / math.sqrt(count))
        assert values.std().item() == pytest.approx(deviation, rel=0.01)
    assert ol.rand([count], "bfloat16").max() < 1


def test_every_op_has_expected_values():
    covered = {*UNARY, *ON_FLOATS, *ON_INTEGERS, *PREDICATES, *(row[0] for row in EXAMPLES)}
    covered |= {*ol.linalg.__all__, *ol.fft.__all__} & {
        info.name for info in KERNEL_OPS
    }  # test_linalg.py and test_fft.py
    declared = {info.name for info in introspect.ops()}
    assert covered | (DOCUMENTED.keys() & declared) == declared, "give its docstring an example"
