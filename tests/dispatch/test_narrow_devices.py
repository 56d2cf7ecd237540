"""A device that declares 32-bit indices."""

import numpy as np
import onnx.parser
import pytest

import oarlock as ol
from oarlock import introspect, jit, nn, plugin, static
from oarlock._kit.trial import require_results
from oarlock.nn import functional as F
from tests.support import KERNEL_OPS, call_for_all, new_backend
from tests.support.training_twins import conv_net, our_model, our_step, transformer


def test_what_would_be_int64_is_int32(narrow):
    x = ol.asarray([[3.0, 9], [7, 1]], device=narrow)
    with ol.use_backend(None, fallback="error"):
        results = [
            (ol.asarray([5, -(2**31)], device=narrow), [5, -(2**31)]),
            (ol.asarray(np.arange(6)[::2]).to(narrow), [0, 2, 4]),
            (ol.arange(3, device=narrow), [0, 1, 2]),
            (ol.full([1], 7, device=narrow), [7]),
            (x.argmax(1), [1, 0]),
            (x.astype("int64")[0], [3, 9]),
            (ol.asarray(x, "int64")[0], [3, 9]),
            ((x > 2).sum(0), [2, 1]),
            (x[[1, 0], [0, 1]].astype("int64") + 1, [8, 10]),
        ]
    for result, values in results:
        assert (result.dtype, result.place, result.tolist()) == (ol.int32, narrow, values)
    assert ol.asarray([1]).dtype is ol.int64
    assert introspect.find_backend(narrow.kind).missing_primitives == {}


@pytest.mark.parametrize(
    "action",
    [
        lambda place: ol.asarray([2**31], device=place),
        lambda place: ol.asarray([-(2**31) - 1]).to(place),
        lambda place: ol.asarray([1.0, 3e9]).numpy().astype("int64") + ol.ones([2], device=place),
        lambda place: ol.ones([1], "int64", device=place) * 2**32,
        lambda place: ol.full([1], 2**40, device=place),
        lambda place: ol.arange(2**31 - 1, 2**31 + 1, device=place),
        lambda place: ol.randint(0, 2**32, device=place),
        lambda place: ol.ones([3], device=place).take([2**32]),
    ],
)
def test_a_value_that_does_not_fit_is_refused(narrow, action):
    with pytest.raises(OverflowError, match="int32"):
        action(narrow)


def test_unsigned_values_do_not_wrap(narrow):
    large = ol.asarray([2**32 - 1], "uint32", device=narrow)
    with ol.use_backend(None, fallback="allow"):
        with pytest.raises(TypeError, match="must become int64"):
            large.maximum(ol.asarray([1], device=narrow))
        with pytest.raises(IndexError):
            ol.ones([3], device=narrow).take(large)


@pytest.mark.parametrize("info", KERNEL_OPS, ids=lambda info: info.name)
def test_every_op_decomposes_or_falls_back_with_the_right_values(info, narrow):
    dtypes = [item for item in info.dtypes if item.name in ("bool", "int32", "float32")]
    compared = 0
    for dtype in dtypes or info.dtypes[:1]:
        pairs = (info.samples(dtype, (4, 4), device=place) for place in ("cpu", narrow))
        for here, there in zip(*pairs, strict=True):
            with ol.use_backend(None, fallback="allow"):
                found = [item.to("cpu") for item in call_for_all(info, there)]
            with ol.use_backend("numpy_ref"):
                expected = call_for_all(info, here)
            expected = [x.astype("int32") if x.dtype is ol.int64 else x for x in expected]
            require_results(info, here, found, expected)
            compared += 1
    assert compared


COMPOSED = {
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: ol.stack(ol.nonzero(x > 0)),
    "repeat": lambda x: ol.repeat(x[0, 0, 0], (x[0, 0, 0] > 0).astype("int64") + 1),
    "topk": lambda x: ol.topk(x, 2).indices,
    "unique": lambda x: ol.unique((x * 2).astype("int64")),
    "interpolate": lambda x: F.interpolate(x, [7, 9], mode="bilinear"),
    "pad": lambda x: F.pad(x, [1, 2, 2, 1], mode="reflect"),
    "thin_gather": lambda x: x[0, 0, 0].broadcast_to([999, 6])[[1, -2]],
    "floor": lambda x: (x * 1e9).floor() / 1e9,
    "dropout": lambda x: F.dropout(x, 0.5),
    "shape": lambda x: x.reshape([ol.shape(x)[2], -1]) * ol.numel(x),
    "one_hot": lambda x: F.one_hot(x.argmax(-1) + 1, 7),
}


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", COMPOSED)
def test_composed_functions(name, traced, narrow):
    x = ol.asarray(np.random.default_rng(0).uniform(-4, 4, (1, 2, 5, 6)), "float32")
    function = jit.to_static(COMPOSED[name]) if traced else COMPOSED[name]
    ol.seed(2**40)
    expected = COMPOSED[name](x)
    with ol.use_backend(None, fallback="allow"):
        for _ in range(2):
            ol.seed(2**40)
            np.testing.assert_allclose(function(x.to(narrow)).numpy(), expected.numpy(), 1e-5, 1e-5)


