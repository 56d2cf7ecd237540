"""Ops that a plugin or a script declares."""

import json
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import pytest

import oarlock as ol
from oarlock import DType, Tensor, introspect, plugin, static
from oarlock.testing import check_backend
from oarlock_vault.kernels import launch
from tests.support import assert_values, install_plugins, leaf, new_backend, run_process, run_python

FLOATS = ["float32", "float64"]


def cube(x: Tensor, scale: float = 1.0) -> Tensor:
    """Return `scale * x ** 3`."""


def declare_cube(backend, **changes):
    options = {
        "dtypes": FLOATS,
        "kernel": lambda x, *, scale: scale * x * x * x,
        "gradient": lambda grad, x, scale: 3 * scale * grad * x * x,
        "reference": lambda x, *, scale: scale * x**3,
    }
    return backend.op(**options | changes)(cube)


def test_it_runs_unchosen_and_is_no_fallback():
    backend = new_backend()
    backend.kernel("add")(lambda x, y: x * 0)
    op = declare_cube(backend)
    assert (op.__name__, op.__doc__) == (f"{backend.name}.cube", cube.__doc__)
    assert not hasattr(ol, "cube") and not hasattr(Tensor, "cube")
    with ol.use_backend(None, fallback="error"), ol.profile() as recording:
        assert_values(op(ol.arange(3)[::-1], scale=2) + 1, [17, 3, 1], "float32")
    assert {(row.op, row.backend, row.fallbacks) for row in recording.rows} >= {
        (op.__name__, backend.name, 0),
        ("add", "cpu_cpp", 0),
    }
    assert "declared the op" in str(ol.explain(op.__name__, ol.ones([1])))
    with pytest.raises(TypeError, match="cube: x must be float32 or float64, got complex64"):
        op(ol.asarray([1j]))
    with pytest.raises(TypeError, match="cube: scale must be a real number"):
        op(ol.ones([1]), "2")


def test_other_backends_may_run_it():
    op, other = declare_cube(new_backend()), new_backend()
    other.kernel(op.__name__)(lambda x, *, scale: x * 0)
    x = ol.asarray([2.0])
    with ol.use_backend(other.name):
        assert_values(op(x), [0])
    with ol.use_backend("numpy_ref"):
        assert (ol.explain(op, x).backend, op(x).item()) == ("numpy_ref", 8)


def test_gradients_of_any_order():
    op, x = declare_cube(new_backend()), leaf([2.0])
    (slope,) = ol.grad(op(x, 2), x, create_graph=True)
    assert (slope.item(), ol.grad(slope, x)[0].item()) == (24, 24)
    with pytest.raises(NotImplementedError, match="cube has no gradient"):
        declare_cube(new_backend(), gradient=None)(x).backward()


def test_on_a_device(vault, new_device):
    x = ol.asarray([2.0], device=vault)
    plain = declare_cube(new_backend())
    with ol.use_backend(None), pytest.warns(ol.FallbackWarning, match=r"test\d+, through the host"):
        assert (plain(x).place, plain(x).item()) == (vault, 8)
    owner = new_backend()
    decomposed = declare_cube(owner, decomposition=lambda x, *, scale: scale * x * x * x)
    device = new_device()
    native = declare_cube(device, kernel=launch(lambda x, *, scale: scale * x**3))
    with ol.use_backend(None, fallback="error"):
        assert ol.explain(decomposed, x.to("cpu")).backend == owner.name
        assert decomposed(x).item() == native(x.to(device.name)).item() == 8
    assert ol.explain(native, x.to("cpu")).backend == "numpy_ref"
    check_backend(device.name, dtypes="float32", quick=True, jobs=0).assert_passed()


def declare_pairs(backend):
    def shape(rows, weights, *, order, dtype):
        if len(rows[0]) != 1:
            raise ValueError("rows must be vectors")
        return rows[0][0] * 2, len(order)

    def pairs(rows, weights, *, order, dtype):
        table = np.stack([rows[item] for item in order], 1).repeat(2, 0)
        return (table if weights is None else table * weights).astype(dtype)

    @backend.op(
        dtypes=["int32", "float32"],
        shape=shape,
        kernel=pairs,
        expected=[({"rows": [[1], [2]], "order": [1, 0], "weights": 3}, [[6, 3], [6, 3]])],
    )
    def table(
        rows: "Sequence[Tensor]",
        order: Sequence[int],
        weights: Tensor | complex | None = None,
        dtype: DType | None = None,
    ) -> Tensor: ...

    return table


