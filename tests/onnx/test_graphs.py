"""Control flow, functions, and lengths: what is planned once, and what cannot be."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.onnx._planning import Way
from tests.support.onnx_models import assert_as_runtime, parsed, way_of

rng = np.random.default_rng(0)


def feeds(*shapes, **others):
    return [{"x": rng.standard_normal(shape).astype(np.float32), **others} for shape in shapes]


HEADS = """heads (float[batch, length, 8] x) => (y) {
    shape = Shape(x)
    rows = Slice(shape, zero, two)
    wanted = Concat<axis = 0>(rows, two, rest)
    split = Reshape(x, wanted)
    length = Gather(shape, one)
    half = Div(length, Two)
    ends = Unsqueeze(half, zero)
    axes = Unsqueeze(one, zero)
    cut = Slice(split, zero, ends, axes)
    given = Concat<axis = 0>(rest, axes, rest, rest, rest)
    is_kept = Equal(given, rest)
    ones = ConstantOfShape<value = int64[1] {1}>(five)
    lengths = Where(is_kept, ones, given)
    y = Expand(cut, lengths)
}"""
SETTINGS = {"zero": [0], "one": 1, "two": [2], "Two": 2, "rest": [-1], "five": [5]}


def test_shape_arithmetic_needs_no_kernel():
    assert_as_runtime(model := parsed(HEADS, **SETTINGS), *feeds((2, 5, 8), (1, 1, 8), (3, 8, 8)))
    layer, x = ol.onnx.load(model), ol.ones([2, 6, 8])
    with ol.profile() as recording:
        assert layer(x).shape == (1, 2, 3, 2, 4)
    assert recording.rows == []


def test_arithmetic_on_lengths_is_the_standards():
    text = """sums (float[a, b] x) => (y, z, w) {
        shape = Shape(x)
        back = Gather(shape, swap)
        gaps = Sub(shape, back)
        thirds = Div(gaps, three)
        rest = Mod(gaps, three)
        low = Min(shape, back, three)
        high = Max(gaps, thirds)
        count = ReduceProd(shape)
        is_less = Less(shape, back)
        is_other = Not(is_less)
        flags = Cast<to = 7>(is_other)
        picked = Where(is_less, low, thirds)
        y = Concat<axis = 0>(thirds, rest, low, high, count, flags, picked)
        real = Cast<to = 1>(shape)
        scaled = Mul(real, share)
        z = Cast<to = 7>(scaled)
        w = ConstantOfShape(z)
    }"""
    model = parsed(text, swap=[1, 0], three=3, share=np.float32(0.7))
    assert_as_runtime(model, *feeds((10, 2), (1, 20), (4, 4), (0, 5)))


def test_lengths_that_depend_on_data():
    text = """counted (float[n] x) => (y, z) {
        is_positive = Greater(x, nought)
        places = NonZero(is_positive)
        flags = Cast<to = 7>(is_positive)
        count = ReduceSum<keepdims = 0>(flags)
        steps = Range(one, count, one)
        y = Add(steps, count)
        z = Gather(x, places)
    }"""
    model = parsed(text, nought=np.float32(0), one=1)
    assert_as_runtime(model, *feeds(9, 9, 9, 1, 30, 0))


def test_a_branch_on_data_and_one_on_a_length():
    text = """branches (float[n] x) => (y) {
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, nought)
        y = If(is_positive) <
            then_branch = doubled () => (a) { a = Concat<axis = 0>(x, x) },
            else_branch = other () => (b) {
                size = Size(x)
                is_long = Greater(size, three)
                b = If(is_long) <
                    then_branch = negated () => (c) { c = Neg(x) },
                    else_branch = same () => (d) { d = Identity(x) }>
            }>
    }"""
    model = parsed(text, nought=np.float32(0), three=3)
    assert_as_runtime(model, *({"x": np.full(n, x, "f")} for n in (2, 5) for x in (1, -1)))


# As PyTorch exports `x.squeeze(1)`. It is kept as tests/formats/version_1/squeeze.json.
SQUEEZE = """squeezing (float[a, b] x) => (y) {
    axes = Constant<value_ints = [1]>()
    length = Shape<start = 1>(x)
    is_one = Equal(length, axes)
    y = If(is_one) <
        then_branch = squeezed () => (z) { z = Squeeze(x, axes) },
        else_branch = same () => (w) { w = Identity(x) }>
}"""


def test_branches_of_two_ranks_share_one_plan_until_the_second_is_taken():
    assert_as_runtime(parsed(SQUEEZE), *feeds((2, 1), (5, 1)))
    assert_as_runtime(parsed(SQUEEZE), *feeds((2, 1), (2, 3), (4, 1)), way=Way.EACH_SHAPE)


def test_a_branch_that_cannot_run_is_an_error_only_when_it_is_taken():
    text = """broken (float[3] x, bool fails) => (y) {
        y = If(fails) <
            then_branch = bad () => (z) { z = Transpose<perm = [1, 0]>(x) },
            else_branch = good () => (w) { w = Neg(x) }>
    }"""
    layer = ol.onnx.load(parsed(text))
    with pytest.raises(ValueError, match=r"node 'z' \(Transpose\)"):
        layer(ol.ones([3]), True)
    assert layer(ol.ones([3]), False).tolist() == [-1] * 3
    assert way_of(layer) is Way.NAMED_LENGTHS


# It is kept as tests/formats/version_1/loop.json.
LOOP = """growing (float[n] x, int64 most) => (y, float[?, ?] sums) {
    goes = Constant<value = bool {1}>()
    y, sums = Loop(most, goes, x) <body = step (int64 i, bool on, float[?] last)
        => (bool again, float[?] next, float[1] total) {
        turn = Cast<to = 1>(i)
        moved = Mul(x, turn)
        next = Concat<axis = 0>(last, moved)
        total = ReduceSum(next)
        again = Less(i, three)
    }>
}"""


def test_a_loop_ends_at_its_count_or_its_condition_and_may_make_no_pass():
    calls = [feed for most in (0, 2, 9) for feed in feeds(1, 4, most=np.array(most))]
    assert_as_runtime(parsed(LOOP, three=3), *calls)


def test_a_scan_with_axes_and_directions():
    text = """scanning (float[2, n] x) => (last, all) {
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[2] state, float[2] column) => (float[2] next, float[2] shown) {
                grown = Add(state, column)
                next = Tanh(grown)
                shown = Mul(next, column)
            }>
    }"""
    assert_as_runtime(parsed(text, start=np.float32([1, 2])), *feeds((2, 5), (2, 1)))


def test_functions_call_each_other_and_take_attributes():
    text = """calling (float[n] x) => (y) {
        a = local.Twice<slope = 0.5>(x)
        y = local.Leak(a)
    }
    <domain: "local", opset_import: ["" : 21]>
    Leak <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    Twice <slope> (x) => (y) {
        once = local.Leak<alpha: float = @slope>(x)
        y = local.Leak<alpha: float = @slope>(once)
    }"""
    assert ol.onnx.load(parsed(text))([-16.0, 3]).tolist() == [-1, 3]


def test_a_sequence_of_known_length_is_planned():
    text = """listing (float[n, 3] x) => (y, seq(float) rest) {
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        first = SequenceAt(columns, zero)
        rest = SequenceErase(columns, zero)
        turned = SequenceInsert(rest, first)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(turned)
    }"""
    assert_as_runtime(parsed(text, zero=0), *feeds((2, 3), (5, 3)))


def test_a_rank_that_depends_on_a_length_is_planned_for_each_shape():
    model = parsed("squeezing (float[a, b] x) => (y) { y = Squeeze(x) }")
    assert_as_runtime(model, *feeds((1, 3), (2, 3), (1, 1)), way=Way.EACH_SHAPE)
    text = repr(ol.explain(ol.onnx.load(model), ol.ones([1, 2])))
    assert "planned for each shape, because of node 'y' (Squeeze)" in text


def test_an_axis_that_depends_on_data_runs_node_by_node():
    model = parsed("summing (float[a, b] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    calls = [feed for axis in (0, 1) for feed in feeds((2, 3), axes=np.array([axis]))]
    assert_as_runtime(model, *calls, way=Way.NODE_BY_NODE)
    explanation = ol.explain(ol.onnx.load(model), **calls[0])
    assert "node by node" in explanation.graph
    assert [(item.op, item.backend) for item in explanation.others] == [("sum", "cpu_cpp")]


def test_a_feed_that_fails_does_not_cost_the_plan():
    layer = ol.onnx.load(parsed("adding (float[?] x, float[?] z) => (y) { y = Add(x, z) }"))
    with pytest.raises(ValueError, match=r"node 'y' \(Add\)"):
        layer(ol.ones([2]), ol.ones([3]))
    assert layer(ol.ones([2]), ol.ones([1])).tolist() == [2, 2]
    assert way_of(layer) is Way.NAMED_LENGTHS


def test_lengths_of_one_name_may_differ_if_the_graph_lets_them():
    x, z = ol.ones([2]), ol.ones([3])
    joined = parsed("joining (float[n] x, float[n] z) => (y) { y = Concat<axis = 0>(x, z) }")
    assert [len(ol.onnx.load(joined)(x, other)) for other in (x, z)] == [4, 5]
    added = parsed("adding (float[n] x, float[n] z) => (y) { y = Add(x, z) }")
    with pytest.raises(ValueError, match=r"'z' must be float32 of shape \[n\], where n is 2"):
        ol.onnx.load(added)(x, z)


def test_nodes_may_be_out_of_order():
    model = parsed("shuffled (float[1] x) => (y) { y = Neg(a)  a = Add(b, x)  b = Abs(x) }")
    assert ol.onnx.load(model)([2.0]).tolist() == [-4]


def test_operands_of_two_types_are_refused():
    layer = ol.onnx.load(parsed("mixing (float[1] x) => (y) { y = Add(x, one) }", one=1))
    with pytest.raises(TypeError, match=r"\(Add\): .* one type, got float32 and int64"):
        layer([1.0])
