"""`copy=True` always copies and `copy=False` never does, whoever owns the memory."""

import collections
import ctypes
import itertools

import numpy as np
import pytest

import oarlock as ol
from tests.support import assert_values

READ_ONLY, COPIED = 1, 2
CONVERTERS = [ol.asarray, ol.from_dlpack]


class Header(ctypes.Structure):
    """The start of DLPack's versioned struct."""

    _fields_ = (
        ("version_context_and_deleter", ctypes.c_uint64 * 3),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
    )


def header_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Header.from_address(pointer_in(capsule, b"dltensor_versioned"))


class Producer:
    """Exports an array as another library would. It may follow its own mind about `copy`."""

    def __init__(self, array, device_type=1, flags=0, **overrides):
        self.array, self.device_type, self.flags = array, device_type, flags
        self.overrides = overrides

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, **request):
        self.request = request
        capsule = self.array.__dlpack__(**request | self.overrides)
        header_of(capsule).device_type = self.device_type
        header_of(capsule).flags |= self.flags
        return capsule


class WithoutCopy(Producer):
    def __dlpack__(self, *, max_version):
        return super().__dlpack__(max_version=max_version)


class Unversioned(Producer):
    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize("copy", [True, False, None, 1, 0, np.False_], ids=repr)
@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda array: array,
        ol.asarray,
        Producer,
        WithoutCopy,
        Unversioned,
        lambda array: Producer(array, copy=False),
        *(lambda array, kind=kind: Producer(array, kind) for kind in (3, 11, 13)),
    ],
)
def test_memory_is_shared_unless_a_copy_is_asked_for(wrap, convert, copy):
    source = np.arange(6.0)[::-2]
    x = convert(wrap(source), copy=copy)
    assert (x.place, x.tolist()) == (ol.CPUPlace(), [5, 3, 1])
    x[0] = 9
    assert source[0] == (5 if copy else 9)


def test_the_producer_is_told():
    for copy in (True, False):
        ol.from_dlpack(producer := Producer(np.ones(2)), copy=copy)
        assert producer.request["copy"] is copy
    # NumPy can export this field only as a copy.
    field = np.array([(0, 1.5), (0, 2.5)], [("pad", "u1"), ("value", "f4")])["value"]
    assert_values(ol.from_dlpack(field, copy=True), [1.5, 2.5])
    for convert, error in itertools.product(CONVERTERS, [ValueError, BufferError]):
        with pytest.raises(error, match="copy=False"):
            convert(Producer(field), copy=False)


@pytest.mark.parametrize("convert", CONVERTERS)
def test_a_producers_copy_is_refused_or_writable(convert):
    producer = Producer(np.arange(6).reshape(2, 3).T, flags=READ_ONLY, copy=True)
    with pytest.raises(ValueError, match="copy=False"):
        convert(producer, copy=False)
    x = convert(producer, copy=True)
    x += 1
    assert x.tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("key", [..., np.s_[::-1, 1::2], np.s_[1, 2, ...]], ids=str)
def test_misaligned_memory_is_copied_unless_that_is_forbidden(convert, key):
    source = np.zeros(49, "u1")[1:].view("f4").reshape(3, 4)
    source.flat = range(12)
    for producer in (Producer(source[key]), Unversioned(source[key])):
        assert (convert(producer) + 1).tolist() == (source[key] + 1).tolist()
        assert convert(producer, copy=True).tolist() == source[key].tolist()
        with pytest.raises(ValueError, match="copy=False"):
            convert(producer, copy=False)


def test_other_devices_memory_is_refused():
    with pytest.raises(BufferError, match=r"DLPack device \(10, 0\)"):
        ol.from_dlpack(Producer(np.ones(2), 10))


def test_what_numpy_would_have_to_copy_is_refused():
    holder = ol.DenseTensor()
    holder.set([1.0, 2.0])
    ol.asarray(holder, copy=False)[0] = 7
    np.asarray(holder)[1] = 8
    assert np.array(holder).tolist() == [7, 2]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(holder, "int8", copy=False)
    with pytest.raises(ValueError, match="copy=False, but this deque needs one"):
        ol.asarray(collections.deque([1, 2]), copy=False)
    with pytest.raises(TypeError, match="copy must be True, False or None"):
        ol.asarray(np.ones(2), copy="never")


@pytest.mark.parametrize("copy", [True, False, None])
def test_exports(copy):
    x = ol.arange(6.0)[::2]
    assert np.shares_memory(np.asarray(x, copy=copy), x) == (not copy)
    assert np.shares_memory(np.from_dlpack(x, copy=copy), x) == (not copy)
    capsule = x.__dlpack__(max_version=(1, 0), copy=copy)
    assert header_of(capsule).flags == (COPIED if copy else 0)


@pytest.mark.parametrize(
    "function",
    [lambda x: ol.asarray(x, "int32", copy=False), lambda x: x + ol.asarray([1.0], copy=False)],
)
def test_a_trace_refuses_the_same_copies(function):
    with pytest.raises(ValueError, match="copy=False"):
        ol.jit.to_static(function)(ol.ones([2]))


@pytest.mark.parametrize("convert", CONVERTERS)
def test_a_trace_shares_and_copies_on_every_call(convert):
    source = np.zeros(1, "f4")

    @ol.jit.to_static
    def add_to_both(x):
        shared, own = convert(source, copy=False), ol.from_dlpack(source, copy=True)
        own += 10 * x
        shared += x
        return own

    assert [add_to_both(ol.ones([1])).item() for _ in range(3)] == [10, 11, 12]
    assert source[0] == 3
