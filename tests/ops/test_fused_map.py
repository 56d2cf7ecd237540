"""fused_map gives the bits that its stages give one by one, and refuses a bad program."""

import itertools
import random
import re

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._ops.fused.map import MOST_OPERANDS, MOST_STAGES, Stage, can_be_stage, decode, encode

MAP = introspect.find_op("fused_map")
fused_map = MAP.function
STAGE_OPS = [info for info in introspect.ops() if any(can_be_stage(info, x) for x in info.dtypes)]
F32 = ol.float32


def assert_as_unfused(operands, stages):
    program, dtype = encode(stages), stages[-1].dtype
    assert decode(program) == tuple(stages)
    actual = fused_map(operands, program, dtype)
    expected = MAP.decomposition(operands, program=program, dtype=dtype)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    first, second = (np.ascontiguousarray(item.numpy()) for item in (actual, expected))
    same = first.view(f"u{dtype.itemsize}") == second.view(f"u{dtype.itemsize}")
    assert (same | (ol.isnan(actual) & ol.isnan(expected)).numpy()).all(), program


def as_stage(info, sample, dtype):
    """Return the operands and the one stage that make the call of a sample."""
    parameters = info.function._signature.parameters
    given = {item.name: item.default for item in parameters} | sample.kwargs
    given |= {item.name: value for item, value in zip(parameters, sample.args, strict=False)}
    operands, registers = [], []
    for value in map(given.get, info.operands):
        registers.append(None if value is None else len(operands))
        if value is not None:
            operands.append(value if ol.is_tensor(value) else ol.full((), value, dtype))
    result = info.function(*sample.args, **sample.kwargs).dtype
    attributes = tuple(given[name] for name in info.attributes if name != "dtype")
    return operands, Stage(info.name, result, tuple(registers), attributes)


@pytest.mark.parametrize("backend", ["cpu_cpp", "numpy_ref"])
@pytest.mark.parametrize("info", STAGE_OPS, ids=lambda info: info.name)
def test_each_elementwise_op_is_a_stage(info, backend):
    kernels = introspect.find_backend(backend).kernels.get(info.name, [])
    shapes = [(2049,), (3, 67)] if backend == "cpu_cpp" else [(2, 3)]
    for dtype, shape in itertools.product(info.dtypes, shapes):
        for sample in (
            info.samples(dtype, shape, extremes=True) if can_be_stage(info, dtype) else ()
        ):
            operands, stage = as_stage(info, sample, dtype)
            if stage.dtype.kind == "complex":
                continue
            with ol.use_backend(backend, fallback="error"):
                assert_as_unfused(operands, [stage])
                route = ol.explain(fused_map, operands, encode([stage]), stage.dtype)
                assert route.candidates[0].wins == (dtype in kernels)


def test_which_ops_are_stages():
    names = {info.name for info in STAGE_OPS}
    assert {"add", "pow", "gelu", "where", "less", "logical_not", "clip", "astype"} <= names
    assert not {"sum", "matmul", "reshape", "full", "fused_map"} & names
    remainder, add = introspect.find_op("remainder"), introspect.find_op("add")
    assert can_be_stage(remainder, F32)
    assert not can_be_stage(remainder, ol.int32)
    assert not can_be_stage(add, ol.complex64)


def test_known_values():
    x, codes = ol.to_tensor([1.0, -2, 3]), ol.to_tensor([[1], [-3]], dtype="int8")
    program = (
        "astype float32 %1; multiply float32 %0 %3; less bool %4 %2; clip float32 %4 none %2; "
        "negative float32 %4; where float32 %5 %6 %7"
    )
    result = fused_map([x, codes, ol.to_tensor(2.0)], program, "float32")
    assert result.tolist() == [[1, -2, -3], [-3, -6, -9]]


def test_half_precision_rounds_after_each_stage():
    big, one = ol.full((5,), 2048, "float16"), ol.ones((), "float16")
    program = "add float16 %0 %1; subtract float16 %2 %0"
    assert fused_map([big, one], program, "float16").tolist() == [0] * 5


def random_program(chance, shape):
    dtypes = chance.sample([F32, ol.float64, ol.float16, ol.bfloat16, ol.int8, ol.int64], 2)
    numbers = np.random.default_rng(chance.randrange(2**32))
    operands = []
    for own in [shape] + [
        chance.choice([shape, (), shape[-1:], (*shape[:-1], 1)])
        for _ in range(chance.randrange(MOST_OPERANDS))
    ]:
        is_transposed = len(own) == 2 and chance.random() < 0.2
        values = numbers.uniform(-4, 4, own[::-1] if is_transposed else own)
        tensor = ol.to_tensor(values).astype(chance.choice(dtypes))
        operands.append(tensor.T if is_transposed else tensor)
    registers, stages = [item.dtype for item in operands], []
    count = chance.choice([2, 5, MOST_STAGES])
    while len(stages) < count:

        def pick(dtype):
            found = [number for number, item in enumerate(registers) if item is dtype]
            return chance.choice([found[-1], chance.choice(found)])

        dtype = chance.choice(registers)
        name, arity = chance.choice(
            [("add", 2), ("subtract", 2), ("multiply", 2), ("less", 2), ("clip", 3), ("where", 2),
             ("tanh", 1), ("gelu", 1), ("pow", 2), ("astype", 1)]
        )  # fmt: skip
        if not can_be_stage(introspect.find_op(name), dtype):
            continue
        if name == "where" and ol.bool not in registers:
            continue
        sources = [pick(ol.bool)] if name == "where" else []
        sources += [pick(dtype) for _ in range(arity)]
        result = {"less": ol.bool, "astype": chance.choice(dtypes)}.get(name, dtype)
        stages.append(Stage(name, result, tuple(sources), (True,) if name == "gelu" else ()))
        registers.append(result)
    return operands, stages


