"""Memory that passes to and from PyTorch."""

import gc
import hashlib

import pytest
import torch

import oarlock as ol
from tests.support import DTYPES

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1::2, 1::3],
    "repeated": lambda x: x[1].broadcast_to((2, 6)),
    "0-D": lambda x: x[1, 1],
}
VALUES = [[(row + column) % 3 for column in range(6)] for row in range(4)]


def assert_same_memory(ours, theirs):
    assert str(theirs.dtype) == f"torch.{ours.dtype.name}"
    assert (ours.data_ptr(), ours.shape) == (theirs.data_ptr(), theirs.shape)
    assert (ours.strides, ours.tolist()) == (theirs.stride(), theirs.tolist())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_neither_direction_copies(dtype):
    ours = ol.asarray(VALUES).astype(dtype)
    theirs = torch.tensor(VALUES).to(getattr(torch, dtype.name))
    for view in VIEWS.values():
        assert_same_memory(view(ours), torch.from_dlpack(view(ours)))
        assert_same_memory(ol.from_dlpack(view(theirs)), view(theirs))
        assert_same_memory(ol.asarray(view(theirs), copy=False), view(theirs))
    assert torch.from_dlpack(ours[:0]).shape == ol.from_dlpack(theirs[:0]).shape == (0, 6)


def test_writes_show_through_and_the_memory_outlives_its_maker():
    ours, theirs = ol.zeros([2, 2]), torch.zeros(2, 2)
    lent, borrowed = torch.from_dlpack(ours.T), ol.from_dlpack(theirs.T)
    lent[0, 1] = borrowed[0, 1] = 5
    assert ours.tolist() == theirs.tolist() == [[0, 0], [5, 0]]
    del ours, theirs
    gc.collect()
    reusers = ol.ones([2, 2]), torch.ones(2, 2)
    assert (lent + reusers[1]).tolist() == (borrowed + reusers[0]).tolist() == [[1, 6], [1, 1]]


def test_a_reader_that_would_misread_the_bytes_is_refused():
    x = ol.asarray([[1, 2], [3, 4]], "uint8")
    with pytest.raises(RuntimeError, match="could not retrieve buffer"):
        torch.asarray(x)
    with pytest.raises(BufferError, match=r"give it memoryview\(x\)"):
        hashlib.sha256(x)
    assert hashlib.sha256(memoryview(x)).digest() == hashlib.sha256(b"\1\2\3\4").digest()
    assert bytes(x) == b"\1\2\3\4"