def test_shape_rules_and_kinds_of_parameter():
    backend = new_backend()
    table = declare_pairs(backend)
    rows = [ol.asarray([1], "int32"), ol.asarray([2], "int8")]
    assert_values(table(rows, [1, 1, 0]), [[2, 2, 1]] * 2, "int32")
    assert_values(table(rows, [0], 0.5), [[0.5]] * 2, "float32")
    with pytest.raises(ValueError, match=r"(?s)must be vectors.*shape rule of test\d+\.table"):
        table([ol.ones([1, 1])], [0])
    with static.program_guard(program := static.Program()):
        result = table([static.data("x", [None])], [0, 0])
    assert result.shape == (-1, 2)
    feed = {"x": np.ones(3, np.float32)}
    assert static.Executor().run(program, feed, [result])[0].shape == (6, 2)
    assert check_backend(backend.name, jobs=0).counts["passed"] == 2


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        (3, TypeError, "its shape rule must return ints, got 3"),
        ((1.5,), TypeError, "its shape rule must return ints"),
        ((-1,), ValueError, "no negative length"),
        ((2**70,), ValueError, "too large"),
        ((1,) * 65, ValueError, "at most 64 axes"),
    ],
)
def test_a_faulty_shape_rule_is_named(shape, error, message):
    with pytest.raises(error, match=rf"test\d+\.cube: .*{message}"):
        declare_cube(new_backend(), shape=lambda x, *, scale: shape)(ol.ones([1]))


def test_result_dtypes():
    def declare(result_dtype):
        return declare_cube(
            new_backend(), result_dtype=result_dtype, kernel=lambda x, *, scale, out: out.fill(1)
        )

    x = ol.ones([1], "float64")
    assert [declare(item)(x).dtype for item in ("int16", bool)] == [ol.int16, ol.bool]
    to_complex = declare(lambda dtype: f"complex{16 * dtype.itemsize}")
    assert [to_complex(item).dtype.itemsize for item in (x, x.astype("float32"))] == [16, 8]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtypes": ["float33"]}, "unknown dtype 'float33'"),
        ({"dtypes": []}, "must take at least one dtype"),
        ({"result_dtype": "real"}, "unknown dtype 'real'"),
        ({"shape": "matmul"}, "shape must be 'elementwise' or a function"),
        ({"shape": lambda x: x}, r"a shape rule for .* must take \(x, \*, scale\)"),
        ({"kernel": lambda x: x}, r"a kernel for .* must take \(x, \*, scale\)"),
        ({"reference": lambda: 0}, "a reference for .* must take"),
        ({"decomposition": 3}, "a decomposition for .* must be callable"),
        ({"reference": None}, "needs a reference or expected values"),
        ({"gradient": lambda x: x}, "a gradient must be for one of"),
        ({"gradient": {"scale": lambda grad: grad}}, "a gradient must be for one of"),
        ({"gradient": 3}, "a gradient must be a function"),
        ({"samples": []}, "samples must be a function"),
        ({"expected": [({"y": [1]}, [1])]}, r"must be a dict of arguments for \(x, scale\)"),
        ({"expected": [[1, 2, 3]]}, "expected must hold pairs"),
        ({"error_scale": -1}, "error_scale must be"),
    ],
)
def test_a_faulty_declaration_is_refused_and_leaves_nothing(changes, message):
    backend = new_backend()
    with pytest.raises((TypeError, ValueError), match=f"backend '{backend.name}': .*{message}"):
        declare_cube(backend, **changes)
    assert declare_cube(backend)(ol.asarray(2.0)).item() == 8
    with pytest.raises(ValueError, match="declared twice"):
        declare_cube(backend)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("", "must have parameters"),
        ("*x: Tensor", r"neither \*args"),
        ("x", "x must be annotated with a type such as Tensor, int or float, got none"),
        ("x: Tensor, mode: bytes = b''", "mode must be annotated"),
        ("x: Tensor, mode: object = 0", "mode must have a type that a kernel can take"),
        ("out: Tensor", "reserve the name out"),
        ("x: Tensor, dtype: int = 0", "dtype must be annotated as a DType"),
        ("count: int = 1", "has no operand"),
        ("x: Tensor, count: int", "needs samples"),
    ],
)
def test_a_faulty_signature_is_refused(parameters, message):
    names = {"Tensor": Tensor}
    exec(f"def faulty({parameters}): ...", names)
    with pytest.raises((TypeError, ValueError), match=message):
        new_backend().op(dtypes=FLOATS, reference=lambda *_, **__: 0)(names["faulty"])


