"""The ways in which tensor libraries go wrong, on each CPU backend, eagerly and in plans.

Faults that every op could have are the conformance kit's. Those of threads, forks, pickles and
files have their tests in tests/runtime, tests/interchange and tests/formats.
"""

import itertools
import math

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect, linalg, nn, static
from oarlock.nn import functional as F
from tests.support import assert_close, assert_values, leaf
from tests.support.running import eagerly, in_a_program, traced

pytestmark = pytest.mark.usefixtures("backend")

NAN, INF = math.nan, math.inf
t = ol.to_tensor


@pytest.fixture(params=[eagerly, traced, in_a_program])
def run(request):
    """Gives `run(function, *tensors)`."""
    return request.param


@pytest.fixture
def slope(run):
    """Gives `slope(function, x, scale)`: the gradient of the sum of `scale * function(x)`."""

    def find(function, x, scale=1.0):
        def in_program(variable):
            variable.stop_gradient = False
            return static.gradients(function(variable) * scale, variable)[0]

        if run is in_a_program:
            return run(in_program, x)
        x = leaf(x)
        return ol.grad(run(function, x) * scale, x)[0]

    return find


def assert_near(tensor, expected, tolerance=1e-5):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.astype("float64").numpy(), expected, tolerance)


def test_empty_inputs_can_have_outputs_to_fill(run, slope):
    x = ol.zeros((3, 0, 2))
    assert run(lambda x: x.mean(axis=2), x).shape == (3, 0)
    assert_values(run(lambda x: x.mean(axis=1), x), [[NAN] * 2] * 3)
    assert_values(run(ol.prod, x), 1)
    assert_values(run(ol.all, x), True)
    assert_values(run(ol.matmul, ol.ones((2, 0)), ol.ones((0, 3))), [[0] * 3] * 2)
    assert_values(run(F.linear, ol.ones((1, 0)), ol.ones((0, 2)), t([1.0, 2])), [[1, 2]])
    images, filters = ol.ones((1, 0, 1, 1)), ol.ones((1, 0, 1, 1))
    assert_values(run(F.conv2d, images, filters, t([5.0])), [[[[5]]]])
    assert_values(slope(lambda w: F.conv2d(ol.ones((0, 1, 2, 2)), w), ol.ones([1] * 4)), [[[[0]]]])
    assert_values(run(F.cross_entropy, ol.ones((0, 3)), ol.ones([0], "int64")), 0)
    for ord in (1, 2, INF):
        assert_values(run(lambda x, ord=ord: linalg.vector_norm(x, ord), ol.ones([0])), 0)


def test_an_empty_batch_spoils_no_weight_or_statistic(slope):
    mean, variance = t([2.0]), t([3.0])

    def normalise(weight):
        return F.batch_norm(ol.ones((0, 1)), mean * 1, variance * 1, weight, training=True)

    assert_values(slope(normalise, t([1.0])), [0])
    F.batch_norm(ol.ones((0, 1)), mean, variance, training=True)
    assert_values(ol.concat([mean, variance]), [2, 3])


