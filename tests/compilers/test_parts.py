"""What a compiler is handed, and that plans with parts give the eager results."""

import gc
import threading
import weakref
from functools import partial

import numpy as np
import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import jit, nn, plugin, static
from oarlock.static import InputSpec
from tests.support.compilers import interpreter, new_compiler

both_ways = pytest.mark.parametrize("open_lengths", [False, True])


@pytest.fixture(autouse=True)
def inference():
    with ol.no_grad():
        yield


def assert_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype is wanted.dtype and got.strides == wanted.strides
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-5, atol=1e-6)


def agrees(spy, function, *calls, specs=None, fallback="error"):
    """Each call is a list of tensors."""
    traced = jit.to_static(function, input_spec=specs)
    for inputs in calls:
        with spy.chosen(fallback):
            copies = [ol.asarray(x, copy=True) for x in inputs]
            actual = traced(*copies)
        expected = function(*inputs)
        assert_close([*actual, *copies], [*expected, *inputs])
    return traced


def test_a_model_is_one_part_with_whole_ops_and_no_fusion_of_ours():
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Softmax())
    spy = new_compiler()
    agrees(spy, lambda x: [model(x)], [ol.randn([3, 4])], [ol.randn([3, 4])])
    (graph,) = spy.graphs
    assert spy.ops() == [["linear", "gelu", "layer_norm", "softmax"]]
    assert [(x.shape, x.dtype, x.kind, x.data) for x in (*graph.inputs, *graph.outputs)] == [
        ((3, 4), ol.float32, "tensor", None),
        ((3, 8), ol.float32, "tensor", None),
    ]
    weight = graph.nodes[0].operands["weight"]
    assert weight in graph.weights and weight.kind == "weight" and len(graph.weights) == 4
    np.testing.assert_array_equal(weight.data, model[0].weight.numpy())
    assert dict(graph.nodes[3].attributes) == {"axis": 1}
    assert graph.nodes[1].inputs == graph.nodes[0].outputs
    assert "= softmax(x=t" in repr(graph)


def test_the_view_is_read_only():
    spy, weight = new_compiler(), ol.ones([2])
    agrees(spy, lambda x: [x + weight], [ol.ones([2])])
    (graph,) = spy.graphs
    (node,) = graph.nodes
    for owner, name in (graph, "nodes"), (node, "op"), (graph.inputs[0], "shape"):
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
    with pytest.raises(TypeError):
        node.operands["x"] = None
    with pytest.raises(ValueError, match="read-only"):
        graph.weights[0].data[0] = 5


def test_calls_have_one_spelling():
    def function(x, ids):
        turned = x.T[..., ::-1][-1, None].reshape([-1])
        return [ol.argmax(turned * 2 + ids[:, None])]

    spy = new_compiler()
    agrees(spy, function, [ol.randn([3, 4]), ol.arange(2)])
    calls = [(node.op, dict(node.attributes)) for node in spy.graphs[0].nodes]
    assert calls == [
        ("permute_dims", {"axes": (1, 0)}),
        ("getitem", {"key": (slice(0, 4, 1), slice(2, None, -1))}),
        ("getitem", {"key": (3, None, slice(0, 3, 1))}),
        ("reshape", {"shape": (3,)}),
        ("multiply", {}),
        ("getitem", {"key": (slice(0, 2, 1), None)}),
        ("astype", {"dtype": ol.float32}),
        ("add", {}),
        ("reshape", {"shape": (-1,)}),
        ("argmax", {"axis": 0, "keepdims": False}),
    ]
    (two,) = spy.graphs[0].weights
    assert (two.shape, two.dtype, two.data.item()) == ((), ol.float32, 2)


def test_supports_sees_constants_and_which_values_are_weights():
    def supports(node):
        last = node.inputs[-1]
        return last.data == 2 if node.op == "pow" else last.kind == "weight"

    spy, weight = new_compiler(supports=supports), ol.randn([3])
    agrees(spy, lambda x: [x**2, x**3, x * weight, x * x], [ol.randn([3])], fallback="allow")
    assert spy.ops() == [["pow", "multiply"]]


def test_parts_are_as_large_as_dependences_allow():
    def function(x):
        a = ol.sin(x)
        b = ol.exp(ol.sort(x.T).T)
        c = ol.sort(a)
        return [ol.cos(a) * b, c + b]

    spy = new_compiler(without=["sort"])
    agrees(spy, function, [ol.randn([3, 4])], fallback="allow")
    assert spy.ops() == [["sin", "permute_dims", "exp", "cos", "multiply"], ["add"]]


