"""Places on devices, shown on the example device and on others that share its memory."""

import copy
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
import train_on_vault
from oarlock import introspect, plugin, static
from oarlock.nn import functional as F
from oarlock_vault import memory
from oarlock_vault.kernels import launch
from oarlock_vault.memory import Vault
from tests.support import ROOT, assert_values, leaf, run_python

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = [
    lambda x: x,
    lambda x: x[1, 2, 3, ...],
    lambda x: x[:, :0],
    lambda x: x[::-1, 1:, ::-2],
    lambda x: x.mT,
    lambda x: x[:, None, 1],
]


def watched(new_device):
    """Return a backend with no kernels, and a list of what its device is asked to do."""
    log = []

    class Watched(Vault):
        def __getattribute__(self, name):
            def method(*arguments):
                log.append(name)
                return getattr(Vault, name)(self, *arguments)

            return method

    return new_device(Watched), log


def test_a_model_trains_without_leaving_the_device(on_vault, monkeypatch):
    sizes = []
    download = Vault.download
    monkeypatch.setattr(
        Vault, "download", lambda *given: sizes.append(given[2]) or download(*given)
    )
    with ol.profile() as recording:
        losses = train_on_vault.train(12)
    assert sizes == [4] * 12  # Each loss.
    assert {(row.backend, row.fallbacks) for row in recording.rows} == {("vault", 0)}
    ol.set_device("cpu")
    np.testing.assert_allclose(losses, train_on_vault.train(12), 1e-4)
    assert losses[-1] < 0.6 * losses[0]


def test_the_host_cannot_read_it(vault):
    x = ol.ones([4], device=vault)
    assert x.data_ptr() >= 2**62 and x[1:].data_ptr() == x.data_ptr() + 4
    with pytest.raises(ValueError, match="must be copied from vault:0"):
        np.asarray(x, copy=False)
    with pytest.raises((RuntimeError, BufferError), match="device"):
        np.from_dlpack(x)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("has_kernels", [True, False])
def test_moves_need_no_kernel_and_are_no_fallback(vault, new_device, view, has_kernels):
    place = vault if has_kernels else ol.CustomPlace(new_device().name)
    with ol.use_backend(None, fallback="error"):
        for x in (view(ol.asarray(VALUES)).to(place), view(ol.asarray(VALUES, device=place))):
            assert x.place == place and x.to(place) is x
            for target in ("cpu", "vault:1"):
                assert str(x.to(target).place) == target
                assert_values(x.to(target), view(VALUES))
            assert np.array_equal(x.numpy(), view(VALUES))
            assert_values(ol.asarray(x, "int16", device="cpu"), view(VALUES), "int16")


@pytest.mark.parametrize("dtype", introspect.find_op("clone").dtypes, ids=str)
def test_any_dtype_can_be_stored(vault, dtype):
    x = ol.asarray([1, 0, 1], dtype, device=vault)
    assert (x.dtype, x[::-1].tolist(), x[0].item()) == (dtype, [1, 0, 1], 1)


def test_new_tensors_follow_set_device(on_vault):
    made = [ol.zeros([2]), ol.to_tensor([1.0]), ol.asarray(VALUES), ol.arange(3), ol.randn([3])]
    assert {item.place for item in made} == {on_vault}
    assert (ol.get_device(), ol.get_backend()) == ("vault:0", "vault")
    host = ol.ones([2], device="cpu")
    assert {item.place for item in (host + 1, ol.zeros_like(host), ol.tril(host[None]))} == {
        ol.CPUPlace()
    }


def test_copies_and_exports_keep_the_place(on_vault, new_device):
    x = ol.asarray(VALUES)[:, 1]
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), ol.to_tensor(x)):
        assert other.place == on_vault and other.data_ptr() != x.data_ptr()
        assert_values(other, VALUES[:, 1])
    assert_values(ol.asarray(x, "int64"), VALUES[:, 1], "int64")
    assert "place=vault:0" in repr(x)
    for place in (on_vault, ol.CustomPlace(new_device().name)):
        shared = ol.from_dlpack(y := x.to(place))
        assert (shared.place, shared.data_ptr()) == (place, y.data_ptr())


