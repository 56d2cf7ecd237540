"""A weight that only plans can reach is not kept beside its packed form, and comes back intact."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import _native
from oarlock.jit import to_static
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support.onnx_models import parsed


def numbers(*shape, dtype="float32"):
    """Small integers, so that every order of adding them gives the same result."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def unreadable():
    with open("/proc/self/maps") as file:
        spans = [line.split()[0].split("-") for line in file if " ---p " in line]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


class Weight:
    def __init__(self, array):
        self.array, self.tensor = array, ol.to_tensor(array)
        self._address = self.tensor.data_ptr() + array.nbytes // 2
        _native.seal(self.tensor)

    @property
    def is_given_up(self):
        return any(self._address in span for span in unreadable())


@pytest.fixture(autouse=True)
def on_cpu_cpp():
    with ol.use_backend("cpu_cpp"):
        yield


def product_with(weight, is_transposed=False):
    held = weight.tensor
    spec = InputSpec([None, held.shape[is_transposed]], held.dtype)
    traced = to_static(lambda x: x @ (held.T if is_transposed else held), [spec])

    def check(rows):
        x = numbers(rows, spec.shape[1], dtype=weight.array.dtype)
        expected = x @ (weight.array.T if is_transposed else weight.array)
        np.testing.assert_array_equal(traced(ol.to_tensor(x)).numpy(), expected)

    return check


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_gives_its_weight_up_until_few_rows_need_it(dtype, is_transposed):
    weight = Weight(numbers(301, 203, dtype=dtype))
    check = product_with(weight, is_transposed)
    for turn, rows in enumerate([40, 40, 23, 300, 1, 40]):
        check(rows)
        assert weight.is_given_up == (turn < 4)
    np.testing.assert_array_equal(weight.tensor.numpy(), weight.array)


@pytest.mark.parametrize("shape", [(3000, 9), (9, 3000), (130, 130), (20000, 1)])
def test_every_way_of_multiplying_finds_the_weight(shape):
    for x in (numbers(2, shape[0]), numbers(shape[0], 200).T, numbers(3, 9, shape[0])[:, ::2]):
        weight = Weight(numbers(*shape))
        traced = to_static(lambda x, held=weight.tensor: x @ held)
        for given in (numbers(50, shape[0]), x):
            np.testing.assert_array_equal(traced(ol.asarray(given)).numpy(), given @ weight.array)


@pytest.mark.parametrize(
    "read",
    [
        np.asarray,
        np.from_dlpack,
        lambda x: x.tolist(),
        lambda x: x + 0,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x[ol.arange(len(x))],
        lambda x: ol.to_tensor(list(x)),
        lambda x: ol.stack([row + 0 for row in x]),
        lambda x: [[x[i, j].item() for j in range(x.shape[1])] for i in range(len(x))],
    ],
)
def test_any_other_reader_gets_the_elements_back(read):
    weight = Weight(numbers(130, 150))
    product_with(weight)(40)
    assert weight.is_given_up
    np.testing.assert_array_equal(read(weight.tensor), weight.array)


def test_a_write_is_seen():
    weight = Weight(numbers(130, 150))
    (check := product_with(weight))(40)
    weight.array[70] = weight.tensor[70] = 3
    check(40)


def test_threads_race_to_pack_and_to_unpack():
    for _ in range(5):
        check = product_with(Weight(numbers(301, 203)))
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(check, [60, 50, 60, 70, 60, 2, 60, 1]))


def test_memory_that_was_given_up_can_be_used_again():
    product_with(weight := Weight(numbers(301, 203)))(40)
    del weight.tensor
    gc.collect()
    assert ol.ones([301, 203]).sum().item() == 301 * 203 and not weight.is_given_up


@pytest.mark.parametrize("shape", [(70, 99, 1, 3), (37, 50, 5, 2), (7, 3000, 1, 1)])
def test_a_convolution_gives_its_weight_up(shape):
    weight, x = Weight(numbers(*shape)), ol.to_tensor(numbers(1, shape[1], 9, 9))
    held, last = weight.tensor, ol.ones([16, shape[0], 1, 1])

    def network(x, first=held):  # Channels go last only between two convolutions.
        return F.conv2d(F.conv2d(x, first), last)

    traced, expected = to_static(network), network(x, ol.to_tensor(weight.array))
    for _ in range(2):
        np.testing.assert_array_equal(traced(x).numpy(), expected.numpy())
    assert weight.is_given_up or shape[0] < 16  # So few filters may have a form of their own.
    np.testing.assert_array_equal(held.numpy(), weight.array)


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float32", "y = MatMul(x, w)"),
        ("float32", "folded = Neg(w) y = MatMul(x, folded)"),
        ("uint8", "y = MatMulInteger(x, w)"),
        ("int8", "y = MatMulInteger(x, w)"),
    ],
)
def test_a_session_holds_its_weights_once(dtype, body):
    weight, x = numbers(601, 403, dtype=dtype), numbers(30, 601, dtype=dtype)
    given, made = ("float", "float") if dtype == "float32" else (dtype, "int32")
    model = parsed(f"m ({given}[n, 601] x) => ({made}[n, 403] y) {{ {body} }}", w=weight)
    expected = x.astype("int64") @ weight.astype("int64") * (-1 if "Neg" in body else 1)
    session, before = ol.onnx.InferenceSession(model), unreadable()
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)
    assert any(0.4 < len(span) / weight.nbytes <= 1 for span in {*unreadable()} - {*before})
    with ol.use_backend("numpy_ref"):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)
