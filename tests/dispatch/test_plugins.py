"""Registration, discovery and what kernels are promised."""

import json
import shutil

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._dispatch import entry_points
from tests.support import assert_values, install_plugins, new_backend, run_process, run_python


def test_what_a_python_kernel_gets():
    seen = []
    backend = new_backend()

    @backend.kernel("add")
    def add(x, y):
        seen.extend(
            (item.shape, item.dtype, item.flags.c_contiguous, item.flags.writeable)
            for item in (x, y)
        )
        return x + y

    @backend.kernel("sum")
    def total(x, **attributes):
        seen.append(attributes)
        return x.sum(**attributes)

    with ol.use_backend(backend.name):
        assert_values((ol.ones([3, 2], "int8").T + 0.5).sum((-1, 0)), 9)
    operand = ((2, 3), np.float32, True, False)
    assert seen == [operand, operand, {"axis": (0, 1), "dtype": np.float32, "keepdims": False}]


def test_results_are_fresh_and_contiguous_whatever_the_kernel_returns():
    kept = np.ones((2, 2), np.float32)
    backend = new_backend()
    backend.kernel("positive")(lambda x: x)
    backend.kernel("exp")(lambda x: kept)
    backend.kernel("negative")(lambda x: np.asfortranarray(-x))
    x = ol.eye(2)
    with ol.use_backend(backend.name):
        for result in (+x, ol.exp(x), -x):
            assert result.strides == (2, 1)
            result[...] = 9
    assert x[0, 0] == kept[0, 0] == 1


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda x: x[:1].copy(), ValueError, r"exp: the test\d+ kernel must return shape \(2,\)"),
        (lambda x: x.astype(float), TypeError, "must return dtype float32, got float64"),
        (lambda x: None, TypeError, "must return a NumPy array, got None"),
        (lambda x: {}["key"], KeyError, r"in the test\d+ kernel for exp"),
    ],
)
def test_a_faulty_kernel_is_named(kernel, error, message):
    backend = new_backend()
    backend.kernel("exp")(kernel)
    with ol.use_backend(backend.name), pytest.raises(error, match=message):
        ol.exp(ol.ones([2]))


def test_registration_is_checked():
    backend = new_backend()
    backend.kernel("exp", dtypes=["float32"])(lambda x: x)
    with pytest.raises(ValueError, match=r"two float32 kernels for exp: from .*py:\d+\) and from"):
        backend.kernel("exp", dtypes=[np.float32])(lambda x: x)
    with pytest.raises(TypeError, match=r"must take \(x, \*, axis, dtype, keepdims\)"):
        backend.kernel("sum")(lambda x, axis: x)
    with pytest.raises(ValueError, match="did you mean 'add'"):
        backend.kernel("addd")
    with pytest.raises(ValueError, match="log has no int8 kernels"):
        backend.kernel("log", dtypes=["float64", "int8"])(lambda x: x)
    with pytest.raises(ValueError, match="'cpu_cpp' is already the default"):
        new_backend(role="default")
    assert introspect.find_backend(backend.name).kernels == {"exp": [ol.float32]}


def test_an_unavailable_backend_declares_kernels_but_cannot_be_chosen():
    backend = new_backend(unavailable="needs a flux capacitor")
    backend.kernel("exp")(lambda x: x)
    assert "exp" in introspect.find_backend(backend.name).kernels
    with pytest.raises(ValueError, match="unavailable: needs a flux capacitor"):
        ol.set_backend(backend.name)


def test_installed_plugins_are_found_and_isolated(tmp_path):
    adds = "registry.backend('{}').kernel('add')(lambda x, y: x * 0)\n"
    halfway = adds.format("half") + "raise OSError('no [bold]disk')"
    install_plugins(tmp_path, good=adds.format("good"), halfway=halfway, broken="")
    (tmp_path / "broken.py").write_text("raise SystemExit('no import')")

    code = "print(ol.add(1, 2).item()); ol.set_backend('good'); print(ol.add(1, 2).item())"
    assert run_python(code, PYTHONPATH=str(tmp_path)).split() == ["3", "0"]
    listing = run_process("-m", "oarlock_cli", "backends", "--json", PYTHONPATH=str(tmp_path))
    reasons = {item["name"]: item["reason"] for item in json.loads(listing.stdout)}
    del reasons["cuda"]  # It depends on the machine.
    assert reasons == {
        "cpu_cpp": None,
        "numpy_ref": None,
        "good": None,
        "broken": "SystemExit: no import",
        "halfway": "OSError: no [bold]disk",
    }
    table = run_process("-m", "oarlock_cli", "backends", PYTHONPATH=str(tmp_path))
    assert "no [bold]disk" in table.stdout


