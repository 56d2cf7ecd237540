"""Sharing memory with PyTorch and CuPy, which work on streams of their own."""

import pytest

import oarlock as ol

pytestmark = pytest.mark.usefixtures("real_gpu")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    return module


def slow_ones():
    """Return ones that the GPU will take a while to make."""
    x = ol.full((4096, 4096), 1 / 4096, device="gpu")
    product = x
    for _ in range(10):
        product = product @ x
    return product * 4096


def test_pytorch_sees_our_writes_and_we_see_its(torch):
    x = ol.arange(6.0, device="gpu").reshape(2, 3)
    theirs = torch.from_dlpack(x.T)
    x += 1
    theirs.mul_(2)
    assert theirs.T.tolist() == x.tolist() == [[2, 4, 6], [8, 10, 12]]
    assert ol.asarray(theirs).strides == (1, 3)


def test_a_consumers_stream_waits_for_ours(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            assert torch.from_dlpack(slow_ones()).min().item() == 1


def test_our_stream_waits_for_a_producers(torch):
    for value in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(10**8)
            ours = ol.from_dlpack(theirs.add_(value))
        assert ours.min().item() == value


def test_lent_memory_is_not_reused_while_the_consumer_reads_it(torch):
    for value in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.from_dlpack(ol.full(1000, value, device="gpu"))
            torch.cuda._sleep(10**8)
            total = theirs.sum()
            del theirs
            ol.full(1000, -1, device="gpu")
            assert total.item() == 1000 * value


def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.from_dlpack(slow_ones())
        theirs[::2] += 1
        assert ol.from_dlpack(theirs[1:, 0])[:2].tolist() == [1, 2]
