"""Building and running programs: feeds, parameters, writes, branches and loops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn.initializer import Constant
from oarlock.static.nn import cond, while_loop
from oarlock.tensor import array_length, array_read, array_write, create_array
from tests.support import leaf, run, slopes, start

pytestmark = pytest.mark.usefixtures("backend")


def test_the_switches_may_be_repeated():
    before = ol.ones([2])
    try:
        for _ in range(2):
            ol.enable_static()
        assert isinstance(ol.zeros([2]), static.Variable) and not ol.in_dynamic_mode()
        assert (before + 1).tolist() == [2, 2]
    finally:
        for _ in range(2):
            ol.disable_static()
    assert isinstance(ol.zeros([2]), ol.Tensor)
    with pytest.raises(RuntimeError, match="needs static mode"):
        static.data("x", [1])


def test_queries(values):
    x = ol.ones([2, 3], "int8")
    assert values(ol.shape(x), ol.numel(x), ol.rank(x), ol.shape(x[0, 0])) == [[2, 3], 6, 2, []]
    assert (ol.numel(x).dtype, ol.rank(x).dtype, x.dim(), x.ndimension()) == (
        ol.int64,
        ol.int32,
        2,
        2,
    )
    assert [ol.is_integer(x), ol.is_floating_point(x), x.is_complex(), ol.is_integer(x > 0)] == [
        True,
        False,
        False,
        False,
    ]
    assert ol.is_tensor(x) and not ol.is_tensor(np.ones(1))
    for function in (ol.numel, ol.rank, ol.shape, ol.is_complex):
        with pytest.raises(TypeError, match="must be a Tensor"):
            function(np.ones(1))


def test_isclose(values):
    x, y = (
        ol.to_tensor([1.0, 1, np.inf, 1, np.nan]),
        ol.to_tensor([1.000001, 1.1, np.inf, np.inf, np.nan]),
    )
    assert values(
        ol.isclose(x, y), x.isclose(y, equal_nan=True)[-1], ol.isclose(ol.arange(2), 1)
    ) == [
        [True, False, True, False, False],
        True,
        [False, True],
    ]


def test_shapes_from_tensors(values):
    shape = ol.to_tensor([2, 3], "int32")
    made = ol.empty(shape), ol.empty([shape[1], shape[:1], 7]), ol.empty(4), ol.empty([])
    assert values(*map(ol.shape, made)) == [[2, 3], [3, 2, 7], [4], []]
    for bad, error in [
        ([-1], ValueError),
        ([1.5], TypeError),
        ([None], TypeError),
        (shape[None], TypeError),
        (shape * 1.0, TypeError),
        ([shape], ValueError),
    ]:
        with pytest.raises(error, match="empty: "):
            ol.empty(bad)


def test_writes_keep_program_order(values):
    x = ol.to_tensor([1.0, 2])
    alias, before = x.detach(), x * 10
    ol.assign(np.array([3, 4], np.float32), alias)
    between = x * 10
    x[0] = 5
    x += alias
    for _ in range(2):
        assert values(before, between, alias) == [[10, 20], [30, 40], [10, 8]]


def test_assign(values):
    x, output = leaf([1.0, 2]), ol.zeros([], "int8")
    copy = ol.assign(x)
    assert ol.assign(x * x, output) is output
    copy[0] = 9
    assert (output.shape, output.dtype, output.stop_gradient) == ((2,), ol.float32, False)
    assert values(x, output, *slopes(output, x), ol.assign(1.5)) == [[1, 2], [1, 4], [2, 4], 1.5]
    for bad in (None, "text", {}):
        with pytest.raises(TypeError, match="assign"):
            ol.assign(bad)


@pytest.mark.parametrize(("start_at", "expected"), [(3.0, [9, 6, 2, 1]), (-1.0, [-1, 3, -6, 0])])
def test_gradients_follow_the_branch_taken(values, start_at, expected):
    x, flag = leaf(start_at), ol.zeros([])

    def square():
        ol.assign(ol.ones([]), flag)
        return x * x

    y = cond(x > 0, square, lambda: x**3)
    (first,) = slopes(y, x)
    assert values(y, first, *slopes(first, x), flag) == expected


def test_a_loop_with_an_array_and_a_growing_tensor(values):
    x = leaf(2.0)

    def body(i, power, trail, array):
        array_write(power, i, array)
        return i + 1, power * x, ol.concat([trail, power[None]]), array

    first = [ol.zeros([1], "int64"), ol.ones([]), ol.zeros([0]), create_array("float32")]
    count, power, trail, array = while_loop(lambda i, *_: i < 4, body, first)
    copy = ol.assign(array)
    array_write(power, count - 1, array)
    cube = array_read(copy, count - 1)
    assert values(power, trail, cube, *slopes(power, x), *slopes(cube, x)) == [
        16,
        [1, 2, 4, 8],
        8,
        32,
        12,
    ]
    assert values(count * 0 + array_length(copy)) == [[4]]
    with pytest.raises(IndexError, match="array_read: i must be at least 0 and below 4"):
        values(array_read(copy, count))


def test_the_last_of_an_assign_and_a_stop_decides(values):
    x = leaf(3.0)
    revived, stopped = (x * 1).detach(), ol.zeros([])
    for output in (revived, stopped):
        ol.assign(x * x, output)
    stopped.stop_gradient = True
    assert values(*slopes(revived, x), *slopes(stopped * x, x)) == [6, 9]


def test_no_grad(values):
    x = leaf([4.0])
    with ol.no_grad():
        square = x * x
        x -= 1
        ol.assign(x - 1, x)
    assert square.stop_gradient and not x.stop_gradient
    assert values(x, *slopes(square * x * x, x)) == [[2], [64]]


def test_a_write_through_a_view_never_drops_a_gradient(values):
    x, buffer = leaf(2.0), ol.zeros([2, 2])
    buffer[0][1] = x * x
    assert values(*slopes(buffer.sum(), x)) == [4]


def test_a_condition_is_one_bool(values):
    for pred in (True, ol.ones([1]), ol.ones([2], "bool")):
        with pytest.raises(ValueError, match="one bool"):
            cond(pred, lambda: None)


@pytest.mark.usefixtures("building")
class TestBuilding:
    def test_unknown_lengths(self):
        x = static.data("x", [None, 2, 3])
        results = [
            x @ ol.ones([3, 4]),
            x.flatten(0, 1),
            ol.zeros_like(x),
            x[1:, 0],
            ol.stack([x, x]),
            ol.ones(ol.shape(x)),
            x.reshape([0, -1]),
        ]
        assert [item.shape for item in results] == [
            (-1, 2, 4),
            (-1, 3),
            (-1, 2, 3),
            (-1, 3),
            (2, -1, 2, 3),
            (-1, 2, 3),
            (-1, 6),
        ]
        for rows in (2, 5, 2):
            assert run(
                x.size, x.size(), *map(ol.shape, results[:3]), x=np.ones((rows, 2, 3), "f")
            ) == [6 * rows, 6 * rows, [rows, 2, 4], [2 * rows, 3], [rows, 2, 3]]
        assert run(x.sum(), x=np.ones((0, 2, 3), "f")) == [0]
        with pytest.raises(ValueError, match="matmul: x must have as many columns"):
            x @ ol.ones([4, 4])

    def test_feeds(self):
        x, other = static.data("x", [-1, 2]), static.data("other", [])
        x[0] = 7
        fed = np.zeros((1, 2), np.float32)
        assert run(x, x=fed) == [[[7, 7]]] and not fed.any()
        assert run((other + 1).name, "other", other=2) == [3, 2]
        with pytest.raises(ValueError, match="no variable named 'z'"):
            run("z")
        for feed in ({}, {"x": fed[0]}, {"x": fed.T}, {"x": fed.astype(float)}, {"x": "text"}):
            with pytest.raises(ValueError, match="feed 'x'"):
                run(x, **feed)
        for name, shape in [("x", [1]), ("y", [-2])]:
            with pytest.raises(ValueError, match=f"'{name}'"):
                static.data(name, shape)

    def test_a_value_may_be_fetched_twice(self):
        x = ol.ones([]) + 1
        assert run(x, x) == [2, 2]

    def test_arange_takes_variables(self, tmp_path):
        n, step = static.data("n", [], "int32"), static.data("step", [])
        fetches = [ol.arange(n), ol.arange(1, n, step), ol.arange(n, end=0, step=-2, dtype="int8")]
        assert [(item.shape, item.dtype.name) for item in fetches] == [
            ((-1,), name) for name in ("int64", "float32", "int8")
        ]
        assert run(*fetches, n=3, step=0.5) == [[0, 1, 2], [1, 1.5, 2, 2.5], [3, 1]]
        with pytest.raises(ValueError, match="step must not be 0"):
            run(*fetches, n=3, step=0)
        with pytest.raises(TypeError, match="arange: start must be a real number or a 0-D"):
            ol.arange(n[None])
        static.save_inference_model(tmp_path / "model", [n], fetches[:1])
        loaded, _, fetches = static.load_inference_model(tmp_path / "model")
        assert static.Executor().run(loaded, {"n": 2}, fetches)[0].tolist() == [0, 1]

    def test_a_parameter_keeps_its_shape_and_dtype(self):
        w = static.create_parameter([2, 1], "float32", default_initializer=Constant(4))
        with pytest.raises(ValueError, match="shape of parameter"):
            ol.assign(ol.ones([2]), w)
        with pytest.raises(TypeError, match="keep the dtype"):
            ol.assign(ol.ones([2, 1], "int8"), w)
        ol.assign(static.data("new", [-1, -1]), w)
        start()
        with pytest.raises(ValueError, match="recorded at"):
            run(new=[[1, 2]])
        assert run(w, new=[[1], [2]]) == [[[1], [2]]]

    def test_a_run_does_only_what_is_needed(self):
        x = ol.ones([2])
        wanted, unwanted = ol.exp(x), ol.tanh(x)
        unwanted[0] = 1
        with ol.profile() as recording:
            run(wanted)
        assert {(row.op, row.backend) for row in recording.rows} == {
            ("ones", ol.get_backend()),
            ("exp", ol.get_backend()),
        }

    def test_random_values_are_drawn_on_each_run(self):
        x = ol.rand([3])
        ol.seed(1)
        first, second = run(x), run(x)
        ol.seed(1)
        assert first != second and run(x) == first

    def test_training_a_parameter(self):
        w = static.create_parameter([2], "float32", default_initializer=Constant(4))
        unused = static.create_parameter([3, 2], "float32")
        loss = ((w - static.data("target", [2])) ** 2).sum()
        ((parameter, gradient),) = static.append_backward(loss)
        assert parameter is w and static.gradients(loss, [unused]) == [None]
        ol.assign(w - 0.25 * gradient, w)
        with pytest.raises(RuntimeError, match="run the startup program"):
            run(loss, target=[0, 4])
        start()
        assert [run(loss, target=[0, 4]), run(target=[0, 4]), run(loss, target=[0, 4])] == [
            [16],
            [],
            [1],
        ]
        assert np.array(static.global_scope().find_var(w.name).get_tensor()).tolist() == [0.5, 4]
        with static.scope_guard(static.Scope()), pytest.raises(RuntimeError):
            run(target=[0, 4])

    def test_a_gradient_sees_the_value_from_before_an_assign(self):
        x, product = leaf(2.0), ol.ones([])

        def body(i):
            ol.assign(product * x, product)
            return i + 1

        while_loop(lambda i: i < 3, body, [ol.zeros([], "int64")])
        assert run(product, *static.gradients(product, x)) == [8, 12]

    def test_no_grad_keeps_the_history_whatever_the_length(self):
        x = static.data("x", [-1])
        x.stop_gradient = False
        y = x * 3
        with ol.no_grad():
            ol.assign(y + 1, y)
        assert run(y, *static.gradients(y, x), x=[1.0]) == [[4], [3]]

    def test_stopped_gradients(self):
        x, fed = leaf(3.0), static.data("fed", [])
        frozen = x * x
        frozen.stop_gradient = True
        found, stopped = static.gradients(frozen * x * x.detach() * fed, [x, fed])
        assert stopped is None and run(found, fed=1) == [27]
        assert static.gradients(x.detach() * 2, x) == [None]

    def test_an_error_points_to_the_line_and_leaves_all_usable(self):
        y = 6 // static.data("x", [], "int64")
        line = (
            self.test_an_error_points_to_the_line_and_leaves_all_usable.__code__.co_firstlineno + 1
        )
        assert run(y, x=3) == [2]
        with pytest.raises(ZeroDivisionError, match=f"recorded at .*test_programs.py:{line}"):
            run(y, x=0)
        assert run(y, x=2) == [3]

    def test_values_cannot_be_read_or_moved_between_programs(self):
        x, inside = ol.ones([]), []
        for read in (
            bool,
            float,
            int,
            lambda v: v.numpy(),
            lambda v: v.item(),
            lambda v: v.tolist(),
        ):
            with pytest.raises(TypeError, match=r"Executor\.run"):
                read(x)
        cond(x > 0, lambda: inside.append(x + 1))
        with pytest.raises(ValueError, match="inside a branch"):
            inside[0] + 1
        with static.program_guard(static.Program()):
            for use in (lambda: x + 1, lambda: run(x)):
                with pytest.raises(ValueError, match="another program"):
                    use()

    def test_branches_must_agree(self):
        pred, x = ol.ones([], "bool"), ol.ones([2, 3])
        assert cond(pred, lambda: (x,), lambda: (x[:1],))[0].shape == (-1, 3)
        with pytest.raises(ValueError, match="as many values"):
            cond(pred, lambda: x)
        with pytest.raises(TypeError, match="dtype"):
            cond(pred, lambda: x, lambda: x > 0)

    def test_printing(self):
        x = static.data("x", [-1])
        cond(x.sum() > 0, lambda: x, lambda: -x)
        text = str(static.default_main_program())
        assert "x: float32[-1] = data()" in text and "%3: bool[] = greater(x=%2, y=0)" in text
        assert "false_fn() {\n      %4: float32[-1] = negative(x=x)" in text

    def test_threads_share_a_program(self):
        x = static.data("x", [-1])
        total = (x * 2 + x).sum()

        def work(length):
            return {run(total, x=np.ones(length, "f"))[0] for _ in range(30)}

        lengths = [50_000, 50_000, 60_000, 7]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, lengths)) == [{3 * length} for length in lengths]


def test_scopes_nest():
    parent = static.Scope()
    child = parent.new_scope()
    assert parent.var("a") is child.find_var("a") is not child.var("a")
    assert parent.find_var(child.var("b") and "b") is None


def test_branches_and_loops_take_nested_values(values):
    x = ol.to_tensor(1.0)
    chosen = cond(
        x < 0,
        lambda: {"a": x, "b": (None, [x + 1])},
        lambda: {"b": (None, [x + 2]), "a": x + 3},
    )
    assert chosen["b"][0] is None and values(chosen["a"], *chosen["b"][1]) == [4, 3]
    count, pair = while_loop(
        lambda _, pair: pair[0] < 6,
        lambda count, pair: (count + 1, (pair[0] + pair[1], pair[0])),
        [x * 0, (x, x)],
    )
    assert values(count, *pair) == [4, 8, 5]


@pytest.mark.usefixtures("building")
def test_values_that_are_nested_differently_are_refused():
    x = static.data("x", [])
    with pytest.raises(ValueError, match="nested alike"):
        cond(x > 0, lambda: {"a": x}, lambda: {"b": x})
    with pytest.raises(ValueError, match="nested alike"):
        while_loop(lambda *_: x > 0, lambda a, b: (b, a), [x, [x, x]])


@pytest.mark.usefixtures("building")
def test_stopping_an_input_keeps_the_gradients_that_were_recorded():
    w = static.create_parameter([], "float32", default_initializer=Constant(3))
    (slope,) = static.gradients(w * w, w)
    w.stop_gradient = True
    start()
    assert run(slope) == [6] and static.gradients(w * w, w) == [None]


@pytest.mark.usefixtures("building")
def test_a_fed_list_takes_the_declared_dtype_but_is_never_cut():
    count, flag = static.data("count", [-1], "uint8"), static.data("flag", [], "bool")
    executor = static.Executor()
    for data in [], [1, 255]:
        assert executor.run(feed={"count": data}, fetch_list=[count])[0].tolist() == data
    for variable, data in (count, [1.5]), (flag, 2):
        with pytest.raises(ValueError, match=f"feed '{variable.name}' must be"):
            executor.run(feed={variable.name: data}, fetch_list=[variable])
    with pytest.raises(TypeError, match="feed must be a dict"):
        executor.run(feed=[[1]], fetch_list=[count])
