import numpy as np
import pytest

import oarlock as ol
from oarlock import Operator, introspect, static
from oarlock.testing import check_op
from tests.support import call_for_all

CPU = ol.CPUPlace()
X, W, B = np.float32([[1, 2]]), np.float32([[1, 0], [2, 1]]), np.float32([10, 20])


def scope_with(**arrays):
    scope = static.Scope()
    for name, array in arrays.items():
        scope.var(name).get_tensor().set(array, CPU)
    return scope


def read(scope, name):
    return np.array(scope.find_var(name).get_tensor()).tolist()


def test_fc(backend):
    op = Operator("fc", X="x", W="w1", B="b1", Out="y")
    scope = scope_with(x=X, w1=W, b1=B)
    op.run(scope, CPU)
    assert (op.type(), op.inputs()) == ("fc", {"X": ["x"], "W": ["w1"], "B": ["b1"]})
    assert read(scope, "y") == [[15, 22]] and read(scope, *op.outputs()["MulOut"]) == [[5, 2]]
    assert Operator("fc", X="x", W="w1").outputs() != Operator("fc", X="x", W="w1").outputs()
    with pytest.raises(ValueError, match="W is bound to 'absent'"):
        Operator("fc", X="x", W="absent").run(scope, CPU)


def test_info():
    info = Operator.Info("fc")
    assert (info.inputs(), info.outputs(), info.non_temporary_outputs()) == (
        ["X", "W", "B"],
        ["Out", "MulOut"],
        ["Out"],
    )
    assert info.is_optional("B") and not info.is_optional("W")
    concat = Operator.Info("concat")
    assert concat.is_repeatable("X") and concat.attrs() == ["axis"]
    assert (concat.attr_type("axis"), concat.attr_default("axis")) == (int, 0)
    with pytest.raises(AttributeError):
        info.type = "add"


@pytest.mark.parametrize(
    ("args", "keywords", "error", "message"),
    [
        (["fcc"], {}, ValueError, "did you mean 'fc'"),
        (["fc", "x"], {}, TypeError, "positional"),
        (["fc"], {"X": "x", "W": "w", "Bias": "b"}, ValueError, "'Bias'.*X, W, B, Out"),
        (["fc"], {"X": "x"}, ValueError, "W is required"),
        (["fc"], {"X": ["x", "y"], "W": "w"}, TypeError, "X must be one variable's name"),
        (["softmax"], {"X": "x", "axis": 1.5}, TypeError, "axis must be int"),
        (["sum"], {"X": "x", "keepdims": 1}, TypeError, "keepdims must be bool"),
    ],
)
def test_creation_is_checked(args, keywords, error, message):
    with pytest.raises(error, match=message):
        Operator(*args, **keywords)


@pytest.mark.parametrize(
    "op", [op for op in introspect.ops() if op.name != "empty"], ids=lambda op: op.name
)
def test_every_op_is_an_operator(op):
    sample = next(op.samples(ol.float32 if ol.float32 in op.dtypes else op.dtypes[-1], (2, 3)))
    given = (
        dict(
            zip(
                (item.name for item in op.function._signature.parameters), sample.args, strict=False
            )
        )
        | sample.kwargs
    )
    info = Operator.Info(op.name)
    inputs = {
        slot: given[name]
        for slot, name in zip(info.inputs(), op.operands, strict=True)
        if given.get(name) is not None
    }
    attrs = {name: given[name] for name in info.attrs() if name in given}
    expected = dict(zip(info.outputs(), call_for_all(op, sample), strict=True))
    assert op.name in Operator.types()
    assert len(check_op(op.name, inputs, expected, attrs, atol=1e-5).passed) >= 2


def test_the_harness_names_places():
    report = check_op("fc", {"X": X, "W": W}, {"Out": X @ W})
    assert report.passed[:2] == [("cpu", "cpu_cpp"), ("cpu", "numpy_ref")]
    assert ol.is_compiled_with_cuda() is ("not available" not in report.skipped.get("gpu", ""))
    for wrong in (X @ W + 1, (X @ W)[0], (X @ W).astype(float)):
        with pytest.raises(AssertionError, match="fc failed on cpu"):
            check_op("fc", {"X": X, "W": W}, {"Out": wrong})


def test_assign_copies_every_kind(backend):
    scope = scope_with(dense=B)
    dense = scope.var("dense").get_tensor()
    dense.set_lod([[0, 1, 2]])
    rows = scope.var("rows").get_selected_rows()
    rows.set_rows([4, 4])
    rows.set_height(9)
    rows.get_tensor().set(W, CPU)
    scope.var("array").get_dense_tensor_array().append(dense)
    for name in ("dense", "rows", "array"):
        scope.var(f"{name} copy")
        Operator("assign", X=name, Out=f"{name} copy").run(scope, CPU)
    dense.set(X, CPU)
    rows.set_rows([0, 1])

    for copy in (
        scope.var("dense copy").get_tensor(),
        scope.var("array copy").get_lod_tensor_array()[0],
    ):
        assert (np.array(copy).tolist(), copy.lod()) == ([10, 20], [[0, 1, 2]])
    copy = scope.var("rows copy").get_selected_rows()
    assert (copy.rows(), copy.height(), np.array(copy.get_tensor()).tolist()) == (
        [4, 4],
        9,
        W.tolist(),
    )
    with pytest.raises(ValueError, match="'rows copy' holds a SelectedRows"):
        scope.var("rows copy").get_tensor()


def test_assign_with_something_missing():
    scope = scope_with(x=X, out=B)
    Operator("assign", Out="out").run(scope, CPU)
    Operator("assign", X="absent", Out="out").run(scope, CPU)
    assert read(scope, "out") == [10, 20]
    with pytest.raises(ValueError, match="Out is bound to 'absent'"):
        Operator("assign", X="x", Out="absent").run(scope, CPU)
    scope.var("untyped")
    with pytest.raises(TypeError, match="SelectedRows or a tensor array"):
        Operator("assign", X="untyped", Out="out").run(scope, CPU)