def test_a_failing_plugin_takes_its_ops_with_it():
    @plugin.hookimpl
    def oarlock_register(registry):
        declare_cube(registry.backend("short_lived"))(ol.ones([1]))
        raise OSError("halfway")

    for _ in range(2):
        with pytest.raises(OSError, match="halfway"):
            plugin.register(SimpleNamespace(oarlock_register=oarlock_register))
    assert "short_lived.cube" not in [info.name for info in introspect.ops()] + ol.Operator.types()
    with pytest.raises(ValueError, match="unknown op"):
        ol.explain("short_lived.cube", ol.ones([1]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("changes", "aspect"),
    [
        ({}, None),
        ({"reference": None, "expected": [({"x": [2, -3]}, [8, -27])]}, None),
        ({"kernel": lambda x, *, scale: scale * x * x * abs(x)}, "result"),
        ({"reference": None, "expected": [({"x": [2], "scale": 2}, [8])]}, "expected"),
        ({"expected": [({"x": [2]}, [8]), ({"x": [3]}, [27.001])]}, "expected"),
        ({"gradient": lambda grad, x, scale: 3.01 * scale * grad * x * x}, "formula"),
    ],
)
def test_the_kit_checks_it(changes, aspect):
    backend = new_backend()
    declare_cube(backend, **changes)
    report = check_backend(backend.name, dtypes="float64", quick=True, jobs=0)
    assert report.status == ("failed" if aspect else "passed"), report
    assert [item.case.aspect for item in report.failures] == [aspect] * bool(aspect)


INSTALLED = """
import numpy as np
from oarlock import Tensor

@registry.backend("extra").op(
    dtypes=["float32"],
    kernel=lambda x, y, *, power: abs(x - y) ** power,
    gradient={"x": lambda grad, out, x, y, power: grad * power * out / (x - y)},
    reference=lambda x, y, *, power: np.abs(x - y) ** power,
)
def gap(x: Tensor, y: Tensor, power: int = 1) -> Tensor: ...
"""


def test_an_installed_op_in_programs_and_operators(tmp_path):
    install_plugins(tmp_path, extra=INSTALLED)
    installed = {"PYTHONPATH": str(tmp_path), "MODEL": str(tmp_path / "model")}
    save = """
        import os
        from oarlock import introspect, static
        gap = introspect.find_op("extra.gap").function
        ol.enable_static()
        x = static.data("x", [None])
        x.stop_gradient = False
        y = gap(x, ol.ones([1]), 2)
        static.save_inference_model(
            os.environ["MODEL"], [x], [y, *static.gradients(y, x)], static.Executor()
        )
    """
    load = """
import os
from oarlock import static
program, _, fetches = static.load_inference_model(os.environ["MODEL"], static.Executor())
print(*(item.tolist() for item in static.Executor().run(program, {"x": [4.0]}, fetches)))
    """
    run_python(save, **installed)
    assert run_python(load, **installed) == "[9.0] [6.0]"
    absent = run_process("-c", load, MODEL=installed["MODEL"])
    assert "it uses the op 'extra.gap', which is not installed" in absent.stderr
    disabled = run_process("-c", load, **installed, OARLOCK_DISABLE_PLUGINS="extra")
    assert "the op 'extra.gap', but plugin 'extra' is disabled" in disabled.stderr

    operator = """
        gap = ol.Operator("extra.gap", X="a", Y="b", Out="c", power=3)
        scope = ol.static.Scope()
        scope.var("a").get_tensor().set([5.0], "cpu")
        scope.var("b").get_tensor().set([3.0], "cpu")
        gap.run(scope, "cpu")
        import numpy
        print(numpy.array(scope.find_var("c").get_tensor()))
    """
    assert run_python(operator, **installed) == "[8.]"


def test_an_installed_op_in_the_commands(tmp_path):
    install_plugins(tmp_path, extra=INSTALLED)

    def command(*arguments):
        result = run_process("-m", "oarlock_cli", *arguments, "--json", PYTHONPATH=str(tmp_path))
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    assert command("ops", "--backend", "extra") == [
        {"name": "extra.gap", "kernels": {"extra": ["float32"]}}
    ]
    assert command("explain", "extra.gap")["backend"] == "extra"
    assert command("check", "extra", "--quick")["passed"] == 1
    assert "extra.gap" in json.dumps(command("bench", "extra.gap", "--shape", "8"))
