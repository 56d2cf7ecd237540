"""What is composed of other ops stays on the GPU, and gives the host's results."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from tests.support import assert_close


def test_an_op_that_decomposes():
    info = introspect.find_op("repeat_positions")
    for dtype in {ol.bool, ol.int64, ol.float16, ol.float32} & {*info.dtypes}:
        samples = (info.samples(dtype, (5, 7), extremes=True, device=at) for at in ("gpu", "cpu"))
        for sample, on_host in zip(*samples, strict=True):
            with ol.use_backend("numpy_ref"):
                expected = info.function(*on_host.args)
            np.testing.assert_array_equal(info.function(*sample.args).numpy(), expected.numpy())


def written(x):
    y = x * 1
    y[y < 0] = 0.5
    y[[2, 0, 2], 1:] = x[:3, :3] ** 2
    return y


CALLS = {
    "mask": lambda x: x[x > 0],
    "indices": lambda x: x[[[0], [2]], x[0].argsort()],
    "writes": written,
    "take_along_axis": lambda x: ol.take_along_axis(x, x.argsort(0), axis=0),
    "nonzero": lambda x: x[ol.nonzero(x > 0)] * ol.count_nonzero(x),
    "unique_all": lambda x: sum(part.sum() for part in ol.unique_all(x.round() + x - x)),
    "isin": lambda x: ol.isin(x, x[0]) * x * ol.isin(1.0, x[0] * 0 + 1),
    "repeat": lambda x: ol.repeat(ol.repeat(x, [2, 0, 1], axis=0), 2),
    "diff": lambda x: ol.diff(ol.broadcast_arrays(x, x[0])[1] * x),
    "products": lambda x: ol.vecdot(x, x) + ol.tensordot(x, x.conj().real()),
    "comparison": lambda x: (x.astype("int8") < 300) * x,
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    def results(place):
        x = ol.to_tensor(np.arange(12.0).reshape(3, 4) * 7 % 12 / 4 - 1, None, place, False)
        y = CALLS[name](x)
        assert y.place == x.place
        return y.to("cpu"), ol.grad(y, x)[0].to("cpu")

    with ol.use_backend("numpy_ref"):
        expected = results("cpu")
    for actual, wanted in zip(results("gpu"), expected, strict=True):
        assert_close(actual.detach(), wanted.detach())


def test_writes_that_no_gradient_follows():
    x = ol.arange(6, device="gpu").reshape(2, 3)
    x[[1, 0]] = x
    x[x == 4] = -1
    x.T[[2]] = 9
    assert x.tolist() == [[3, -1, 9], [0, 1, 9]]


def test_interchange():
    z = ol.asarray([1 + 2j, 3 - 4j], device="gpu")
    assert (z.real() + z.imag()).tolist() == [3, -1]
    assert z.place in ol.__array_namespace_info__().devices()
    assert np.sum(z) == 4 - 2j
    with pytest.raises(BufferError, match="on the host"):
        memoryview(z)