@pytest.mark.parametrize("shape", [(1,), (513,), (70_001,), (300, 5), (9, 130), (3, 4097)])
def test_random_programs(shape):
    chance = random.Random(sum(shape))
    with ol.use_backend("cpu_cpp", fallback="error"):
        for _ in range(40):
            assert_as_unfused(*random_program(chance, shape))


def test_only_a_constant_exponent_takes_the_formula_of_one():
    """`x * x * x` rounds twice and `pow` once, so a row or a lone element must not pass for one."""
    x = ol.to_tensor(np.random.default_rng(0).uniform(1, 2, (64, 513)).astype("float32"))
    cube = [Stage("pow", F32, (0, 1))]
    for exponent_shape in [(), (64, 1), (64, 513)]:
        assert_as_unfused([x, ol.full(exponent_shape, 3.0)], cube)
    for row in x:
        assert_as_unfused([row, ol.full((513,), 3.0)], cube)


def test_too_many_operands_run_one_by_one():
    count = MOST_OPERANDS + 1
    operands = [ol.full((3,), float(number)) for number in range(count)]
    stages = [Stage("add", F32, (0, 1))]
    stages += [Stage("add", F32, (count + number - 2, number)) for number in range(2, count)]
    assert not ol.explain(fused_map, operands, encode(stages), F32).candidates[0].wins
    assert fused_map(operands, encode(stages), F32).tolist() == [sum(range(count))] * 3


def test_gradients_reach_each_operand_in_its_dtype():
    x = ol.to_tensor([1.0, 2], stop_gradient=False)
    scale = ol.to_tensor(3.0, dtype="float16", stop_gradient=False)
    fused_map([x, scale], "astype float32 %1; multiply float32 %0 %2", F32).sum().backward()
    assert x.grad.tolist() == [3, 3]
    assert (scale.grad.dtype, scale.grad.item()) == (ol.float16, 3)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("", ValueError, "must start with an elementwise op, got ''"),
        ("sum float32 %0", ValueError, "must start with an elementwise op"),
        ("exp float32 %0; ", ValueError, "must start with an elementwise op"),
        ("exp", ValueError, "must have the form 'exp DTYPE %X'"),
        ("exp real %0", ValueError, "must have the form"),
        ("exp float32 %0 %0", ValueError, "must have the form"),
        ("exp float32  %0", ValueError, "must have the form"),
        ("exp float32 %+0", ValueError, "must have the form"),
        ("add float32 %0 none", ValueError, "must have the form 'add DTYPE %X %Y'"),
        ("gelu float32 %0", ValueError, "'gelu DTYPE %X approximate=BOOL'"),
        ("gelu float32 %0 approximate=2", ValueError, "must have the form"),
        ("gelu float32 %0 exact=true", ValueError, "must have the form"),
        ("exp float32 %2", ValueError, "x must be a register from 0 to 1"),
        ("exp float32 %-1", ValueError, "x must be a register from 0 to 1"),
        ("; ".join(["exp float32 %0"] * 33), ValueError, "at most 32 stages, got 33"),
        ("add float32 %0 %1", TypeError, "one dtype, got float32 and int32; add an astype"),
        ("exp float32 %1", TypeError, "exp cannot be a stage that computes in int32"),
        ("remainder int32 %1 %1", TypeError, "cannot be a stage that computes in int32"),
        ("less float32 %0 %0", TypeError, "the result must be bool"),
        ("astype complex64 %0", TypeError, "the result must be real or bool"),
        ("where float32 %1 %0 %0", TypeError, "condition must be bool, got int32"),
        ("negative int32 %1", TypeError, "dtype must be the last stage's, int32, got float32"),
        (3, TypeError, "program must be a string"),
    ],
)
def test_bad_programs(program, error, message):
    with pytest.raises(error, match=f"fused_map: .*{re.escape(message)}"):
        fused_map([ol.ones(3), ol.ones(3, "int32")], program, F32)


def test_a_program_is_checked_again_for_other_operands():
    assert fused_map([ol.ones(1)], "negative float32 %0", F32).tolist() == [-1]
    with pytest.raises(TypeError, match="the result must be float64"):
        fused_map([ol.ones(1, "float64")], "negative float32 %0", F32)
    with pytest.raises(ValueError, match="shapes must broadcast"):
        fused_map([ol.ones(2), ol.ones(3)], "negative float32 %0", F32)


@pytest.mark.parametrize(
    ("shape", "arguments", "error", "message"),
    [
        ((2, 3), ("prod", [0]), ValueError, "reduction must be"),
        ((2, 3), ("sum", [2]), IndexError, "axis must be from -2 to 1"),
        ((2, 3), ("sum", [1, -1]), ValueError, "axes must not repeat"),
        ((2, 0), ("min", [1]), ValueError, "the axes of a min must not be empty"),
    ],
)
def test_bad_reductions(shape, arguments, error, message):
    reduce = introspect.find_op("fused_map_reduce").function
    with pytest.raises(error, match=f"fused_map_reduce: {message}"):
        reduce([ol.ones(shape)], "negative float32 %0", F32, *arguments)
