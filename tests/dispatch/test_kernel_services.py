"""Host scalars, in-place writes and kept weights, for kernels in Python and on devices."""

import ctypes
import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock import jit, plugin
from oarlock_vault.kernels import add_kernels
from oarlock_vault.memory import Vault, elements
from tests.support import build_library, new_backend


def adding(backend, seen, **options):
    @backend.kernel("add", dtypes=["float32", "float16", "int64"], strided=True, **options)
    def add(x, y, *, out):
        seen.append((x, y, out))
        elements(out)[...] = elements(x) + (elements(y) if isinstance(y, ol.Tensor) else y)


@pytest.mark.parametrize(
    ("dtype", "scalar", "number"),
    [("float32", 2, 2.0), ("float16", 2049, 2048.0), ("int64", 2**60 + 1, 2**60 + 1)],
)
def test_a_host_scalar_comes_as_a_number_with_no_upload(new_device, dtype, scalar, number):
    uploads, seen = [], []

    class Counting(Vault):
        def upload(self, address, data):
            uploads.append(len(data))
            super().upload(address, data)

    backend = new_device(Counting)
    adding(backend, seen, host_scalars=True)
    x = ol.asarray([0, 0, 0], dtype, device=backend.name)
    uploads.clear()
    for function in (lambda x: x + scalar, planned := jit.to_static(lambda x: x + scalar), planned):
        assert function(x).tolist() == [number] * 3
        assert seen[-1][1] == number and type(seen[-1][1]) is type(number)
    assert uploads == []


def test_a_scalar_is_uploaded_for_a_kernel_that_does_not_ask(new_device):
    backend, seen = new_device(), []
    adding(backend, seen)
    assert (ol.asarray([1.0], device=backend.name) + 2).tolist() == [3]
    assert seen[0][1].place.kind == backend.name


@pytest.mark.parametrize("in_place", [False, True])
def test_a_kernel_that_works_in_place_writes_to_the_target(new_device, in_place):
    backend, seen = new_device(), []
    add_kernels(backend, skipped=["add"])
    adding(backend, seen, in_place=in_place)
    x = ol.asarray([[1.0, 2], [3, 4]], device=backend.name)
    x += x
    assert (seen[-1][2].data_ptr() == x.data_ptr()) == in_place
    x += x.T  # It overlaps, but not element for element.
    assert seen[-1][2].data_ptr() != x.data_ptr()
    assert x.tolist() == [[4, 10], [10, 16]]


def test_a_kernel_that_works_in_place_needs_out():
    with pytest.raises(TypeError, match="must take the keyword out"):
        new_backend().kernel("add", in_place=True)(lambda x, y: x + y)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_kept_weight_is_made_once_and_again_after_a_write(new_device, on_device):
    backend, made = new_device() if on_device else new_backend(), []
    place = backend.name if on_device else "cpu"
    if on_device:
        add_kernels(backend, skipped=["matmul"])

    def pack(y):
        form = y.clone() if on_device else y.copy()
        made.append(weakref.ref(form))
        return form

    @backend.kernel("matmul", dtypes="float32")
    def matmul(x, y, *, out):
        assert plugin.kept(x, "copy", lambda: pack(x)) is None
        form = plugin.kept(y, "copy", lambda: pack(y))
        read = elements if on_device else np.asarray
        read(out)[...] = read(x) @ read(y if form is None else form)

    x, weight = ol.ones([1, 2], device=place), ol.ones([2, 1], device=place)
    with ol.use_backend(backend.name):
        assert (x @ weight).item() == 2 and not made
        model = jit.to_static(lambda x: x @ weight)
        assert [model(x).item() for _ in range(3)] == [2] * 3 and len(made) == 1
        weight[0] = 5
        assert [model(x).item() for _ in range(3)] == [6] * 3
    assert [item() is None for item in made] == [True, False]
    del model
    gc.collect()
    assert made[1]() is None


def test_kept_refuses_what_is_no_operand_of_a_running_kernel():
    backend = new_backend()
    backend.kernel("exp")(lambda x: plugin.kept(x.copy(), "tag", list))
    backend.kernel("sin")(lambda x: plugin.kept(x, 1, list))
    with pytest.raises(ValueError, match="one that the running kernel got"):
        plugin.kept(ol.ones([1]), "tag", list)
    with ol.use_backend(backend.name):
        with pytest.raises(ValueError, match="one that the running kernel got"):
            ol.ones([1]).exp()
        with pytest.raises(TypeError, match="tag must be a string"):
            ol.ones([1]).sin()


def test_a_c_kernel_keeps_a_weight_on_its_device(tmp_path):
    source = Path(__file__).with_name("kept_on_device.c")
    library = build_library(source, tmp_path / "libkept.so", f"-I{ol.get_include()}")
    plugin.registry.backend("keeping", place="keeping", role="default").load_library(library)

    def count(name):
        return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value

    x, weight = (ol.asarray(item, device="keeping") for item in ([[1.0, 2]], [[3.0], [4]]))
    model = jit.to_static(lambda x: x @ weight)
    with ol.use_backend("keeping", fallback="allow"):
        assert (x @ weight).item() == 11 and count("fills") == 0
        assert [model(x).item() for _ in range(3)] == [11] * 3 and count("fills") == 1
        weight[0] = 5
        assert model(x).item() == 13 and count("fills") == count("fills_of_device_memory") == 2
    assert count("blocks") == 3
    del model
    gc.collect()
    assert count("blocks") == 2
