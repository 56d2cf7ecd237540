"""Memory that passes to and from other libraries."""

import array
import gc
import itertools
import weakref

import numpy as np
import pytest

import oarlock as ol
from tests.support import DTYPES, assert_values, run_python


def test_default_dtypes():
    data = [
        True,
        1,
        1.5,
        1j,
        [1, 2.5],
        [],
        range(2),
        np.float64(1),
        [np.ones(2, np.int8)],
        [ol.ones([], "float64")],
    ]
    assert [ol.to_tensor(item).dtype.name for item in data] == (
        "bool int64 float32 complex64 float32 float32 int64 float64 int8 float64".split()
    )
    assert_values(ol.asarray(array.array("h", [1, 2])), [1, 2], "int16")


@pytest.mark.parametrize("dtype", [None, *DTYPES], ids=str)
def test_plain_lists_are_read_as_any_others_are(dtype):
    class Row(list):
        """The runtime reads Python's own lists itself, and leaves this to NumPy."""

    def outcome(data):
        try:
            x = ol.asarray(data, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            return type(error), str(error)
        assert repr(x[::-1].tolist()) == repr(x.numpy()[::-1].tolist())
        return x.dtype, x.shape, repr(x.tolist())

    values = [True, 0, -1, 300, 2051, 2**63, 2**70, -0.0, 2.7, 1e300, float("nan"), 2j, None, [1]]
    for pair in itertools.product(values, values):
        assert outcome([pair, list(pair)]) == outcome(Row([pair, list(pair)])), pair


def test_signals_are_handled_while_lists_are_converted():
    """Not for ThreadSanitizer, which holds a signal back while a loop makes no call to libc."""
    code = """
        import signal, time

        def with_alarm(handler, convert):
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                return convert()
            except KeyboardInterrupt:
                return "interrupted"

        def empty_them(*_):
            shared[0].clear()
            shared.clear()

        ol.ones(1)
        shared = [[[True] * 1000] * 1000] * 1000
        print(with_alarm(empty_them, lambda: ol.asarray(shared).size))
        rows = ol.broadcast_to(ol.asarray(True), [1000] * 3)
        before = time.process_time()
        print(with_alarm(signal.default_int_handler, rows.tolist), time.process_time() - before < 2)
    """
    assert run_python(code).split() == ["0", "interrupted", "True"]


def test_what_shares_and_what_copies():
    source = np.arange(3.0)
    shared = ol.asarray(source)
    copies = [
        ol.to_tensor(source),
        ol.asarray(source, copy=True),
        ol.to_tensor(shared),
        shared.numpy(),
    ]
    np.asarray(shared)[0] = 7
    assert source[0] == 7 and [item[0].item() for item in copies] == [0] * 4
    assert ol.asarray(shared) is shared
    for data, dtype in [([1], None), (source, "float32"), (source.astype(">f8"), None)]:
        with pytest.raises(ValueError, match="copy=False"):
            ol.asarray(data, dtype, copy=False)


def test_odd_memory_is_converted():
    assert_values(ol.asarray(np.array([1, 2], ">i2")), [1, 2], "int16")
    records = np.array([(0, 1.5), (0, 2.5)], [("pad", "u1"), ("value", "f4")])
    assert_values(ol.asarray(records["value"]) + 1, [2.5, 3.5])
    with pytest.raises(TypeError, match="datetime64"):
        ol.asarray(np.zeros(1, "M8[s]"))


@pytest.mark.parametrize("convert", [ol.asarray, ol.from_dlpack])
def test_read_only_memory_is_never_written(convert):
    x = convert(np.frombuffer(b"\1\2", np.uint8))
    assert_values(x + 1, [2, 3])
    with pytest.raises(ValueError, match="read-only"):
        x[::-1][0] = 5
    assert not np.asarray(x).flags.writeable and not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()


@pytest.mark.parametrize("convert", [ol.asarray, ol.from_dlpack])
def test_the_owner_lives_exactly_as_long_as_its_views(convert):
    source = np.arange(7)
    alive = weakref.ref(source)
    back = np.from_dlpack(convert(source)[::-3])
    unused_capsule = convert(source).__dlpack__()
    del source
    gc.collect()
    assert alive() is not None and back.tolist() == [6, 3, 0]
    del back, unused_capsule
    assert alive() is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dlpack_round_trip(dtype):
    x = ol.eye(3, 2, dtype).T
    back = ol.from_dlpack(x)
    assert (back.dtype, back.strides, back.tolist()) == (dtype, x.strides, x.tolist())
    assert np.shares_memory(back, x) and not np.shares_memory(ol.from_dlpack(x, copy=True), x)
    assert ol.from_dlpack(x[:0]).shape == (0, 3) and ol.from_dlpack(x[0, 0]).shape == ()


def test_dlpack_from_before_version_1():
    class Old:
        def __dlpack__(self):
            return capsule

    capsule = np.arange(7)[::-3].__dlpack__()
    assert_values(ol.from_dlpack(Old()) + 1, [7, 4, 1])
    with pytest.raises(BufferError, match="unused DLPack capsule"):
        ol.from_dlpack(Old())


def test_arrays_mix_with_tensors():
    assert_values(np.ones(2, np.float32) + ol.ones([2]), [2, 2], "float32")
    assert_values(np.eye(2) @ ol.ones([2]), [1, 1], "float64")


def test_the_buffer_protocol_shares_memory():
    x = ol.arange(6, dtype="int32").reshape(2, 3)
    view = memoryview(x.T)
    assert (view.format, view.shape, view.strides, view.readonly) == ("i", (3, 2), (4, 12), False)
    view[2, 0] = 9
    assert x[0, 2] == 9
    assert ol.asarray(view, copy=False).data_ptr() == x.data_ptr()
    ol.assign(ol.ones(1), x)
    assert view.tolist() == [[0, 3], [1, 4], [9, 5]]
    assert memoryview(x.broadcast_to(3)).readonly
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(ol.ones(1, "bfloat16"))


def test_numpys_functions_take_tensors():
    x = ol.asarray([[1.0, 2.0], [3.0, 6.0]])
    assert (np.sum(x), np.mean(x), np.max(x)) == (12, 3, 6)
    assert np.var(x, axis=0, ddof=1).tolist() == [2, 8]
    assert type(np.concatenate([x, np.ones((1, 2))])) is np.ndarray


def test_an_array_on_the_left_keeps_the_gradient():
    x = ol.to_tensor([1.0, 2.0], stop_gradient=False)
    weights = np.array([3, 4], np.float32)
    (weights @ (weights + np.float32(2) * x)).backward()
    assert x.grad.tolist() == [6, 8]


@pytest.mark.parametrize("kind", [2, 10])  # CUDA and ROCm.
def test_the_owner_of_an_unknown_device_copies_to_the_host(kind):
    class Remote:
        def __dlpack_device__(self):
            return kind, 99

        def __dlpack__(self, *, dl_device=None, **request):
            assert dl_device == (1, 0)
            return np.arange(3).__dlpack__(**request)

    assert ol.from_dlpack(Remote(), device="cpu").tolist() == [0, 1, 2]
