"""Tensors on the GPU: copies, errors, threads and processes."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from tests.support import DTYPES, assert_values, run_python

GPU = "gpu:0"


def on_gpu(data, dtype=None):
    return ol.to_tensor(data, dtype, GPU)


def test_new_tensors_go_to_the_chosen_place():
    assert ol.is_compiled_with_cuda()
    assert ol.set_device("CUDA") == ol.CUDAPlace(0) == ol.GPUPlace()
    assert (ol.get_device(), ol.get_backend()) == (GPU, "cuda")
    made = [ol.ones(2), ol.empty(2), ol.rand(2), ol.to_tensor(1), ol.asarray(np.ones(2))]
    assert {str(item.place) for item in made} == {GPU}
    host = ol.ones(2, device="cpu")
    assert {str(item.place) for item in (host + 1, ol.zeros_like(host), ol.asarray(host))} == {
        "cpu"
    }


def test_functions_of_a_tensor_stay_on_its_place():
    x = on_gpu([[1.0, 0.0], [3.0, 4.0]])
    results = [ol.ones_like(x), ol.tril(x), *ol.nonzero(x), x.isclose(x), x.numel(), x.take([1])]
    results += [
        x + np.ones(2, "float32"),
        np.ones(2, "float32") * x,
        x.cumulative_sum(axis=0, include_initial=True),
    ]
    assert {str(item.place) for item in results} == {GPU}
    assert_values(ol.tril(x.T), [[1, 0], [0, 4]])


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_copies_both_ways(dtype):
    with ol.use_backend(None, fallback="allow"):
        host = ol.arange(24).reshape(2, 3, 4).astype(dtype)
    for view in (
        lambda x: x,
        lambda x: x.mT[::-1, 1:],
        lambda x: x[0, 0, 1],
        lambda x: x[:, :0],
        lambda x: x[0].broadcast_to((2, 3, 4)),
    ):
        expected = view(host).tolist()
        assert view(host.to(GPU)).tolist() == view(host).to(GPU).to("cpu").tolist() == expected


def test_reading_and_writing():
    x = on_gpu([[1, 2, 3], [4, 5, 6]], "float16")
    assert x.to(GPU) is x
    assert (float(x[0, 1]), bool(x[1, 1]), f"{x[1, 2]:.1f}") == (2, True, "6.0")
    assert "place=gpu:0" in repr(x)
    x[0] = 7
    x[:, 1] = [8, 9]
    x[1, ::-2] = np.array([0, -1])
    x *= 2
    np.testing.assert_array_equal(np.asarray(x), [[14, 16, 14], [-2, 18, 0]])
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(x, copy=False)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (twin.place, twin.tolist()) == (x.place, x.tolist())
    square = on_gpu([[1, 5], [20, 7]])
    square -= square.T
    assert_values(square, [[0, -15], [15, 0]])


@pytest.mark.parametrize("length", [1000, 100_000])
def test_an_upload_takes_the_values_of_its_moment(length):
    array = np.zeros(length, "float32")
    tensors = []
    for value in range(3 * 2**18 // length):  # Past the end of the staging buffer, twice.
        array[:] = value
        tensors.append(ol.asarray(array, device=GPU))
    array[:] = -1
    assert_values(ol.stack(tensors).mean(1), range(len(tensors)))


def test_operands_on_two_places_are_refused():
    x, host = on_gpu([1.0]), ol.ones(1)
    for call in (
        lambda: x + host,
        lambda: ol.concat([x, host]),
        lambda: x.take(ol.to_tensor([0])),
        lambda: x.__setitem__(0, host),
        lambda: x.__iadd__(host[0]),
    ):
        with pytest.raises(ValueError, match="gpu:0 and cpu"):
            call()
    assert_values(x, [1])


def test_a_missing_device_is_refused():
    count = len(introspect.find_backend("cuda").details["devices"].split(", "))
    with pytest.raises(
        ValueError, match=f"'gpu:{count}' is not available: there is no such device"
    ):
        ol.set_device(f"gpu:{count}")
    assert ol.get_device() == "cpu"


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.numpy(),
        lambda x: x.sum().item(),
        lambda x: x.to("cpu"),
        lambda x: ol.synchronize(),
    ],
)
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.take([0, -4]), IndexError, "take .* index -4 is out of range .* length 3"),
        (lambda x: x.index_add([3], 0, x[:1]), IndexError, "index_add .* index 3"),
        (lambda x: x // (x - 2), ZeroDivisionError, "floor_divide"),
        (lambda x: x**-x, ValueError, "pow"),
    ],
)
def test_a_bad_value_raises_at_the_next_read(call, error, message, read):
    x = on_gpu([1, 2, 3])
    result = call(x) + 1
    with pytest.raises(error, match=message):
        read(result)
    assert_values(x + 1, [2, 3, 4])


def test_running_out_of_memory_is_survived():
    kept = on_gpu([1.0])
    with pytest.raises(MemoryError, match="cannot allocate"):
        ol.empty(2**50, device=GPU)
    assert_values(kept + 1, [2])


def test_a_fallback_goes_through_the_host_and_warns_once():
    x = on_gpu([1j, 2])
    with pytest.raises(ol.NoKernelError):
        x * x
    with ol.use_backend(None, fallback="allow"), ol.profile() as recording:
        x[::-1] *= 2
    assert [(row.backend, row.fallbacks) for row in recording.rows] == [("cpu_cpp", 1)]
    assert (str(x.place), x.tolist()) == (GPU, [2j, 4])
    script = """
        import warnings
        x = ol.to_tensor([1j], place="gpu")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print((x * x * x).item().imag, *(item.message for item in caught))
    """
    assert run_python(script) == (
        "-1.0 multiply falls back to cpu_cpp, through the host: cuda has no complex64 kernel"
    )


def test_the_random_stream_is_the_cpus():
    for draw in (lambda **at: ol.rand(1001, **at), lambda **at: ol.randint(-5, 99, [1001], **at)):
        ol.seed(3)
        expected = draw(device="cpu").tolist()
        ol.seed(3)
        assert draw(device=GPU).tolist() == expected


def test_threads_share_the_device():
    start = threading.Barrier(4)

    def work(number):
        start.wait()  # So that they meet at the first use of each kernel.
        x = ol.full((200, 200), number, "int16", device=GPU).astype("float64")
        return [((x @ x).sqrt() + step).max().item() for step in range(10)]

    with ThreadPoolExecutor(4) as pool:
        for number, results in enumerate(pool.map(work, range(4))):
            assert results == pytest.approx([number * 200**0.5 + step for step in range(10)])


def test_use_after_fork_is_a_clear_error():
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x = ol.ones(3, device="gpu")
        if os.fork() == 0:
            for use in (lambda: x + 1, x.numpy, lambda: ol.ones(3, device="gpu")):
                try:
                    use()
                except RuntimeError as error:
                    print("forked" in str(error) and "spawn" in str(error))
            del x
            print(ol.ones(2).sum().item(), flush=True)
            os._exit(0)
        os.wait()
        print(x.sum().item())
    """
    assert run_python(script).split() == ["True"] * 3 + ["2.0", "3.0"]