def write_in_many_ways(x):
    x[0, 1:] = 7
    x[:, :, ::-2] *= 2
    x[1, :, 1:] = x[1, :, :-1]
    x[0] += x[1, 0]
    square = x[1, :, :3]
    square -= square.mT
    x[0, 0] = [1, 2, 3, 4]
    x += x
    return x


def test_writes_stay_on_the_device(on_vault, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Vault, "download")
        x = write_in_many_ways(ol.asarray(VALUES))
    assert_values(x, write_in_many_ways(VALUES.copy()))


def test_writes_work_through_the_host(new_device):
    x = ol.asarray(VALUES, device=new_device().name)
    with ol.use_backend(None, fallback="allow"):
        assert_values(write_in_many_ways(x), write_in_many_ways(VALUES.copy()))


def test_a_state_is_saved_from_a_device_and_loads_on_the_current_place(on_vault, tmp_path):
    ol.save([ol.asarray(VALUES)[::-1].mT, ol.asarray([1j], "complex128")], tmp_path / "state")
    real, imaginary = ol.load(tmp_path / "state")
    assert real.place == imaginary.place == on_vault
    assert (real.tolist(), imaginary.tolist()) == (VALUES[::-1].mT.tolist(), [1j])


def test_a_fallback_warns_once_for_each_op_and_comes_back(vault):
    x = ol.asarray([3.0, 1, 2], device=vault)
    with ol.use_backend(None), pytest.warns(ol.FallbackWarning) as caught, ol.profile() as seen:
        results = [ol.sort(x[::-1] * 2) for _ in range(2)]
    assert [(str(item.message), item.filename) for item in caught] == [
        ("sort falls back to cpu_cpp, through the host: vault has no float32 kernel", __file__)
    ]
    assert results[1].place == vault
    assert_values(results[1], [2, 4, 6])
    assert {row.op: row.fallbacks for row in seen.rows} == {"multiply": 0, "sort": 2}
    with ol.use_backend(None, fallback="error"), pytest.raises(ol.NoKernelError, match="sort"):
        ol.sort(x)


@pytest.mark.parametrize(
    "needs_a_copy",
    [lambda x: ol.exp(x.T), lambda x: x.__iadd__(x), lambda x: ol.to_tensor(x, place=x.place)],
)
def test_the_cores_own_copies_never_leave_silently(new_device, needs_a_copy):
    backend = new_device()
    backend.kernel("exp")(launch(np.exp))
    backend.kernel("add")(launch(np.add))
    values = VALUES[0] / 8

    def attempt(fallback):
        with ol.use_backend(None, fallback=fallback):
            return needs_a_copy(ol.asarray(values, device=backend.name)).numpy()

    with pytest.raises(ol.NoKernelError, match=r"clone: a copy would pass through the host"):
        attempt("error")
    with pytest.warns(ol.FallbackWarning, match="clone falls back to cpu_cpp, through the host"):
        through_host = attempt("warn")
    backend.kernel("clone", strided=True)(launch(lambda x: x))
    assert np.array_equal(attempt("error"), through_host)
    np.testing.assert_allclose(through_host, needs_a_copy(ol.to_tensor(values)), 1e-6)


def test_gradients_flow_back_across_places(vault):
    x, w = leaf([1.0, 2]), leaf([3.0, 4]).to("vault:1").detach()
    w.stop_gradient = False
    with ol.use_backend(None, fallback="error"):
        y = (x.to(vault) ** 2).to("vault:1") * w
        (slope,) = ol.grad(y[1:].to("cpu").sum() + x.sum(), x, create_graph=True)
        slope.sum().backward()
    assert [str(item.place) for item in (slope, x.grad, w.grad)] == ["cpu", "cpu", "vault:1"]
    assert (slope.tolist(), x.grad.tolist(), w.grad.tolist()) == ([1, 17], [0, 8], [0, 4])