def test_random_choices(narrow):
    ol.seed(0)
    with ol.use_backend(None, fallback="allow"):
        order = ol.randperm(50, device=narrow).tolist()
        chosen = ol.multinomial(ol.asarray([[1.0, 0, 3], [0, 1, 0]], device=narrow), 4000, True)
    assert sorted(order) == list(range(50)) != order
    counts = [np.bincount(row, minlength=3) for row in chosen.numpy()]
    np.testing.assert_allclose(counts, [[1000, 0, 3000], [0, 4000, 0]], 0.1)


@pytest.mark.parametrize(
    "twins", [conv_net(4, 4, 2, 3), transformer(2, 5, 8, 2, 11)], ids=["conv", "transformer"]
)
def test_training_stays_there(twins, narrow):
    batch = twins.batch(np.random.default_rng(0))

    def losses(place):
        model = our_model(twins).to(place)
        optimizer = ol.optimizer.AdamW(0.01, parameters=model.parameters())
        inputs = [ol.to_tensor(item, place=place) for item in batch]
        with ol.use_backend(None, fallback="error"):
            return [our_step(model, optimizer, *inputs) for _ in range(3)]

    np.testing.assert_allclose(losses(narrow), losses("cpu"), 1e-4)


def test_a_saved_model_that_takes_int64_runs_there(narrow, tmp_path):
    model, ids = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 2)), ol.asarray([[4, 0, -1]])
    jit.save(model, tmp_path / "model", [static.InputSpec([None, 3], "int64")])
    loaded = jit.load(tmp_path / "model").to(narrow)
    with ol.use_backend(None, fallback="error"):
        np.testing.assert_allclose(loaded(ids.to(narrow)).numpy(), model(ids).numpy(), 1e-5, 1e-6)
        typed = jit.to_static(lambda ids: ids + 1, [static.InputSpec([None, 3], "int64")])
        assert typed(ids.to(narrow)).tolist() == [[5, 1, 0]]


def test_a_program_with_int64_state_and_a_loop_runs_there(narrow):
    main = static.Program()
    with static.program_guard(main):
        ids = static.data("ids", [None], "int64")
        _, total = static.nn.while_loop(
            lambda i, _: i < 3, lambda i, t: [i + 1, t + ids.sum()], [ol.zeros([], "int64")] * 2
        )
    with ol.use_backend(None, fallback="error"):
        for fed in (np.array([1, 2]), ol.asarray([1, 2], device=narrow)):
            assert static.Executor(narrow).run(main, {"ids": fed}, [total])[0] == 9


def test_a_traced_branch_may_give_an_input_or_an_index(narrow):
    @jit.to_static
    def pick(x, other):
        return static.nn.cond(x.sum() > 0, lambda: x.argmax(), lambda: other)

    x, other = ol.asarray([1.0, 2], device=narrow), ol.asarray(7, device=narrow)
    assert [pick(x * sign, other).item() for sign in (1, -1)] == [1, 7]


def test_an_onnx_model_keeps_its_int64_inputs_and_outputs(narrow):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (int64[n] ids) => (int64[m] y)
        <int64[1] one = {1}, int64[1] end = {9223372036854775807}> {
            rest = Slice(ids, one, end)
            count = Shape(ids)
            y = Mul(rest, count)
        }
    """)
    ol.set_device(narrow)
    try:
        with ol.use_backend(None, fallback="error"):
            (y,) = ol.onnx.InferenceSession(model).run(None, {"ids": np.array([4, 5, 6])})
    finally:
        ol.set_device("cpu")
    assert (y.dtype, y.tolist()) == (np.int64, [15, 18])


def test_limits_are_checked(narrow, new_device):
    for bad in ({"index_bits": 16}, {"product_bits": 23}, {"product_bits": True}):
        with pytest.raises(ValueError, match="_bits must be"):
            plugin.Limits(**bad)
    with pytest.raises(TypeError, match="must be a bool"):
        plugin.Limits(flushes_subnormals="no")
    with pytest.raises(TypeError, match=r"must be a plugin\.Limits"):
        new_backend().limits = {}
    with pytest.raises(ValueError, match="only a device's backend"):
        new_backend().limits = plugin.Limits(index_bits=32)
    ol.CustomPlace((used := new_device()).name)
    with pytest.raises(ValueError, match="once a device is in use"):
        used.limits = plugin.Limits(index_bits=32)
