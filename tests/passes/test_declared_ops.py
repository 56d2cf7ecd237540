"""A plan finds the decomposition of an op that the chosen backend declares, and runs its kernel."""

from typing import Annotated, Literal

import numpy as np
import pytest

import oarlock as ol
from oarlock import Tensor, jit, plugin
from oarlock.static import InputSpec


def declare(backend, decomposition, **options):
    def kernel(*operands, **attributes):
        CALLS.append(attributes)
        with ol.use_backend("cpu_cpp"):
            return decomposition(*map(ol.asarray, operands), **attributes).numpy()

    def register(function):
        op = backend.op(
            dtypes=["float32"], decomposition=decomposition, reference=kernel, **options
        )
        declared = op(function)
        backend.kernel(declared.__name__, decline=too_long)(kernel)

    return register


def too_long(x, *others, **attributes):
    return "too long" if 100 in x.shape else None


CALLS = []


def gate(x, y, *, slope):
    return ol.where(x > 0, x, x * slope) * ol.sigmoid(y)


def centred(x, *, axis, by):
    return ol.tanh(x - getattr(ol, by)(x, axis=axis, keepdims=True))


def unpacked_product(x, codes):
    return x @ (codes.astype("float32") - 8)


def product_samples(make, shape):
    _, depth = shape  # That it raises for other ranks must not stop a plan.
    yield {"x": make(shape), "codes": make.in_dtype("uint8")((depth, 2), 0, 15)}


@pytest.fixture(scope="module", autouse=True)
def fuser():
    backend = plugin.registry.backend("fuser")

    @declare(backend, gate)
    def gated(x: Tensor, y: Tensor, slope: float = 0.25) -> Tensor:
        """A leaky ReLU times a sigmoid."""

    @declare(backend, lambda x: ol.where(x > 0, x, x * 0.25))
    def leaky(x: Tensor) -> Tensor:
        """The start of `gated`."""

    @declare(backend, centred, shape=lambda x, *, axis, by: x)
    def squashed(x: Tensor, axis: int = -1, by: Literal["mean", "max"] = "mean") -> Tensor:
        """The tanh of centred values."""

    @declare(backend, lambda x: x.reshape([x.shape[0] * 2, -1]).sum(1), shape=halves, samples=even)
    def halved(x: Tensor) -> Tensor:
        """The sums of the halves of each row."""

    @declare(backend, lambda x: ol.cos(x * ol.asarray([1.0, 2, 3, 4])), samples=rows_of_four)
    def waves(x: Tensor) -> Tensor:
        """It has a constant."""

    options = {"shape": lambda x, codes: (x[0], codes[1]), "samples": product_samples}

    @declare(backend, unpacked_product, **options)
    def packed(x: Tensor, codes: Annotated[Tensor, plugin.OwnDType("uint8")]) -> Tensor:
        """A product with small integers."""


def halves(x):
    return (2 * x[0],)


def even(make, shape):
    return [{"x": make((3, 4))}]


rows_of_four = even


def fused_in(function, *inputs, specs=None, backend="fuser"):
    """Return the plugin's ops that ran."""
    CALLS.clear()
    with ol.use_backend(backend), ol.profile() as recording:
        actual = jit.to_static(function, specs)(*inputs)
    np.testing.assert_allclose(actual.numpy(), function(*inputs).numpy(), rtol=1e-5, atol=1e-6)
    return sorted(row.op.removeprefix("fuser.") for row in recording.rows if "." in row.op)


X, Y = ol.asarray(np.linspace(-2, 2, 48, dtype="float32").reshape(2, 6, 4))


@pytest.mark.parametrize("specs", [None, [InputSpec(["n", 4])] * 2])
def test_attributes_are_read_off_the_graph_and_the_longest_op_wins(specs):
    def function(x, y):
        return ol.exp(ol.sigmoid(y + 1) * ol.where(x > 0, x, 0.125 * x))

    assert fused_in(function, X, Y, specs=specs) == ["gated"] and CALLS == [{"slope": 0.125}]
    assert fused_in(lambda x, y: gate(x, y, slope=0.25), X, Y, specs=specs) == ["gated"]


def test_choices_and_axes():
    assert fused_in(lambda x: centred(x, axis=0, by="max"), X) == ["squashed"]
    assert CALLS == [{"axis": 0, "by": "max"}]


def test_one_tensor_for_two_operands():
    assert fused_in(lambda x: gate(x, x, slope=2.0), X) == ["gated"]


@pytest.mark.parametrize("specs", [None, [InputSpec(["n", 4])]])
def test_lengths_in_a_decomposition(specs):
    assert fused_in(lambda x: x.reshape([x.shape[0] * 2, -1]).sum(1), X, specs=specs) == ["halved"]
    assert fused_in(lambda x: x.reshape([x.shape[0] * 4, -1]).sum(1), X, specs=specs) == []


def test_constants_must_be_equal():
    assert fused_in(lambda x: ol.cos(x * ol.asarray([1.0, 2, 3, 4])), X) == ["waves"]
    assert fused_in(lambda x: ol.cos(x * ol.asarray([1.0, 2, 3, 5])), X) == []


def test_weights_stay_packed_rather_than_folded():
    codes = ol.arange(12).astype("uint8").reshape([4, 3])
    assert fused_in(lambda x: unpacked_product(x, codes), X) == ["packed"]


def shared(x, y):
    gates = ol.sigmoid(y)
    return ol.where(x > 0, x, x * 0.5) * gates + gates


def written(x, y):
    x = x + 0.5
    leaked = ol.where(x > 0, x, x * 0.5)
    x[0] = 7
    return leaked * ol.sigmoid(y) + x


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ol.where(x > 1, x, x * 0.25) * ol.sigmoid(y),
        lambda x, y: ol.where(x > 0, x, y * 0.25) * ol.sigmoid(y),
        lambda x, y: ol.where(x > 0, x, x * y) * ol.sigmoid(y),
        lambda x, y: ol.tanh(x - ol.mean(x[:4], axis=1)),
        lambda x, y: gate(x.astype("float64"), y, slope=0.5),
        lambda x, y: gate(ol.tile(x[:1], [100, 1]), y[0], slope=0.5),  # The kernel declines it.
        shared,
        written,
    ],
)
def test_what_is_not_the_op_is_left(function):
    assert fused_in(function, X, Y) == []


def test_only_the_chosen_backends_ops_are_looked_for():
    assert fused_in(lambda x, y: gate(x, y, slope=0.25), X, Y, backend="cpu_cpp") == []