def test_several_devices():
    if "," not in introspect.find_backend("cuda").details["devices"]:
        pytest.skip("needs two GPUs")
    x = ol.to_tensor(np.eye(40, dtype="float32"), place=GPU, stop_gradient=False)
    y = x.T.to("gpu:1")
    with pytest.raises(ValueError, match="gpu:0 and gpu:1"):
        x + y
    total = (y @ y).sum()
    total.backward()
    assert (str(total.place), total.item(), str(x.grad.place)) == ("gpu:1", 40, GPU)
    assert_values(x.grad, np.full((40, 40), 2))


def test_dlpack_with_ourselves():
    x = on_gpu([1, 2, 3])
    assert x.__dlpack_device__() == (2, 0)
    shared, copied = ol.from_dlpack(x[::-1]), ol.from_dlpack(x, copy=True)
    x += 1
    assert (shared.place, shared.tolist(), copied.tolist()) == (x.place, [4, 3, 2], [1, 2, 3])
    assert (
        np.from_dlpack(x, device="cpu").tolist()
        == ol.from_dlpack(x, device="cpu").tolist()
        == [2, 3, 4]
    )
    for stream in (0, -2, "1"):
        with pytest.raises(ValueError, match="stream"):
            x.__dlpack__(stream=stream)
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
