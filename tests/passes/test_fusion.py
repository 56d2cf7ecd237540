"""What plans fuse, fold and keep, and what they must leave alone."""

import math
from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock import plugin, static
from oarlock._dispatch import discovery
from oarlock.nn import functional as F


def tensors(*shapes):
    random = np.random.default_rng(0)
    return [ol.to_tensor(random.normal(size=shape), "float32") for shape in shapes]


def calls_of(function, *arguments):
    """Return the kernels of a call that is not the first, and check it against the eager one."""
    traced = ol.jit.to_static(function)
    traced(*arguments)
    with ol.profile() as profile:
        result = traced(*arguments)
    np.testing.assert_allclose(result.numpy(), function(*arguments).numpy(), rtol=1e-4, atol=1e-5)
    return Counter({row.op: row.calls for row in profile.rows})


def add_in_place(x, w, b):
    y = x @ w
    y += b
    return F.relu(y)


@pytest.mark.parametrize(
    ("function", "shapes", "kernel"),
    [
        (lambda x, y: ol.tanh(x * y + 1) * x - y**2, [(5, 7), (7,)], None),
        (lambda x, y: ol.tanh(x * y + 1) * x**3 - y, [(5, 7), (7,)], "fused_elementwise"),
        (lambda x, w, b: x @ w + b, [(5, 7), (7, 3), (3,)], "linear"),
        (add_in_place, [(5, 7), (7, 3), (3,)], "fused_linear"),
        (lambda x, w, b: x + F.gelu(b + x @ w.T), [(2, 5, 7), (7, 7), (7,)], "fused_linear"),
        (lambda x, y: F.layer_norm(x + y, 7), [(5, 7), (5, 7)], "fused_add_layer_norm"),
        (
            lambda q, k, v: F.softmax(q @ k.transpose([0, 2, 1]) * 0.3, axis=-1) @ v,
            [(2, 5, 8), (2, 6, 8), (2, 6, 3)],
            "fused_attention",
        ),
        (
            lambda q, m: F.softmax(m + ol.matmul(q, q, transpose_y=True) / math.sqrt(8)) @ q,
            [(2, 3, 5, 8), (5, 5)],
            "fused_attention",
        ),
    ],
)
def test_plain_code_is_fused(backend, function, shapes, kernel):
    # What is broadcast stays out of a chain, so that it is computed once.
    wanted = {kernel: 1} if kernel else {"pow": 1, "fused_elementwise": 1}
    assert calls_of(function, *tensors(*shapes)) == wanted


def test_a_residual_block_is_two_kernels_that_see_new_statistics(backend):
    x, first, second, mean, root, weight, bias = tensors(
        (2, 16, 12, 12), *[(16, 16, 3, 3)] * 2, *[16] * 4
    )
    first, second, variance = first / 24, second / 24, root**2 + 1

    def block(x):
        y = F.relu(F.batch_norm(F.conv2d(x, first, bias, padding=1), mean, variance))
        return F.relu(
            x + F.batch_norm(F.conv2d(y, second, padding=1), mean, variance, weight, bias)
        )

    assert calls_of(block, x) == {"fused_conv_nhwc": 2, "clone": 2}
    traced = ol.jit.to_static(block)
    before = traced(x).numpy()
    variance *= 3
    second[3] = 0.01
    np.testing.assert_allclose(traced(x), block(x), rtol=1e-4, atol=1e-5)
    assert np.abs(traced(x).numpy() - before).max() > 0.1


def test_a_convolution_keeps_what_else_reads_it_or_is_broadcast_to_it():
    x, weight, row = tensors((2, 3, 6, 6), (4, 3, 3, 3), 4)
    assert calls_of(lambda x: F.conv2d(x, weight) + row, x) == {"fused_conv2d": 1, "add": 1}
    assert calls_of(lambda x: F.relu(y := F.conv2d(x, weight)) * y, x) == {
        "fused_conv2d": 1,
        "fused_elementwise": 1,
    }


def test_a_convolution_takes_a_bias_that_is_added_for_each_channel():
    x, weight, bias, residual = tensors((2, 3, 6, 6), (4, 3, 3, 3), (1, 4, 1, 1), (2, 4, 4, 4))
    for shift in (bias, bias[0]):
        calls = calls_of(lambda x, b=shift: F.relu(F.conv2d(x, weight) + b + residual), x)
        assert calls == {"fused_conv2d": 1}
    twice = calls_of(lambda x: F.conv2d(x, weight, bias.flatten()) + bias, x)
    assert twice == {"fused_conv2d": 1, "add": 1}


def test_a_traced_batch_norm_updates_its_running_statistics():
    (x,), eager, traced = (
        tensors((2, 3, 6, 6)),
        ol.nn.BatchNorm2D(3),
        ol.jit.to_static(ol.nn.BatchNorm2D(3)),
    )
    for is_training in (True, True, False):
        np.testing.assert_array_equal(traced.train(is_training)(x), eager.train(is_training)(x))
    np.testing.assert_array_equal(traced._variance, eager._variance)
    assert not np.allclose(eager._variance, 1)