@pytest.mark.parametrize(
    ("variables", "count"),
    [({}, 1), ({"OARLOCK_BACKEND": "numpy_ref"}, 0), ({"OARLOCK_DISABLE_PLUGINS": "cpu_cpp"}, 0)],
)
def test_a_default_that_fails_to_load_is_warned_of_once(variables, count):
    code = (
        "import sys; sys.modules['oarlock_cpu'] = None; import oarlock as ol\n"
        "print(ol.ones(2).sum().item(), ol.get_backend())"
    )
    result = run_process("-W", "always", "-c", code, **variables)
    assert result.stdout == "2.0 numpy_ref\n"
    warning = "runs on numpy_ref, which is slow, since cpu_cpp failed to load: ModuleNotFoundError"
    assert result.stderr.count(warning) == result.stderr.count("RuntimeWarning:") == count


def test_discovery_goes_on_after_an_interrupt(tmp_path):
    interrupt_once = (
        "import os\nif os.environ.pop('INTERRUPT', None):\n    raise KeyboardInterrupt\n"
    )
    install_plugins(tmp_path, slow=interrupt_once + "registry.backend('slow')")
    code = """
        from oarlock import introspect
        try:
            ol.ones(1)
        except KeyboardInterrupt:
            print(*(item.name for item in introspect.backends()))
    """
    assert (
        run_python(code, PYTHONPATH=str(tmp_path), INTERRUPT="1") == "cpu_cpp cuda numpy_ref slow"
    )


def test_plugins_can_be_left_unloaded(tmp_path):
    install_plugins(tmp_path, first="", second="", third="registry.backend('third')")
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text("import os; os.abort()")
    variables = {"PYTHONPATH": str(tmp_path), "OARLOCK_DISABLE_PLUGINS": "first, second,absent"}
    listing = run_process("-m", "oarlock_cli", "backends", "--json", **variables)
    states = {item["name"]: item["state"] for item in json.loads(listing.stdout)}
    assert [states[name] for name in ("first", "second", "third")] == [
        "disabled",
        "disabled",
        "available",
    ]
    chosen = run_process("-m", "oarlock_cli", "explain", "--backend", "first", **variables)
    assert "'first' is disabled: OARLOCK_DISABLE_PLUGINS names it" in chosen.stderr


def test_another_packages_damaged_metadata_hides_no_plugin(tmp_path):
    install_plugins(tmp_path, good="registry.backend('good')")
    (damaged := tmp_path / "damaged-1.dist-info").mkdir()
    (damaged / "METADATA").write_text("Name: damaged\nVersion: 1\n")
    (damaged / "entry_points.txt").write_bytes(b"[scripts]\nno equals sign \xff\n")
    code = "ol.set_backend('good'); print(ol.add(1, 2).item())"
    assert run_python(code, PYTHONPATH=str(tmp_path)) == "3"


@pytest.mark.parametrize("form", ["plain", "zipped", "with extras", "hidden by another version"])
def test_plugins_are_found_however_they_are_installed(tmp_path, monkeypatch, form):
    (folder := tmp_path / "site" / "My.Plugin-1.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: My.Plugin\nVersion: 1\n")
    line = "one=os.path:join.__name__" + " [fast]" * (form == "with extras")
    (folder / "entry_points.txt").write_text(f"[oarlock]\r\n{line}\n\n[other]\ntwo = oarlock\n")
    site = shutil.make_archive(folder.parent, "zip", folder.parent) if form == "zipped" else None
    monkeypatch.syspath_prepend(site or folder.parent)
    if is_hidden := form.startswith("hidden"):
        (tmp_path / "newer" / "my_plugin-2.dist-info").mkdir(parents=True)
        monkeypatch.syspath_prepend(tmp_path / "newer")
    found = {entry.name: entry.load() for entry, _ in entry_points.installed()}
    assert found.get("one") == (None if is_hidden else "join") and "two" not in found


def test_built_in_plugins_load_first_and_listing_waits_for_the_first_op(tmp_path):
    install_plugins(tmp_path, a_rival="registry.backend('a_rival', role='default')")
    (tmp_path / "plugins-1.dist-info/METADATA").unlink()
    code = """
        import sys
        print("importlib.metadata" in sys.modules, ol.get_backend())
        from oarlock import introspect
        print(*(item.reason for item in introspect.backends() if item.name == "a_rival"))
    """
    first, reason = run_python(code, PYTHONPATH=str(tmp_path)).splitlines()
    assert first == "False cpu_cpp" and "'cpu_cpp' is already the default" in reason


def test_a_kernel_may_fill_its_output():
    backend = new_backend()
    backend.kernel("add", strided=True)(lambda x, y, *, out: np.add(x, y, out=out))
    backend.kernel("exp")(lambda x, *, out: np.exp(x))
    x = ol.arange(4).reshape(2, 2)
    with ol.use_backend(backend.name, fallback="error"):
        x += x.T
        assert_values(x.T + 1, [[1, 4], [4, 7]])
        with pytest.raises(TypeError, match="takes `out`, so it must fill that"):
            ol.exp(ol.asarray([1.0]))


def test_a_faulty_predicate_is_named():
    backend = new_backend()
    backend.kernel("exp", decline=lambda x: x.shape[5])(lambda x: x)
    with (
        ol.use_backend(backend.name),
        pytest.raises(IndexError, match=r"test\d+ predicate for exp"),
    ):
        ol.exp(ol.ones([2]))
