"""Generated kernels give the bits that their stages give one by one."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._ops.fused.map import MOST_STAGES, Stage, can_be_stage, encode
from oarlock.nn import functional as F
from tests.cuda.on_gpu.test_kernels import compare
from tests.ops.test_fused_map import STAGE_OPS, as_stage, assert_as_unfused, fused_map
from tests.support import IS_FULL

OWN = introspect.find_backend("cuda").kernels


def stages_in(dtype):
    """Yield an op's operands and its stage, for each form of each op that has a kernel."""
    for info in STAGE_OPS:
        if can_be_stage(info, dtype) and dtype in OWN.get(info.name, ()):
            for sample in info.samples(dtype, (3,)):
                operands, stage = as_stage(info, sample, dtype)
                if stage.dtype.kind != "complex":
                    yield operands, stage


def test_every_elementwise_kernel_can_be_a_stage():
    """A plan may fuse any of them, and would enter Python for one that is declined."""
    for dtype in OWN["fused_map"]:
        for operands, stage in stages_in(dtype):
            operands = [item.to("gpu") for item in operands]
            route = ol.explain(fused_map, operands, encode([stage]), stage.dtype)
            assert route.candidates[0].wins, stage


@pytest.mark.parametrize("dtype", OWN["fused_map"] if IS_FULL else [ol.float16], ids=str)
def test_each_stage_gives_its_own_kernels_bits(dtype):
    """Each program holds many stages, of which an index chooses one for each row."""
    random = np.random.default_rng(0)
    values = [ol.to_tensor(random.uniform(-4, 4, 70)).astype(dtype).to("gpu") for _ in range(3)]
    forms = {}
    for operands, stage in stages_in(dtype):
        sources = [
            None if at is None else 3 if operands[at].dtype is not dtype else number
            for number, at in enumerate(stage.operands)
        ]
        forms[stage._replace(operands=tuple(sources))] = None
    forms, at_once = [item for item in forms if item.op != "astype"], MOST_STAGES // 4
    while group := forms[:at_once]:
        del forms[:at_once]
        operands = [*values, values[0] > 0, ol.arange(at_once, device="gpu")[:, None]]
        operands += [ol.to_tensor(row, place="gpu") for row in range(at_once)]
        stages, chosen = [], 0
        for row, stage in enumerate(group):
            at = len(operands) + len(stages)
            stages += [
                stage,
                Stage("astype", dtype, (at,)),
                Stage("equal", ol.bool, (4, 5 + row)),
                Stage("where", dtype, (at + 2, at + 1, chosen)),
            ]
            chosen = at + 3
        assert_as_unfused(operands, stages)


def test_one_kernel_serves_all_lengths():
    from oarlock_cuda._launcher import kernel_sources

    def gated(x, gate, bias):
        return F.silu(gate + bias) * x * 0.5

    traced, counts = ol.jit.to_static(gated), []
    for rows, columns in (1, 1), (1, 64), (5, 3), (67, 128), (3, 2049):
        inputs = [ol.randn(shape) for shape in ([rows, columns], [rows, columns], [columns])]
        inputs = [item.to("gpu") for item in inputs]
        expected = gated(*inputs).tolist()
        traced(*inputs)
        with ol.profile() as profile:
            found = traced(*inputs)
        assert [(row.op, row.calls) for row in profile.rows] == [("fused_map", 1)]
        assert found.tolist() == expected
        counts.append(len(kernel_sources()))
    assert len(set(counts)) == 1


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("sum", (70, 64), -1),
        ("mean", (3, 20_000), None),
        ("sum", (3, 700, 8), 1),
        ("mean", (5, 3, 4, 8), (0, 2, 3)),
        ("sum", (6, 5, 3, 12), (0, 2)),
        ("max", (5, 12), 1),
        ("sum", (5, 7), 1),
        ("sum", (2,) * 8, (0, 2, 4, 6)),
    ],
)
def test_a_reduction_joins_the_group_before_it(name, shape, axis):
    def reduced(x, y):
        return getattr((x - y).abs(), name)(axis, keepdims=len(shape) == 3)

    traced, x, y = ol.jit.to_static(reduced), ol.randn(shape), ol.randn([*shape[1:-1], 1])
    inputs = x.to("gpu"), y.to("gpu")
    traced(*inputs)
    with ol.profile() as profile:
        found = traced(*inputs)
    assert [(row.op, row.calls) for row in profile.rows] == [("fused_map_reduce", 1)]
    with ol.use_backend("cpu_cpp"):
        np.testing.assert_allclose(found.numpy(), reduced(x, y), rtol=2e-6, strict=True)


def test_a_reduction_leaves_what_others_read_or_change():
    def shared(x):
        terms = x * x
        return terms.sum(), terms

    def written(x):
        terms = x * x
        x += 1
        return terms.sum(), x

    def widened(x):
        return (x * x).sum(dtype="float64"), x

    for function in shared, written, widened:
        traced = ol.jit.to_static(function)
        for _ in range(2):
            found, expected = (f(ol.arange(8.0, device="gpu")) for f in (traced, function))
            assert [(x.dtype, x.tolist()) for x in found] == [
                (x.dtype, x.tolist()) for x in expected
            ]


def test_a_reduction_of_open_lengths():
    spec = [ol.static.InputSpec([None, None])] * 2
    total = ol.jit.to_static(lambda x, y: (x - y).abs().sum(1), input_spec=spec)
    peak = ol.jit.to_static(lambda x, y: (x - y).abs().max(1), input_spec=spec)
    for shape, other in ((3, 8), (3, 8)), ((2, 5), (1, 1)), ((2, 0), (2, 0)), ((0, 4), (1, 4)):
        x, y = ol.ones(shape, device="gpu"), ol.full(other, 3.0, device="gpu")
        assert total(x, y).tolist() == [2 * shape[1]] * shape[0]
    with pytest.raises(ValueError, match=r"^max: "):
        peak(*[ol.ones([2, 0], device="gpu")] * 2)


def test_attributes_are_not_compiled_in():
    from oarlock_cuda._launcher import kernel_sources

    x, counts = ol.linspace(-3, 3, 50, device="gpu"), []
    for slope in 0.25, -1e-7, np.inf:
        stages = [Stage("hardsigmoid", ol.float32, (0,), (slope, 0.5))]
        assert_as_unfused([x], stages)
        counts.append(len(kernel_sources()))
    assert len(set(counts)) == 1


def test_too_many_operands_run_one_by_one():
    for count, shape in (9, [3]), (41, []):
        operands = [ol.full(shape, float(number), device="gpu") for number in range(count)]
        program = f"add float32 %1 %{count - 1}"
        assert not ol.explain(fused_map, operands, program, "float32").candidates[0].wins
        assert fused_map(operands, program, "float32").max().item() == count


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_large_operands_that_do_not_fit_packs(dtype):
    for shape, other in [
        ((263, 1001), (1001,)),
        ((263, 1001), (263, 1)),
        ((3, 9713, 9), (3, 1, 9)),
        ((87_383, 3), (3,)),
    ]:
        compare(ol.subtract, shape, other, dtype=dtype)
    compare(lambda x, y: x[1:] - y[:-1], (270_001,), (270_001,), dtype=dtype)
    compare(lambda x, y: x - y.T[::-1], (513, 515), (515, 513), dtype=dtype)