def test_a_program_runs_on_each_executors_place(vault):
    with static.program_guard(main := static.Program(), startup := static.Program()):
        x = static.data("x", [None, 4])
        weight = static.create_parameter([4, 2], "float32")
        y = F.relu(x @ weight - 0.5)
        y = static.nn.cond(y.sum() >= 0, lambda: y + ol.ones([2]), lambda: y)
        fetches = [y, *static.gradients((y * y).mean(), weight)]
    static.Executor("cpu").run(startup)
    for rows in (VALUES[0], VALUES[1], VALUES[1, :2]):
        expected = static.Executor("cpu").run(main, {"x": rows}, fetches)
        with ol.use_backend(None, fallback="error"):
            results = static.Executor(vault).run(main, {"x": rows}, fetches, return_numpy=False)
        for result, right in zip(results, expected, strict=True):
            assert result.place == vault
            np.testing.assert_allclose(result.numpy(), right, 1e-5)


def test_a_kernel_runs_eagerly_while_a_program_is_built(new_device):
    backend = new_device()

    @backend.kernel("clone", strided=True)
    def clone(x, *, out):
        scratch = ol.empty(x.shape, x.dtype)
        memory.elements(scratch)[...] = memory.elements(x)
        memory.elements(out)[...] = memory.elements(scratch)

    x = ol.asarray(VALUES, device=backend.name).mT
    with static.program_guard(static.Program()):
        assert np.array_equal(x.numpy(), VALUES.mT)


def test_a_kernel_may_return_a_tensor(vault):
    backend = plugin.registry.backend("vault_extras", place="vault")

    @backend.kernel("log1p", dtypes=["float32"])
    def log1p(x):
        with pytest.raises(ValueError, match="read-only"):
            x[...] = 0
        with ol.use_backend("vault"):
            return ol.log(x + ol.ones([]))

    backend.kernel("positive")(lambda x: x)
    backend.kernel("floor")(lambda x: x.to("cpu"))
    backend.kernel("ceil")(lambda x: x.numpy())
    backend.kernel("round")(lambda x, *, out: x)
    x = ol.zeros([2], device="vault:1")
    with ol.use_backend(backend.name, fallback="error"):
        assert_values(ol.log1p(x), [0, 0])
        assert (+x).data_ptr() != x.data_ptr()
        with pytest.raises(RuntimeError, match="must give a tensor on vault:1, got one on cpu"):
            ol.floor(x)
        with pytest.raises(TypeError, match="ceil: the vault_extras kernel must return a Tensor"):
            ol.ceil(x)
        with pytest.raises(TypeError, match="takes `out`, so it must fill that"):
            ol.round(x)


def test_a_second_backend_falls_back_within_the_device_first(vault):
    backend = plugin.registry.backend("vault_add", place="vault")
    backend.kernel("add")(launch(np.add))
    x = ol.asarray([3.0], device=vault)
    with ol.use_backend(backend.name, fallback="allow"), ol.profile() as recording:
        assert_values(x - 1, [2])
    assert {row.op: row.backend for row in recording.rows} == {
        "add": "vault_add",
        "multiply": "vault",
    }
    with ol.use_backend(backend.name, fallback="error"):
        assert ol.explain("subtract", x, 1).backend is None


def test_a_devices_clone_must_be_able_to_write_to_views(new_device):
    backend = new_device()
    for strided, kernel in [(True, lambda x: x), (False, lambda x, *, out: None)]:
        with pytest.raises(TypeError, match=r"clone .* must be strided and take \(x, \*, out\)"):
            backend.kernel("clone", strided=strided)(kernel)


def test_memory_is_freed_with_its_last_view(new_device):
    backend, log = watched(new_device)
    view = ol.asarray(VALUES, device=backend.name)[1]
    ol.empty([0], device=backend.name)
    assert log == ["allocate", "upload"]
    del view
    ol.synchronize(backend.name)
    assert log[2:] == ["free", "synchronize"]