def test_zero_dimensional_tensors_stay_so(run):
    for function in (ol.sum, ol.max, ol.sort, ol.flip, F.relu, linalg.vector_norm):
        assert_values(run(function, t(2.5)), 2.5)
    assert_values(run(lambda x: x.sum(-1)[...][()] // 1 + 0.5, t(2.5)), 2.5)
    assert_values(run(F.softmax, t(2.5)), 1)
    assert_values(run(lambda x: x.argmax(keepdims=True), t(2.5)), 0)


def test_foreign_strides_and_byte_order(run):
    backwards = ol.from_dlpack(np.arange(7.0)[::-3])
    assert_values(run(lambda x: x + 1, backwards), [7, 4, 1])
    repeated = ol.from_dlpack(np.broadcast_to(2.0, (3,)))
    assert_values(run(lambda x, y: x * y + 1, backwards, repeated), [13, 7, 1])
    assert_values(run(lambda x: x + 0, ol.asarray(np.array([1, 2], ">i2"))), [1, 2])


def test_overlapping_writes_read_first(run):
    def less_its_transpose(x):
        x = x * 1
        x -= x.T
        return x

    def shifted(x):
        x = x * 1
        x[1:] = x[:-1]
        x[1:] += x[:-1]
        return x[-2:]

    def permuted(x):
        x = x * 1
        x[[1, 2, 0]] = x
        return x

    def squared(x):
        x = x * 1
        x @= x
        x /= x[0, 0]
        return x

    for dtype in ("int64", "float32"):
        assert_values(run(less_its_transpose, t([[1, 5], [20, 7]], dtype)), [[0, -15], [15, 0]])
        assert_values(run(shifted, ol.arange(100_000, dtype=dtype)), [199_993, 199_995])
        assert_values(run(permuted, t([7, 8, 9], dtype)), [9, 7, 8])
    assert_near(run(squared, t([[1.0, 2], [3, 4]])), np.array([[7, 10], [15, 22]]) / 7)


@pytest.mark.parametrize(
    ("run", "length"),
    [*itertools.product([eagerly, traced, in_a_program], [3, 19, 67]), (eagerly, 2051)],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_is_found_at_any_position(run, length, dtype):
    x = ol.where(ol.eye(length, dtype="bool"), NAN, ol.ones((), dtype))
    for axis, function in itertools.product((0, 1), (ol.min, ol.max, F.softmax)):
        assert run(lambda x, f=function, axis=axis: f(-x, axis), x).isnan().all()
    for axis, function in itertools.product((0, 1), (ol.argmin, ol.argmax)):
        assert_values(run(lambda x, f=function, axis=axis: f(x, axis), x), range(length))
    assert run(lambda x: F.max_pool2d(x[None, None], (1, length)), x).isnan().all()


def test_saturating_functions(run, slope):
    far = t([-INF, -1e30, -150, 150, 2.0**100, INF])
    assert_values(run(ol.sigmoid, far), [0, 0, 0, 1, 1, 1])
    assert_values(run(ol.tanh, far), [-1, -1, -1, 1, 1, 1])
    for function in (ol.sigmoid, ol.tanh, ol.erf):
        assert_values(slope(function, far), [0] * 6)
    ramps = F.gelu, lambda x: F.gelu(x, True), F.silu, F.softplus, lambda x: F.leaky_relu(x, 0)
    for function in ramps:
        assert_values(run(function, far), [0, 0, 0, 150, 2.0**100, INF])
        assert_close(slope(function, far), t([0.0, 0, 0, 1, 1, 1]))
    assert_values(run(F.log_softmax, t([900, 700, -INF])), [0, -200, -INF])
    assert_values(slope(F.log_softmax, t([900, 700, -INF])), [-2, 1, 1])


# Where their slopes do not exist, or the result is a step.
UNDEFINED = {
    "pow": lambda x, y: x < 0,
    "adam_step": lambda x, first, second: second == 0,
}


def test_no_elementwise_gradient_is_nan_where_the_result_is_finite():
    values = [-INF, -1e30, -150, -1, -1e-30, 0, 1e-30, 0.5, 1, 150, 1e30, INF]
    checked = 0
    for info in introspect.ops():
        if not info._is_elementwise or ol.float32 not in info.dtypes or info.name == "where":
            continue
        args, kwargs = next(info.samples("float32", (3,)))
        count = sum(isinstance(item, ol.Tensor) for item in args)
        grid = [leaf(item, "float32") for item in np.meshgrid(*[values] * count)]
        result = info.function(*grid, *args[count:], **kwargs)
        if not result.stop_gradient:
            is_excused = ~result.isfinite() | UNDEFINED.get(info.name, lambda *_: False)(*grid)
            for gradient in ol.grad(result, grid):
                assert (~gradient.isnan() | is_excused).all(), info.name
            checked += 1
    assert checked > 50


def test_nothing_overflows_or_underflows_on_the_way(run, slope):
    for size, dtype in [(1e30, "float32"), (1e-30, "float32"), (1e200, "float64")]:
        x = t([3 * size, 4 * size], dtype)
        assert_near(run(linalg.vector_norm, x), 5 * size)
        assert_near(run(lambda x: linalg.vector_norm(x, -2), x), 2.4 * size)
        assert_near(slope(linalg.vector_norm, x), [0.6, 0.8])
        assert_near(slope(lambda x: ol.atan2(x[0], x[1]), x), [0.16 / size, -0.12 / size])
        assert_near(slope(ol.prod, x), [4 * size, 3 * size])
    assert_near(run(lambda x: linalg.vector_norm(x, 200, 1), t([[3.0, 4], [0, 0]])), [4, 0])
    assert_values(slope(ol.prod, t([INF, 2])), [2, INF])
    assert_values(slope(lambda x: ol.hypot(x, 1), t([-INF, INF])), [-1, 1])
    assert_values(slope(lambda y: t([INF, 0, 0]) ** y, t([-1.0, 0, -1])), [0, 0, -INF])
    assert_close(run(ol.sign, t([3e38 + 3e38j])), t([(1 + 1j) * 0.5**0.5]))
    assert run(lambda z: ol.isclose(z, z), t([complex(INF, 0)])).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("length", [2, 9, 70, 100_000])
def test_totals_may_pass_the_end_of_float32_on_the_way(run, dtype, length):
    large = 1.5 * 2.0**127
    x = t([large, -large, 3, INF], dtype).broadcast_to((length, 4)).clone()
    assert_values(run(lambda x: x.mean(0), x), [large, -large, 3, INF])
    assert_values(run(lambda x: x.mean(1), x.T.clone()), [large, -large, 3, INF])
    assert_values(run(lambda x: x[:, :2].sum(), x), 0)
    assert_values(run(lambda x: ol.concat([x, -x[1:]])[:, :2].sum(0), x), [large, -large])


@pytest.mark.parametrize(("dtype", "size"), [("float32", 2.0**100), ("float64", 2.0**1000)])
def test_a_product_of_large_and_small_factors_is_not_nan(run, dtype, size):
    assert_values(run(ol.prod, t([size, 1 / size] * 40, dtype)), 1)
    columns = t([[0, 2], *[[1, 1]] * 7, *[[size, 1]] * 8], dtype)
    assert_values(run(lambda x: x.prod(0), columns), [0, 2])


def test_running_products_have_gradients_at_zeros_and_infinities(slope):
    for x, expected in [
        ([INF, 2, 3], [9, INF, INF]),
        ([2, INF, 3], [INF, 8, INF]),
        ([2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        ([2.0**-100, 2.0**-100, 2.0**100], [2, 1, 0]),
    ]:
        assert_values(slope(lambda x: x.cumprod(1), t([x, x], "float32")), [expected] * 2)
    assert_values(slope(lambda x: x.cumprod()[1], t([2, 3, INF])), [3, 2, 0])
    tiny = t([2.0**-600, 2.0**-600, 2.0**600], "float64")
    assert_values(slope(ol.cumprod, tiny), [2, 1, 0])


def test_running_products_have_second_gradients_at_zeros():
    x = leaf([0.0, 0, 3])
    (first,) = ol.grad(x.cumprod(), x, create_graph=True)
    rows = [ol.grad(first[i], x, retain_graph=True)[0] for i in range(3)]
    assert_values(ol.stack(rows), [[0, 4, 0], [4, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_infinite_power_is_flat(slope, dtype):
    assert_values(slope(lambda x: x**INF, t([-0.5, 0, 0.5, 1], dtype)), [0] * 4)
    assert_values(slope(lambda x: x**-INF, t([-2, 2, INF], dtype)), [0] * 3)


def test_half_precision_need_not_hold_the_factor_of_dropout(run, slope):
    def drop(x):
        return F.dropout(x, 1 - 2**-16)

    ol.seed(0)
    x = ol.full([2**20], 2**-8, "float16")
    for result in (run(drop, x), slope(drop, x, 2**-8)):
        assert_values(ol.unique_values(result[result != 0]), [256], "float16")


@pytest.mark.parametrize(("dtype", "end"), [("float16", 6e4), ("float32", 3e38)])
def test_a_uniform_range_may_be_wider_than_its_dtype(dtype, end):
    ol.seed(0)
    shares = ol.uniform([1000], dtype, -end, end).astype("float64") / end
    assert -1.001 < shares.min() < -0.9 and 0.9 < shares.max() < 1.001


@pytest.mark.parametrize("clip", [nn.ClipGradByNorm, nn.ClipGradByGlobalNorm])
def test_a_gradient_whose_square_overflows_is_clipped(clip):
    x = leaf([0.0, 0])
    (x * t([3e30, 4e30])).sum().backward()
    ol.optimizer.SGD(1, [x], grad_clip=clip(1)).step()
    assert_near(x.detach(), [-0.6, -0.8])


def test_what_has_no_weight_adds_nothing_to_a_loss(run, slope):
    logits, weight = t([[-INF, 0], [0, 0]]), t([0.0, 1])
    assert_near(run(F.cross_entropy, logits, t([0, 1]), weight), math.log(2))
    soft = run(lambda x: F.cross_entropy(x, ol.eye(2), weight, soft_label=True), logits)
    assert_near(soft, math.log(2))
    assert_values(run(F.binary_cross_entropy_with_logits, t([-INF, INF]), ol.ones([2]), weight), 0)

    def smoothed(x):
        return F.cross_entropy(x, t([-100, 1]), label_smoothing=0.5)

    assert_near(slope(smoothed, t([[-INF, -INF], [0, 0]])), [[0, 0], [0.25, -0.25]])


@pytest.mark.parametrize("mask", [[[False, False], [True, False]], [[-INF, -INF], [0, -INF]]])
def test_a_query_that_sees_no_key_gives_zeros(run, slope, mask):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, t(mask))

    x = t([[[1.0, 2]], [[3, 4]]])
    assert_values(run(attend, x), [[[0, 0]], [[1, 2]]])
    assert_close(slope(attend, x), t([[[1.0, 1]], [[0, 0]]]))


def test_long_sums_stay_accurate(run, slope):
    count = 2_000_000
    x = ol.full((count, 2), 7.1)
    assert_close(run(lambda x: x.mean(axis=0), x), t([7.1, 7.1]))
    assert_close(run(ol.mean, x), t(7.1))
    assert_close(run(lambda x: x.T.sum(axis=1), x), t([7.1 * count] * 2))
    assert_close(run(ol.matmul, x.flatten(), ol.ones([x.size])), t(7.1 * x.size))
    assert_close(slope(lambda bias: x + bias, t([0.0, 0]), 0.1), t([0.1 * count] * 2))


def test_long_sums_within_other_ops_stay_accurate(run, slope):
    count = 200_000
    x = ol.full((count, 2), 7.1)
    assert_near(run(lambda x: F.mse_loss(x, x * 0), x), 7.1**2)
    assert_near(run(F.cross_entropy, x, ol.zeros([count], "int64")), math.log(2))
    assert_near(run(lambda x: F.adaptive_avg_pool2d(x[None, None], (2, 1)), x)[0, 0], [[7.1]] * 2)
    assert_near(run(lambda x: F.avg_pool2d(x.T[None, None], (1, count)), x)[0, 0], [[7.1]] * 2)
    ids = ol.where(ol.arange(count) < 3, 0, ol.arange(count) % 2 + 2)
    gradient = slope(lambda weight: F.embedding(ids, weight), ol.ones([4, 3]), 0.1)
    assert_near(gradient, [[0.1 * n] * 3 for n in (3, 0, count / 2 - 2, count / 2 - 1)])


def test_gradients_from_very_many_windows_stay_accurate(slope):
    x = ol.ones([1, 9, 1, 1])
    for pool, total in [
        (lambda x: F.adaptive_avg_pool2d(x, 50), 0.1 * 50**2),
        (lambda x: F.max_pool2d(x, 24, 1, 23), 0.1 * 24**2),
        (lambda x: F.avg_pool2d(x, 24, 1, 23), 0.1 * 24**2),
    ]:
        assert_near(slope(pool, x, 0.1), np.full(x.shape, total), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_often_repeated_indices_add_up_in_every_strip_and_slice(dtype):
    random = np.random.default_rng(0)
    x, value = (random.integers(-3, 4, (2, length, 259)).astype(dtype) for length in (5, 4500))
    index = random.permutation(np.repeat([0, -1, 3, 2], [500, 1999, 2000, 1]))
    result = ol.index_add(t(x), t(index), 1, t(value))
    np.add.at(x, np.s_[:, index], value)
    assert np.array_equal(result, x)


def test_variance_is_centred_first(run):
    def batch_norm(x, mean, variance):
        return F.batch_norm(x[:, None], mean * 1, variance * 1, training=True)[:, 0]

    x = t([30001.0, 30003])
    assert_close(run(lambda x: F.layer_norm(x, 2, epsilon=0), x), t([-1.0, 1]))
    assert_near(run(lambda x: F.layer_norm(x + x, 2), x), [-1, 1])
    assert_near(run(batch_norm, x, t([0.0]), t([1.0])), [-1, 1])
    assert_values(run(ol.var, t([1e7, 1e7 + 2] * 3000)), 1)
    assert_values(run(lambda x: F.layer_norm(x, 777), ol.full([2, 777], 1234.567)), [[0] * 777] * 2)


def test_integers(run):
    with pytest.raises(ZeroDivisionError):
        run(ol.floor_divide, t([9, 4], "int32"), t([2, 0], "int32"))
    assert_values(run(lambda x: x // 4, t(-11)), -3)
    assert_values(run(lambda x: x % 4, t(-11)), 1)
    assert_values(run(lambda x: x // -1, t(-128, "int8")), -128)
    assert_values(run(lambda x: x >> 2, t(-20, "int16")), -5)
    assert_values(run(lambda x: x << 16, t(3, "int16")), 0)
    assert_values(run(F.mse_loss, t([1], "uint8"), t([200], "uint8")), 199**2)


def test_integers_never_pass_through_floats(run):
    assert run(lambda x: x + (2**53 + 2), t([1])).tolist() == [2**53 + 3]
    assert run(lambda x: ol.full_like(x, 2**64 - 1), t(0, "uint64")).item() == 2**64 - 1
    assert run(lambda x: x + ol.arange(2**53, 2**53 + 2), t(0)).tolist() == [2**53, 2**53 + 1]
    assert_values(run(ol.isin, t([2**53 + 1]), t([2**53])), [False])


@pytest.mark.parametrize(("dtype", "start"), [("int64", 2**62), ("uint64", 2**64 - 3)])
def test_long_integers_are_subtracted_before_they_become_floats(run, dtype, start):
    x = t([start, start + 2], dtype)
    many = ol.tile(x[:, None], [40_000, 3])
    assert_values(run(ol.var, many), 1, "float32")
    assert_values(run(lambda x: x.std(0), many), [1] * 3)
    for name in ("var", "std"):
        decomposition = introspect.find_op(name).decomposition
        assert_values(decomposition(x, axis=(0,), correction=0, keepdims=False), 1, "float32")
    assert_values(run(ol.std, t([ol.iinfo(dtype).min, ol.iinfo(dtype).max], dtype)), 2.0**63)
    assert_values(run(lambda x: ol.isclose(x, x[:1], 0, 1), x), [True, False])
    assert_values(run(lambda x: ol.isclose(x, start + 2, 0, 0), x), [False, True])
    assert_values(run(lambda x: ol.isclose(x, x.flip(), 0, 2), x), [True, True])
    assert_values(run(lambda x: ol.isclose(x, 2.0**62, 0, 0), x), [start == 2**62, False])


def test_numpys_integers_do_not_wrap_in_arguments(run):
    x = ol.arange(9).reshape(3, 3)
    assert_values(run(lambda x: linalg.diagonal(x, np.uint8(1)), x), [1, 5])
    assert_values(run(lambda x: ol.roll(x[0], np.uint8(1)), x), [2, 0, 1])
    for counts in ([np.int8(100)], np.array([100], "int8")):
        assert run(lambda x, counts=counts: ol.tile(x[0], counts), x).shape == (300,)
    assert_values(run(lambda x: linalg.matrix_norm(x, np.int64(1)), x), 15)


def test_huge_shapes(run):
    assert run(lambda x: x.broadcast_to((3, 2**30))[2, 2**30 - 1 :], t(True)).tolist() == [True]
    with pytest.raises(ValueError, match="too large"):
        run(lambda x: x + ol.empty((2**40, 2**40)), t(1.0))


def test_python_scalars(run):
    def assign(x):
        x = x * 1
        x[[0]] = np.int64(300)
        return x

    assert_values(run(lambda x: x * 0.5, t([1.0])), [0.5], "float32")
    assert_values(run(lambda x: x * 0.1 + 0.2, t([1], "float64")), [0.1 + 0.2], "float64")
    assert_values(run(ol.add, t([1], "int8"), t(1, "int16")), [2], "int16")
    assert_values(run(lambda x: x < 300, t([5], "int8")), [True])
    for function in (lambda x: x + 300, assign):
        with pytest.raises(OverflowError):
            run(function, t([5], "int8"))


def test_half_precision_rounds_once_with_ties_to_even(run):
    assert_values(run(lambda x: x.astype("float16"), t([2049, 2051, 65520])), [2048, 2052, INF])
    assert_values(run(lambda x: x.astype("bfloat16"), t([257, 259])), [256, 260])
    just_above_a_tie = 257 + 1e-9
    assert_values(run(lambda x: x.astype("bfloat16"), t([just_above_a_tie], "float64")), [258])
    assert_values(t([just_above_a_tie], "bfloat16"), [258])
    assert_values(run(ol.sum, ol.ones([4096], "bfloat16")), 4096, "bfloat16")


def test_half_precision_need_not_hold_counts_or_intermediate_values(run, slope):
    count = 2**17
    signs = ol.tile(t([1, -1], "float16"), [count // 2])
    for function, pair in [
        (ol.mean, [1, 1]),
        (ol.var, [2, -2]),
        (ol.std, [1, -1]),
        (ol.max, [2, 0]),
        (lambda x: F.mse_loss(x, ol.zeros_like(x)), [2, -2]),
    ]:
        assert_values(slope(function, signs, 1024)[:2], np.array(pair) * 1024 / count, "float16")
    zero = t([0], "float16")
    assert slope(lambda x: F.batch_norm(x, zero, zero, epsilon=1e-8), zero[None]).item() == 1e4
    assert abs(slope(F.log_softmax, signs * 0)).max() < 0.01
    assert_values(run(F.mse_loss, t([256, 0], "float16"), t([0, 0], "float16")), 2**15, "float16")


def test_half_precision_need_not_hold_totals_or_scores():
    x = ol.full([2, 1, 4], 40_000, "float16")
    assert F.scaled_dot_product_attention(x, x, x, dropout_p=1e-9).tolist() == x.tolist()
    x.set_lod([[0, 2]])
    assert_values(F.sequence_pool(x), [[[40_000] * 4]], "float16")


def test_ordering_and_ties(run):
    assert_values(run(ol.sort, t([4, NAN, -2, 3])), [-2, 3, 4, NAN])
    assert_values(run(ol.argsort, t([6, 1, 6, 1])), [1, 3, 0, 2])
    assert_values(run(lambda x: x.argsort(descending=True), t([6, 1, 6, 1])), [0, 2, 1, 3])
    assert repr(run(ol.sort, t([0.0, -0.0, -1, 0.0])).tolist()) == "[-1.0, 0.0, -0.0, 0.0]"
    assert_values(run(ol.argmax, t([2, 8, 8])), 1)
    ties = ol.zeros([300_000])
    ties[70_000::50_000] = 1
    assert_values(run(ol.argmax, ties), 70_000)


@pytest.mark.parametrize("index", [t(5), t(-6), t(2**62), t([2**64 - 1], "uint64")])
def test_indices_are_checked_at_both_ends(run, index):
    with pytest.raises(IndexError, match=r"take: index .* is out of range for an axis of length 5"):
        run(ol.take, ol.arange(5), index)
    with pytest.raises(IndexError, match="embedding: index"):
        run(F.embedding, index, ol.ones([5, 2]))
    with pytest.raises(IndexError, match="out of range"):
        run(lambda x, index: x[index], ol.arange(5), index)


def test_an_index_past_int64_is_out_of_range():
    with pytest.raises(IndexError, match="out of the range"):
        ol.arange(5)[[2**70]]


@pytest.mark.parametrize("scatter", [ol.index_add, ol.index_copy])
def test_a_write_to_an_empty_axis_is_not_dropped(run, scatter):
    with pytest.raises(IndexError, match="an axis of length 0"):
        run(lambda x: scatter(x, t([0]), 0, t([1.0])), ol.zeros([0]))


def test_repeated_indices_add_up_in_gradients(slope):
    assert_values(slope(lambda w: ol.take(w, [2, 0, 2, 2]), ol.zeros([4])), [1, 0, 3, 0])
    assert_values(slope(lambda w: w[[1, 1, 0], [0, 0, 1]], ol.zeros([2, 2])), [[0, 1], [2, 0]])