@pytest.mark.parametrize("shape", [(), (3,), (300, 1), (47, 531), (2, 70, 300)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chain_gives_the_bits_of_its_ops(shape, dtype):
    def function(x, y, z):
        t = F.gelu(2 - x * y) / (1 + ol.exp(z - x))
        return ol.maximum(t * t, -0.0) + F.gelu(t, approximate=True) ** 3

    x, y, z = (item.astype(dtype) for item in tensors(shape[::-1], shape[-1:], (*shape[:-1], 1)))
    x = ol.permute_dims(x, range(x.ndim)[::-1])
    np.testing.assert_array_equal(ol.jit.to_static(function)(x, y, z), function(x, y, z))


def test_a_long_chain_of_many_tensors_is_cut_into_pieces():
    arguments = tensors(*[(9,)] * 20)
    calls = calls_of(lambda *items: sum(ol.tanh(item) * 0.5 for item in items * 3), *arguments)
    assert calls["fused_elementwise"] > 1
    assert calls.total() < 30


def test_nothing_is_fused_across_a_write_to_its_operand():
    def function(x, alias):
        y = x * 2
        alias += 1
        return y + x

    x = ol.ones(3)
    assert ol.jit.to_static(function)(x, x[...]).tolist() == [4, 4, 4]


def test_a_view_between_two_writes_sees_the_second():
    def function(x):
        y = x * 1
        y += 1
        view = y[:1]
        y += 1
        return view

    assert ol.jit.to_static(function)(ol.ones(2)).tolist() == [3]


def test_a_fusion_gives_way_to_lengths_that_broadcast():
    with static.program_guard(program := static.Program()):
        x, skip = static.data("x", [-1, 4]), static.data("skip", [-1, 4])
        result = F.relu(x @ ol.ones([4, 4])) + skip
    for rows, kernels in ((3, {"fused_linear"}), (1, {"matmul", "relu", "add"})):
        feed = {"x": np.ones((3, 4), "float32"), "skip": np.ones((rows, 4), "float32")}
        static.Executor().run(program, feed, [result])
        with ol.profile() as profile:
            (found,) = static.Executor().run(program, feed, [result])
        assert found.tolist() == [[5] * 4] * 3
        assert {row.op for row in profile.rows} == kernels
    with pytest.raises(ValueError, match=r"add: shapes must broadcast(.|\n)*test_fusion.py"):
        static.Executor().run(program, feed | {"skip": np.ones((2, 4), "float32")}, [result])


def test_weights_are_folded_until_they_change():
    w, x = tensors((4, 4), (2, 4))

    def function(x):
        return x @ (ol.exp(w) + ol.eye(4)).T

    assert calls_of(function, x) == {"matmul": 1}
    traced = ol.jit.to_static(function)
    for write in (
        lambda: w.add_(1),
        lambda: w[0].add_(1),
        lambda: np.asarray(w).fill(0.5),
        lambda: np.from_dlpack(w).fill(0.25),
    ):
        traced(x)
        write()
        np.testing.assert_allclose(traced(x), function(x), rtol=1e-5)
    assert calls_of(function, x) == {"matmul": 1}


@pytest.mark.parametrize("is_ours", [True, False])
def test_memory_that_another_library_holds_is_read_on_every_call(is_ours):
    (x,) = tensors((40, 96))
    array = np.asarray(w := ol.ones([96, 96])) if is_ours else np.ones((96, 96), "float32")
    w = w if is_ours else ol.asarray(array)
    traced = ol.jit.to_static(lambda x: x @ w + x @ (w * 2))
    for value in (1, 2, 3):
        array[...] = value
        np.testing.assert_allclose(traced(x), x @ w * 3, rtol=1e-4, atol=1e-3)


def test_packed_weights_follow_writes():
    x, w = tensors((40, 200), (200, 300))
    traced = ol.jit.to_static(lambda x: x @ w)
    for rows in (40, 30, 40):
        np.testing.assert_allclose(traced(x[:rows]), x[:rows] @ w, rtol=1e-4, atol=1e-3)
        w[3] += 1


@pytest.fixture
def own_backend():
    before = [item.name for item in discovery.all_backends()]
    yield plugin.registry.backend("own", place="cpu")
    discovery._withdraw_all_but(before)


def test_a_backend_that_takes_no_channels_last_gets_no_transposes(own_backend):
    x, weight = tensors((1, 4, 5, 5), (4, 4, 3, 3))
    with ol.use_backend("own"), ol.profile() as profile:
        ol.jit.to_static(lambda x: F.conv2d(F.conv2d(x, weight), weight))(x)
    assert {row.op for row in profile.rows} == {"conv2d"}


def test_a_backend_keeps_its_kernels_unless_it_offers_the_fused_op(own_backend):
    def function(x, w):
        return F.relu(x @ w)

    def backends():
        with ol.use_backend("own"), ol.profile() as profile:
            ol.jit.to_static(function)(*tensors((2, 3), (3, 4)))
        return {row.op: row.backend for row in profile.rows}

    own_backend.kernel("matmul", dtypes=["float32"])(lambda x, y: x @ y)
    assert backends() == {"matmul": "own", "relu": "cpu_cpp"}

    reason = None

    @own_backend.kernel("fused_linear", dtypes=["float32"], decline=lambda *_, **__: reason)
    def fused_linear(x, weight, bias, residual, *, activation):
        return np.maximum(x @ weight, 0)

    assert backends() == {"fused_linear": "own"}
    reason = "not today"
    assert backends() == {"matmul": "own", "relu": "cpu_cpp"}


@pytest.mark.parametrize(
    "reuse", [lambda y: y + y, lambda y: F.relu(y) + y, lambda y: y + y.tanh()]
)
@pytest.mark.parametrize(
    ("first", "shapes"),
    [
        (ol.matmul, [(5, 7), (7, 3)]),
        (lambda x, w: x @ w.astype("bfloat16"), [(5, 7), (7, 3)]),
        (F.conv2d, [(1, 8, 5, 5), (8, 8, 3, 3)]),
        (lambda x, w: F.conv2d(F.conv2d(x, w), w), [(1, 8, 5, 5), (8, 8, 3, 3)]),
    ],
)
def test_a_result_may_be_its_own_residual(first, shapes, reuse):
    assert calls_of(lambda x, w: reuse(first(x, w / 8)), *tensors(*shapes))
