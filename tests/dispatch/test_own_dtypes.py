"""Operands that keep their dtype, and string attributes, in a product of packed weights."""

import enum
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pytest
from click.testing import CliRunner

import oarlock as ol
import oarlock_cli
from oarlock import Tensor, introspect, static
from oarlock.plugin import OwnDType
from oarlock.testing import check_backend
from tests.support import assert_values, build_library, leaf, new_backend


def product(
    x: Tensor,
    codes: Annotated[Tensor, OwnDType("uint8")],
    scales: Annotated[Tensor, OwnDType("float16", "float32", "float64")],
    order: Literal["low_first", "high_first"] = "low_first",
) -> Tensor:
    """Return `x @ w`, where a column of `w` is its scale times its four-bit codes less 8."""


def levels(xp, codes, order):
    halves = [codes & 15, codes >> 4][:: 1 if order == "low_first" else -1]
    return xp.stack(halves, axis=-1).reshape((codes.shape[0], 2 * codes.shape[1]))


def reference(x, codes, scales, *, order):
    return x @ ((levels(np, codes, order) - 8.0) * scales)


def kernel(x, codes, scales, *, order):
    return reference(x, codes, scales, order=order).astype(x.dtype)


def decomposition(x, codes, scales, *, order):
    return x @ ((levels(ol, codes, order).astype(x.dtype) - 8) * scales.astype(x.dtype))


def x_gradient(grad, codes, scales, order):
    return grad @ ((levels(ol, codes, order).astype(grad.dtype) - 8) * scales).T


def scales_gradient(grad, x, codes, order):
    return (grad * (x @ (levels(ol, codes, order).astype(x.dtype) - 8))).sum(axis=0)


def samples_with(*scale_dtypes):
    def samples(make, shape):
        for dtype in scale_dtypes if len(shape) == 2 else ():
            for order in ("low_first", "high_first"):
                codes = make.in_dtype("uint8")((shape[1], 3), 0, 255)
                scales = make.in_dtype(dtype).within((6,), 0.01, 0.1)
                x = make.within(shape, -1, 1)
                yield {"x": x, "codes": codes, "scales": scales, "order": order}

    return samples


def declare(backend=None, **changes):
    options = {
        "dtypes": ["float32", "float64"],
        "shape": lambda x, codes, scales, *, order: (x[0], scales[0]),
        "kernel": kernel,
        "gradient": {"x": x_gradient, "scales": scales_gradient},
        "samples": samples_with("float64", "float32", "float16"),
        "reference": reference,
    }
    return (backend or new_backend()).op(**options | changes)(product)


X, CODES, SCALES = [[3.0, 1]], [[0x9A], [0x78]], [0.5, 2]
LOW_FIRST, HIGH_FIRST = [[3, 4]], [[1, 12]]


def operands(scales="float16"):
    return ol.to_tensor(X), ol.to_tensor(CODES, "uint8"), ol.to_tensor(SCALES, scales)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_they_reach_a_python_kernel_unchanged(dtype):
    seen = []

    def watched(*arrays, order):
        seen.extend([(item.dtype.name, item.ctypes.data) for item in arrays] + [order])
        return kernel(*arrays, order=order)

    given = operands(dtype)
    assert_values(declare(kernel=watched)(*given, "high_first"), HIGH_FIRST, "float32")
    assert seen == [(item.dtype.name, item.data_ptr()) for item in given] + ["high_first"]


def test_they_reach_a_c_kernel_unchanged(tmp_path, request):
    backend = new_backend()
    op = declare(backend, kernel=None, dtypes=["float32"])
    source, flags = request.path.with_name("packed_product.c"), ["-I", ol.get_include()]
    backend.load_library(
        build_library(source, tmp_path / "a.so", f'-DPRODUCT="{op.__name__}"', *flags)
    )
    with ol.use_backend(None, fallback="error"):
        assert_values(op(*operands("float32")), LOW_FIRST, "float32")
        assert_values(op(*operands("float32"), order="high_first"), HIGH_FIRST, "float32")
        with pytest.raises(ol.NoKernelError, match="declined: its scales must be float32"):
            op(*operands("float16"))
    report = check_backend(backend.name, quick=True, jobs=0)
    assert report.counts["passed"] == 1, report