def test_an_unsupported_op_takes_a_kernel_then_its_decomposition_then_the_policy():
    spy, x = new_compiler(without=["silu", "relu", "sort"]), ol.randn([5])
    spy.backend.kernel("relu", dtypes=["float32"])(lambda x: np.maximum(x, 0))
    agrees(spy, lambda x: [F.silu(F.relu(x + 1))], [x])
    assert spy.ops() == [["add"], ["clip", "sigmoid", "multiply"]]
    sorting = jit.to_static(lambda x: ol.sort(x + 1))
    with spy.chosen("error"), pytest.raises(ol.NoKernelError, match="sort"):
        sorting(x)
    with spy.chosen("warn"), pytest.warns(ol.FallbackWarning, match="sort falls back"):
        sorting(x)


def test_a_decomposition_that_would_leave_the_backend_is_not_taken():
    spy = new_compiler(without=["softmax", "exp"])
    agrees(spy, lambda x: [F.softmax(x + 1)], [ol.randn([5])], fallback="allow")
    assert spy.ops() == [["add"]]


@both_ways
def test_a_decomposed_softmax_takes_an_empty_axis(open_lengths):
    spy = new_compiler(without=["softmax"], open_lengths=open_lengths)
    calls = [ol.randn([2, 3])], [ol.randn([2, 0])]
    agrees(spy, lambda x: [F.softmax(x)], *calls, specs=[InputSpec([2, "n"])], fallback="allow")
    assert "max" in spy.ops()[0]


