"""Kernels for composed functions, such as `dropout`."""

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import introspect, jit, plugin, static
from oarlock._ops.nn.whole_functions import WHOLE_FUNCTIONS
from oarlock.static import InputSpec
from oarlock.testing import check_backend
from tests.support.compilers import new_compiler


def by_parts(name):
    def kernel(*operands, **attributes):
        with ol.use_backend("cpu_cpp"):
            tensors = [None if x is None else ol.asarray(x) for x in operands]
            return (
                introspect.find_op(name)
                .function(
                    **dict(zip(introspect.find_op(name).operands, tensors, strict=True)),
                    **attributes,
                )
                .numpy()
            )

    return kernel


@pytest.fixture(scope="module", autouse=True)
def whole():
    backend = plugin.registry.backend("whole")
    for name in WHOLE_FUNCTIONS:
        backend.kernel(name, dtypes=["float32"])(by_parts(name))


def on_whole(function, *inputs):
    """Return the result, and how often each of the backend's kernels ran."""
    ol.seed(5)
    with ol.use_backend("whole"), ol.profile() as recording:
        result = function(*inputs)
    ol.seed(5)
    return result, {row.op: row.calls for row in recording.rows if row.backend == "whole"}


def loss_of(x, label):
    hidden = F.dropout(F.leaky_relu(x, 0.2), 0.3) + F.dropout(x, 0.3)
    return F.cross_entropy(F.dropout(hidden, training=False), label, label_smoothing=0.1)


RUNS = {"leaky_relu": 1, "dropout": 2, "cross_entropy": 1}
SPECS = [InputSpec(["n", 5]), InputSpec(["n"], "int64")]


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("prepare", [lambda f: f, jit.to_static, lambda f: jit.to_static(f, SPECS)])
def test_results_and_gradients_are_the_functions(prepare, needs_gradient):
    x, label = ol.randn([6, 5]), ol.arange(6) % 5
    x.stop_gradient = not needs_gradient
    actual, runs = on_whole(prepare(loss_of), x, label)
    expected = loss_of(x, label)
    assert runs == RUNS and actual.item() == pytest.approx(expected.item())
    if needs_gradient:
        np.testing.assert_allclose(*(ol.grad(y, x)[0] for y in (actual, expected)), atol=1e-6)


def test_a_program_finds_them_and_is_saved_without_them(tmp_path):
    program = static.Program()
    with ol.use_backend("whole"), static.program_guard(program):
        x = static.data("x", [None])
        y = F.softplus(x)
    feed = {"x": np.float32([0, 30])}
    (result,), runs = on_whole(lambda: static.Executor().run(program, feed, [y]))
    assert runs == {"softplus": 1} and result.tolist() == pytest.approx([np.log(2), 30])
    assert "softplus" not in str(program)


def test_other_calls_are_left_to_the_function():
    x, label = ol.randn([2, 3]), ol.asarray([0, 1])
    assert on_whole(F.mse_loss, x, x.astype("float64"))[1] == {}
    assert on_whole(F.dropout, x, 0.0) == (x, {})
    with pytest.raises(ValueError, match=r"^cross_entropy: reduction must be"):
        on_whole(lambda: F.cross_entropy(x, label, reduction="all"))
    with pytest.raises(TypeError, match="label must hold integers"):
        on_whole(F.cross_entropy, x, x)
    with pytest.raises(ValueError, match=r"^cross_entropy: weight must have shape \(3,\)"):
        introspect.find_op("cross_entropy").function(x, label, x)


def test_a_kernel_gets_operands_and_attributes():
    info = introspect.find_op("dropout")
    assert (info.operands, info.attributes) == (("x", "seed", "draw"), ("p", "axis", "mode"))
    assert "dropout" in introspect.find_backend("whole").kernels
    with ol.use_backend("whole"):
        assert ol.explain("softplus", ol.asarray([1.0])).backend == "whole"
    with pytest.raises(TypeError, match=r"must take \(x, \*, negative_slope\)"):
        plugin.registry.backend("careless").kernel("leaky_relu")(lambda x: x)


def test_a_compiler_gets_them_whole_or_else_their_parts():
    x, spy = ol.randn([4]), new_compiler(without=["relu6"])
    with spy.chosen():
        actual = jit.to_static(lambda x: F.relu6(F.leaky_relu(x)))(x)
    assert spy.ops()[0][:2] == ["leaky_relu", "relu"]
    assert actual.tolist() == F.relu6(F.leaky_relu(x)).tolist()


def test_the_kit_checks_each():
    report = check_backend("whole", ops=WHOLE_FUNCTIONS, dtypes="float32", quick=True, jobs=0)
    report.assert_passed()
    assert report.counts["passed"] == len(WHOLE_FUNCTIONS)


def test_the_kit_catches_wrong_ones():
    backend = plugin.registry.backend("sloppy")
    register = lambda name: backend.kernel(name, dtypes="float32")  # noqa: E731
    register("softplus")(lambda x, *, beta, threshold: np.logaddexp(0, x))
    register("dropout")(
        lambda x, seed, draw, **rest: by_parts("dropout")(x, seed, draw * 0, **rest)
    )
    register("nll_loss")(lambda x, y, w, **rest: by_parts("nll_loss")(x, y % x.shape[1], w, **rest))
    with np.errstate(all="ignore"):
        report = check_backend("sloppy", quick=True, jobs=0)
    assert [item.op for item in report.failures] == ["dropout", "nll_loss", "softplus"]
    assert {item.fault for item in report.failures} == {"wrong"}