def test_bad_arguments():
    op, (x, codes, scales) = declare(), operands()
    with pytest.raises(TypeError, match="product: codes must be uint8, got int8"):
        op(x, codes.astype("int8"), scales)
    with pytest.raises(TypeError, match="scales must be float16 or float32 or float64, got int64"):
        op(x, codes, ol.to_tensor([1, 2]))
    with pytest.raises(TypeError, match="product: x must be float32 or float64, got complex64"):
        op(x.astype("complex64"), codes, scales)
    with pytest.raises(TypeError, match="scales must be a Tensor"):
        op(x, codes, 2.0)
    with pytest.raises(ValueError, match="order must be 'low_first' or 'high_first', got 'low'"):
        op(x, codes, scales, "low")
    with pytest.raises(TypeError, match="order must be a string, got"):
        op(x, codes, scales, b"low_first")


def test_any_string_is_an_attribute():
    @new_backend().op(
        dtypes=["uint8"],
        shape=lambda *, text: (len((text or "").encode()),),
        kernel=lambda *, text: np.frombuffer(text.encode(), np.uint8),
        expected=[({"text": "a"}, [97])],
    )
    def encoded(text: str | None) -> Tensor: ...

    for text in ["ab", "cd", "", "é€", "x" * 1000, enum.StrEnum("Word", "word").word]:
        assert bytes(encoded(text).tolist()) == text.encode()
    assert encoded(None).shape == (0,)
    with pytest.raises(ValueError, match=r"text must hold no null character, got 'a\\x00'"):
        encoded("a\0")
    with pytest.raises(ValueError, match="text must be valid Unicode"):
        encoded("\ud800")


def test_lists_and_optional_operands():
    def sizes(items, extra):
        return np.array([x.itemsize for x in [*items, extra] if x is not None], np.int32)

    backend = new_backend()

    @backend.op(
        dtypes=["int32"],
        shape=lambda items, extra: (len(items) + (extra is not None),),
        kernel=sizes,
        expected=[({"items": [np.ones(2, "int16"), [1.5]], "extra": [1]}, [2, 4, 1])],
    )
    def itemsizes(
        items: Annotated[Sequence[Tensor], OwnDType()],
        extra: Annotated[Tensor, OwnDType("int8")] | None = None,
    ) -> Tensor: ...

    assert_values(itemsizes([ol.ones(1, "uint64"), ol.ones(1, "bool")]), [8, 1], "int32")
    assert check_backend(backend.name, jobs=0).counts["passed"] == 1


def test_an_elementwise_op_broadcasts_them_and_needs_no_samples():
    backend = new_backend()

    @backend.op(
        dtypes=["float32"],
        kernel=np.errstate(over="ignore")(lambda x, bits: np.ldexp(x, bits)),
        reference=lambda x, bits: x * 2.0**bits,
    )
    def shifted(x: Tensor, bits: Annotated[Tensor, OwnDType("int8")]) -> Tensor: ...

    assert_values(shifted(ol.ones(2), ol.to_tensor([[1], [-1]], "int8")), [[2, 2], [0.5, 0.5]])
    check_backend(backend.name, quick=True, jobs=0).assert_passed()


@pytest.mark.parametrize(
    "annotation",
    [Annotated[int, OwnDType()], Annotated[Tensor | complex, OwnDType()], Literal[1, 2]],
)
def test_bad_annotations(annotation):
    def function(x: annotation) -> Tensor: ...

    with pytest.raises(TypeError, match="x must be annotated with a type such as"):
        new_backend().op(dtypes=["float32"], reference=lambda x: x)(function)


@pytest.mark.parametrize("changes", [{}, {"gradient": None, "decomposition": decomposition}])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_gradients(changes, dtype):
    x, codes, scales = leaf(X), operands()[1], leaf(SCALES, dtype)
    declare(**changes)(x, codes, scales).sum().backward()
    assert_values(x.grad, [[3, -2]], "float32")
    assert_values(scales.grad, [6, 2], dtype)