def by_lengths(x):
    y = F.max_pool1d(x[None], 2)[0]
    return [(y.reshape([y.shape[1], -1]) * y.shape[1])[: x.shape[1] // 4].exp()]


def test_open_lengths_take_one_build():
    spy, calls = new_compiler(open_lengths=True), [[ol.randn([3, n])] for n in (8, 13, 8, 2)]
    agrees(spy, by_lengths, *calls, specs=[InputSpec([3, "n"])])
    (graph,) = spy.graphs
    assert graph.inputs[0].shape == (3, "n")
    assert {x.kind for x in graph.inputs[1:]} == {"number", "tensor"}


def test_exact_shapes_take_a_build_each_in_a_bounded_cache():
    spy = new_compiler(most_builds=2)
    calls = [[ol.randn([3, n])] for n in (8, 12, 8, 16, 8, 12)]
    agrees(spy, by_lengths, *calls, specs=[InputSpec([3, "n"])])
    assert [[x.shape for x in graph.inputs] for graph in spy.graphs] == [
        [(3, n)] for n in (8, 12, 16, 12)
    ]
    shapes = [node.attributes["shape"] for node in spy.graphs[1].nodes if node.op == "reshape"]
    assert shapes[-1] == (6, 3)


@both_ways
def test_lengths_that_depend_on_data_end_a_part(open_lengths):
    spy = new_compiler(open_lengths=open_lengths)
    calls = [[ol.asarray(values)] for values in ([1.0, -1, 2], [3.0, 4, 5], [-3.0, -4, -5])]
    agrees(spy, lambda x: [x[x > 0] * 2], *calls, fallback="allow")
    assert "greater" in spy.ops()[0] and spy.ops()[-1][-1] == "multiply"


@both_ways
def test_a_length_leaves_a_part_without_its_tensor(open_lengths):
    def function(x):
        y = F.max_pool1d(x[None], 2)
        return [y.sum(), ol.arange(y.shape[2])]

    spy = new_compiler(without=["arange"], open_lengths=open_lengths)
    agrees(spy, function, [ol.randn([3, 9])], specs=[InputSpec([3, None])], fallback="allow")
    assert [x.shape for x in spy.graphs[0].outputs] == [()]


@both_ways
def test_the_core_refuses_bad_lengths_before_an_engine_sees_them(open_lengths):
    spy = new_compiler(open_lengths=open_lengths)
    traced = jit.to_static(lambda x, y: x + y, input_spec=[InputSpec([None]), InputSpec([None])])
    with spy.chosen(), pytest.raises(ValueError, match="add: shapes must broadcast"):
        traced(ol.asarray([1.0, 1]), ol.asarray([1.0, 1, 1]))
    assert not spy.graphs


def test_a_write_to_a_weight_is_seen_and_only_that_builds_again():
    spy, layer, x = new_compiler(), nn.Linear(3, 3), ol.randn([2, 3])
    traced = jit.to_static(lambda x: x @ (2 * layer.weight).T + layer.bias)
    for step, weight in enumerate([None, layer.bias, layer.weight], 1):
        if weight is not None:
            weight[0] += 1
        with spy.chosen("allow"):
            results = traced(x), traced(x)
        assert_close(results, [x @ (2 * layer.weight).T + layer.bias] * 2)
        assert len(spy.graphs) == step
    assert spy.ops()[0] == ["matmul", "add"]


def test_a_write_by_another_library_is_seen_too():
    array = np.ones(3, "float32")
    spy, weight = new_compiler(), ol.from_dlpack(array)
    traced, x = jit.to_static(lambda x: x * weight + x * (weight + 1)), ol.ones([3])
    with spy.chosen("allow"):
        assert traced(x).tolist() == traced(x).tolist() == [3, 3, 3] and len(spy.graphs) == 1
        array[1] = 5
        assert traced(x).tolist() == traced(x).tolist() == [3, 11, 3] and len(spy.graphs) == 2


def test_it_folds_weights_itself_where_the_policy_forbids_the_core():
    spy, weight = new_compiler(), ol.randn([3, 3])
    agrees(spy, lambda x: [x @ weight.T.exp()], [ol.randn([2, 3])])
    assert spy.ops() == [["exp", "matmul"]]


def test_planning_again_and_explaining_build_nothing():
    spy, x = new_compiler(), ol.randn([3])
    traced = agrees(spy, lambda x: [x * 2 + 1], [x])
    plugin.registry.backend(f"{spy.name}_latecomer")
    with spy.chosen():
        traced(x)
        ol.explain(traced, x)
    assert len(spy.graphs) == 1


def test_an_engine_goes_with_its_model():
    engines = weakref.WeakSet()

    def build(graph):
        engines.add(engine := interpreter(graph))
        return engine

    spy, model = new_compiler(build), jit.to_static(nn.Linear(2, 2))
    with spy.chosen():
        model(ol.asarray([[1.0, 2]]))
    weight = weakref.ref(model.weight)
    assert len(engines) == 1
    del model
    gc.collect()
    assert not engines and weight() is None


def writing(x, y):
    before = ol.exp(x)
    row = before[0]
    x[1] = y[0] * 2
    doubled = row * 2
    before += 1
    return [doubled, row + x, before, ol.sin(y)]


def test_writes_keep_their_order():
    spy = new_compiler()
    agrees(spy, writing, [ol.randn([2, 3]), ol.randn([2, 3])], fallback="allow")
    x = ol.randn([2, 3])
    shared = ol.asarray(x, copy=True)
    with spy.chosen("allow"):
        actual = jit.to_static(writing)(shared, shared[::-1])
    assert_close(actual, writing(x, x[::-1]))


def test_returned_views_share_memory_as_they_do_eagerly():
    def function(x):
        y = ol.exp(x)
        return [y, y.T, x[0], y.T + x[0, 0]]

    spy, x = new_compiler(), ol.randn([2, 3])
    traced = agrees(spy, function, [x])
    with spy.chosen():
        y, turned, row, _ = traced(x)
    assert (turned.data_ptr(), row.data_ptr()) == (y.data_ptr(), x.data_ptr())
    assert len(spy.graphs) == 1 and len(spy.graphs[0].outputs) == 2


def test_an_engine_may_reuse_its_buffers_and_return_its_inputs():
    def build(graph):
        buffer = np.empty((64, 64), "float32")
        return lambda x: (np.exp(x, out=buffer), x)

    spy, failures = new_compiler(build), []
    traced = jit.to_static(lambda x: (ol.exp(x), x.clone()))

    def work(number):
        x = ol.full([64, 64], float(number))
        with spy.chosen(), ol.no_grad():
            for y, copy in [traced(x) for _ in range(20)]:
                if not np.allclose(y.numpy(), np.exp(number)) or copy.data_ptr() == x.data_ptr():
                    failures.append(number)

    work(0)
    threads = [threading.Thread(target=work, args=[number]) for number in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures and len(spy.graphs) == 1


def test_inputs_arrive_contiguous_read_only_and_with_plain_bools():
    seen = []

    def build(graph):
        return lambda *inputs: seen.extend(inputs) or interpreter(graph)(*inputs)

    mask = ol.from_dlpack(np.uint8([255, 0, 3]).view(bool))
    with new_compiler(build).chosen("allow"):
        jit.to_static(ol.where)(mask, ol.ones([3, 3]).T, ol.ones([6])[::2])
    assert all(x.flags.c_contiguous and not x.flags.writeable for x in seen)
    assert seen[0].view("uint8").tolist() == [1, 0, 1]


def test_random_ops_follow_the_stream():
    spy, x = new_compiler(), ol.ones([50])

    def function(x):
        return [F.dropout(F.dropout(x + 1, 0.3), 0.5)]

    ol.seed(3)
    with spy.chosen():
        actual = jit.to_static(function)(x)
    ol.seed(3)
    assert_close(actual, function(x))
    assert len(spy.graphs) == 1


@both_ways
def test_programs_have_parts_within_branches_and_loops(open_lengths):
    program = static.Program()
    with static.program_guard(program):
        x = static.data("x", [None])
        _, grown = static.nn.while_loop(
            lambda i, y: i < 3, lambda i, y: [i + 1, y * 2 + x], [ol.zeros([], "int64"), x]
        )
        result = static.nn.cond(grown.sum() > 0, lambda: ol.exp(grown), lambda: -grown)
        filled = ol.ones(ol.shape(x) * (x.sum() > 0).astype("int64") + 1) * 3
    spy = new_compiler(open_lengths=open_lengths)
    run = partial(static.Executor().run, program, fetch_list=[result, filled])
    for values in np.float32([0.1, 0.2]), np.float32([-1, -2, -3]):
        with spy.chosen():
            actual = run({"x": values})
        for got, wanted in zip(actual, run({"x": values}), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6)
    assert ["exp"] in spy.ops() and ["negative"] in spy.ops() and ["less"] in spy.ops()


def test_a_plan_that_records_gradients_has_no_parts():
    spy, x = new_compiler(), ol.to_tensor([1.0, 2], stop_gradient=False)
    with spy.chosen("allow"), ol.enable_grad():
        jit.to_static(lambda x: (x * x).sum())(x).backward()
    assert x.grad.tolist() == [2, 4] and not spy.graphs


@both_ways
def test_a_device_with_a_compiler_alone(new_device, open_lengths):
    backend = new_device()
    build = partial(interpreter, place=backend.place)
    spy = new_compiler(build, backend=backend, open_lengths=open_lengths)
    weight, x = ol.randn([3, 1]), ol.randn([3, 9])
    placed = weight.to(backend.place)
    traced = jit.to_static(lambda x: by_lengths(x * placed)[0], [InputSpec([3, "n"])])
    with spy.chosen():
        actual = traced(x.to(backend.place))
    assert actual.place == placed.place and len(spy.graphs) == 1
    assert_close([actual], by_lengths(x * weight))


def test_a_device_with_32_bit_indices_sees_int32(new_device):
    backend = new_device()
    backend.limits = plugin.Limits(index_bits=32)
    spy = new_compiler(partial(interpreter, place=backend.place), backend=backend)
    x = ol.asarray([[1.0, 5], [4, 2]], device=backend.place)
    traced = jit.to_static(lambda x: ol.argmax(x, 1) + ol.take(x, [1, 0], 0).astype("int64") + 1)
    with spy.chosen():
        assert traced(x).tolist() == [[6, 3], [3, 6]]
    (graph,) = spy.graphs
    dtypes = {x.dtype for node in graph.nodes for x in (*node.inputs, *node.outputs)}
    assert dtypes == {ol.float32, ol.int32} and all(x.data.dtype == "int32" for x in graph.weights)
    with new_compiler().chosen():  # Draws are now Python's ints, on the host too.
        assert jit.to_static(F.dropout)(x.to("cpu")).shape == (2, 2)


def test_explain_and_profile_show_the_parts():
    spy, x = new_compiler(without=["sort"]), ol.randn([4])
    traced = jit.to_static(lambda x: ol.exp(ol.sort(x * x * x + 1)))
    with spy.chosen("allow"):
        explanation = ol.explain(traced, x)
        assert not spy.graphs
        with ol.profile() as recording:
            traced(x), traced(x)
    assert [(item.op, item.backend) for item in explanation.others] == [
        ("part 1 (2 multiply, add)", spy.name),
        ("sort", "cpu_cpp"),
        ("part 2 (exp)", spy.name),
    ]
    assert [item.op for item in explanation.fallbacks] == ["sort"]
    assert "(2 multiply, add)" in explanation.graph
    assert {row.op: (row.backend, row.calls, row.fallbacks) for row in recording.rows} == {
        "build of part 1": (spy.name, 1, 0),
        "build of part 2": (spy.name, 1, 0),
        "part 1": (spy.name, 2, 0),
        "part 2": (spy.name, 2, 0),
        "sort": ("cpu_cpp", 2, 2),
    }