def test_nothing_leaks(on_vault):
    gc.collect()
    before = len(memory._blocks)
    train_on_vault.train(2)
    with pytest.raises(IndexError, match="in the vault kernel for take"):
        ol.take(ol.ones([2]), [2])
    gc.collect()
    assert len(memory._blocks) == before


def test_threads_share_a_device(vault):
    def total(start):
        return sum((ol.arange(start, start + 9, device=vault) - 4).sum().item() for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(8))) == [180 * start for start in range(8)]


def test_a_process_exits_quietly_with_tensors_alive():
    code = """
        import os, oarlock.plugin, oarlock_vault
        oarlock.plugin.register(oarlock_vault)
        kept = os.kept = ol.from_dlpack(ol.ones([2], device="vault"))
        os.dup2(1, 2)
    """
    variables = {"PYTHONPATH": str(ROOT / "tests/vault_device")}
    assert run_python(code, OARLOCK_DISABLE_PLUGINS="vault", **variables) == ""


def test_places_must_exist_and_agree(vault):
    with pytest.raises(ValueError, match="'vault:2' is not available: there are 2 vaults"):
        ol.ones([1], device="vault:2")
    with pytest.raises(ValueError, match="did you mean 'vault'"):
        ol.set_device("valt")
    x = ol.ones([2], device=vault)
    for other in (x.to("cpu"), x.to("vault:1")):
        for mix in (ol.add, lambda x, y: ol.concat([x, y]), lambda x, y: x.__setitem__(..., y)):
            with pytest.raises(ValueError, match=f"one place, got vault:0 and {other.place}"):
                mix(x, other)


@pytest.mark.parametrize(
    ("method", "fault", "error", "message"),
    [
        ("allocate", lambda self, size: None, RuntimeError, "positive multiple of 16, got None"),
        ("allocate", lambda self, size: 8, RuntimeError, "positive multiple of 16, got int 8"),
        ("allocate", lambda self, size: -16, RuntimeError, "positive multiple of 16"),
        ("allocate", lambda self, size: 2**64, RuntimeError, "positive multiple of 16"),
        ("allocate", lambda self, size: bytes(2**62), MemoryError, "in allocate of the device"),
        ("upload", lambda self, address, data: 1 / 0, ZeroDivisionError, "in upload of the"),
        ("download", lambda self, address, size: b"x", RuntimeError, "8 contiguous bytes"),
        ("download", lambda self, address, size: None, RuntimeError, "8 contiguous bytes"),
        ("download", None, TypeError, r"the device device\d+:0 lacks download"),
    ],
)
def test_a_faulty_device_is_named(new_device, method, fault, error, message):
    backend = new_device(type("Faulty", (Vault,), {method: fault}))
    with pytest.raises(error, match=message):
        ol.asarray([1.0, 2], device=backend.name).tolist()


def test_a_queued_failure_is_raised_once_even_if_a_profile_met_it(new_device):
    failures = []

    class Queueing(Vault):
        def synchronize(self):
            if failures:
                raise failures.pop()

    backend = new_device(Queueing)
    backend.kernel("exp")(lambda x, *, out: failures.append(OverflowError("too late")))
    x = ol.asarray([1.0], device=backend.name)
    for finish in (lambda: ol.synchronize(x.place), x.item):
        with ol.profile():
            ol.exp(x)
        with pytest.raises(OverflowError, match="too late"):
            finish()
        assert x.item() == 1


def test_a_failure_to_free_is_reported_and_hides_no_other(new_device, monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda item: reported.append(item.exc_type))
    backend = new_device(type("Faulty", (Vault,), {"free": lambda *_: {}["block"]}))
    with pytest.raises(IndexError):
        ol.asarray([1.0], device=backend.name)[3]
    assert reported == [KeyError]


def test_only_a_devices_default_backend_provides_its_place(new_device):
    with pytest.raises(ValueError, match="already provides the place"):
        new_device().provide_place(Vault)
    with pytest.raises(ValueError, match="'placeless': only a device's backend with role="):
        plugin.registry.backend("placeless", place="nowhere").provide_place(Vault)