def test_gradient_formulas_and_decompositions_get_them_unchanged():
    seen = []

    def formula(grad, codes, scales):
        seen.append((codes.dtype, scales.dtype))
        return 0 * grad

    def decomposed(x, codes, scales, *, order):
        return formula(x, codes, scales)

    for changes in [{"gradient": formula}, {"gradient": None, "decomposition": decomposed}]:
        declare(**changes)(leaf(X), *operands()[1:]).sum().backward()
    assert seen == [(ol.uint8, ol.float16)] * 2


def slightly_wrong(grad, x, codes, order):
    return 1.05 * scales_gradient(grad, x, codes, order)


@pytest.mark.parametrize(
    ("changes", "aspect"),
    [
        ({}, None),
        ({"gradient": None, "decomposition": decomposition}, None),
        ({"expected": [({"x": X, "codes": CODES, "scales": SCALES}, LOW_FIRST)]}, None),
        ({"expected": [({"x": X, "codes": CODES, "scales": SCALES}, HIGH_FIRST)]}, "expected"),
        ({"kernel": lambda *arrays, order: kernel(*arrays, order="low_first")}, "result"),
        *[
            ({"gradient": {"scales": slightly_wrong}, "samples": samples_with(dtype)}, "formula")
            for dtype in ("float16", "float32", "float64")
        ],
    ],
)
def test_the_kit_checks_it(changes, aspect):
    backend = new_backend()
    declare(backend, **changes)
    report = check_backend(backend.name, quick=True, jobs=0)
    assert report.status == ("failed" if aspect else "passed"), report
    assert {item.case.aspect for item in report.failures} == {aspect} - {None}


def test_on_a_device(vault):
    x, codes, scales = (item.to(vault) for item in operands())
    with ol.use_backend(None, fallback="allow"):
        result = declare()(x, codes, scales, "high_first")
    assert (result.place, result.tolist()) == (vault, HIGH_FIRST)


def test_in_a_trace():
    op, (x, codes, scales) = declare(), operands()
    traced = ol.jit.to_static(lambda x, order: op(x, codes, scales, order) + 1)
    for _ in range(3):
        assert_values(traced(x, "low_first") - 1, LOW_FIRST, "float32")
        assert_values(traced(x, "high_first") - 1, HIGH_FIRST, "float32")


def test_in_a_saved_program(tmp_path):
    op, (_, codes, scales), executor = declare(), operands("float64"), static.Executor()
    ol.enable_static()
    try:
        with static.program_guard(static.Program(), static.Program()):
            x = static.data("x", [None, 2])
            x.stop_gradient = False
            y = op(x, codes, scales, "high_first")
            assert y.dtype is ol.float32
            with pytest.raises(TypeError, match="codes must be uint8, got float32"):
                op(x, x, scales)
            with pytest.raises(ValueError, match="order must be 'low_first' or"):
                op(x, codes, scales, "middle")
            fetches = [y, *static.gradients(y, x)]
            static.save_inference_model(tmp_path / "model", [x], fetches, executor)
        program, _, fetches = static.load_inference_model(tmp_path / "model", executor)
        results = executor.run(program, {"x": np.array(X, "float32")}, fetches)
    finally:
        ol.disable_static()
    assert [item.tolist() for item in results] == [HIGH_FIRST, [[4.5, -0.5]]]


def test_as_an_operator():
    name, scope = declare().__name__, static.Scope()
    assert ol.Operator.Info(name).attr_type("order") is str
    for key, value in zip("xcs", operands(), strict=True):
        scope.var(key).get_tensor().set(value.numpy(), "cpu")
    slots = {"X": "x", "Codes": "c", "Scales": "s", "Out": "y"}
    ol.Operator(name, **slots, order="high_first").run(scope, "cpu")
    assert np.array(scope.find_var("y").get_tensor()).tolist() == HIGH_FIRST
    with pytest.raises(TypeError, match="order must be str"):
        ol.Operator(name, **slots, order=1)


def test_the_reference_describes_it():
    name = declare().__name__
    assert introspect.find_op(name).own_dtypes["codes"] == (ol.uint8,)
    printed = CliRunner().invoke(oarlock_cli.main, ["reference"], catch_exceptions=False).output
    entry = printed.partition(f"### {name}\n")[2].partition("###")[0]
    assert "`codes` keeps its own dtype: uint8." in entry
    assert "`order` is `'low_first'` or `'high_first'`." in entry
    assert "### fused_map" in printed
