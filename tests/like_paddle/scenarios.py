"""Longer programs, and faulty ones, that have the same outcome in Paddle and in oarlock.

With paddlepaddle installed, running this file writes Paddle's outcomes to paddle_outcomes.json.
"""

import json
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

OUTCOMES = Path(__file__).with_name("paddle_outcomes.json")
SCENARIOS = {}
ROWS = np.float32([[1, 2], [3, 4], [5, 6], [7, 8], [9, 10]])


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


@contextmanager
def building(p):
    """Gives a function that runs the main program, and the startup program."""
    main, startup = p.static.Program(), p.static.Program()
    executor = p.static.Executor(p.CPUPlace())
    p.enable_static()
    try:
        with p.static.program_guard(main, startup), p.static.scope_guard(p.static.Scope()):
            yield (
                lambda *fetches, **feed: executor.run(main, feed=feed, fetch_list=list(fetches)),
                lambda: executor.run(startup),
            )
    finally:
        p.disable_static()


def _eagerly(expression, p):
    return eval(expression, {"p": p, "F": p.nn.functional, "np": np})


def _while_building(expression, p):
    with building(p):
        return _eagerly(expression, p)


FAULTS = [
    "p.ones([]) @ p.ones([2])",
    "p.ones([2, 3]) @ p.ones([2, 3])",
    "F.linear(p.ones([]), p.ones([2, 2]))",
    "F.linear(p.ones([2, 2]), p.ones([]))",
    "p.is_complex(np.ones(1))",
    "p.is_floating_point(1.5)",
    "p.is_integer([1])",
    "p.empty([2, -1])",
    "p.empty([2], 'float31')",
]
EAGER = [
    "p.ones([2]).item()",
    "p.to_tensor([1.0], stop_gradient=False).__setitem__(0, 2)",
    "p.ones([2]).set_value(np.ones(3, 'float32'))",
    "p.CUDAPlace(99)",
    "[repr(p.to_tensor(x).item()) + repr(p.to_tensor(x).tolist()) for x in (True, 3, 1.5, 1j)]",
    "[p.to_tensor(x).numpy() for x in (True, 3, 1.5, [1, 2], np.float64([1]), np.int8(1))]",
    "[p.ones([]).size, p.ones([2, 3]).size, p.ones([2]).ndimension(), p.ones([]).dim()]",
    "[f(p.to_tensor(x)) for f in (p.is_complex, p.is_floating_point, p.is_integer) "
    "for x in (True, 3, 1.5, 1j)]",
    "[p.is_tensor(p.ones([])), p.is_tensor(np.ones(1)), p.get_device()]",
    "[p.ones([2], np.float64).numpy(), p.empty([2]).stop_gradient, p.ones([2, 3]).shape == [2, 3]]",
]
STATIC = [
    "p.static.data('x', [-2], 'float32')",
    "bool(p.ones([]))",
    "float(p.ones([]))",
    "[(x := p.static.data('x', [None, 3], 'float32')).stop_gradient, x.ndim, list(x.shape)]",
    "list((p.static.data('x', [-1, 2, 3], 'float32') @ p.ones([3, 4])).shape)",
    "p.empty([1.5])",
    "p.empty(p.ones([2]))",
    "p.static.nn.cond((x := p.ones([])) > 0, lambda: (x + 1, x + 2), lambda: (x + 1,))",
    "list(p.static.nn.cond(p.ones([]) > 0, lambda: p.ones([2, 3]), lambda: p.ones([1, 3])).shape)",
]
SCENARIOS |= {f"eager: {item}": partial(_eagerly, item) for item in FAULTS + EAGER}
SCENARIOS |= {f"static: {item}": partial(_while_building, item) for item in FAULTS + STATIC}


@scenario
def gradients_accumulate_on_leaves(p):
    x = p.to_tensor([1.0, 2], stop_gradient=False)
    seen = [x.grad]
    y = x * x
    for _ in range(2):
        y.backward(retain_graph=True)
        seen.append(x.grad.numpy())
    x.clear_grad()
    return [*seen, x.grad.numpy(), y.stop_gradient, (x > 0).stop_gradient]


@scenario
def a_second_pass_without_retain_graph(p):
    x = p.to_tensor([1.0, 2], stop_gradient=False)
    y = (x * x).sum()
    y.backward()
    y.backward()


@scenario
def overwriting_a_saved_value(p):
    x = p.to_tensor([1.0, 2], stop_gradient=False) * 1
    y = x * x
    x.detach()[0] = 5
    y.backward()


@scenario
def writes_show_through_detach(p):
    x = p.to_tensor([1.0, 2], stop_gradient=False)
    alias, seen = x.detach(), []
    for write in (
        lambda: alias.__setitem__(0, 5),
        lambda: p.assign(p.to_tensor([6.0, 7]), alias),
        lambda: alias.add_(p.ones([2])),
        lambda: x.set_value(np.float32([0, 1])),
    ):
        write()
        seen += [x.numpy(), alias.numpy()]
    return [*seen, x.stop_gradient, alias.stop_gradient]


@scenario
def assign_to_an_output(p):
    x, output = p.to_tensor([1.0, 2], stop_gradient=False), p.zeros([3], "float32")
    is_same = p.assign(x * x, output) is output
    output.backward()
    return [is_same, output.numpy(), x.grad.numpy()]


@scenario
def a_tensor_array(p):
    first, second = p.zeros([1], "int64"), p.ones([1], "int64")
    array = p.tensor.array_write(p.to_tensor([1.0]), first)
    is_same = p.tensor.array_write(p.to_tensor([2.0]), second, array) is array
    return [is_same, p.tensor.array_length(array), p.tensor.array_read(array, second).numpy()]


@scenario
def a_tensor_array_in_a_program(p):
    with building(p) as (run, _):
        first, second = p.zeros([1], "int64"), p.ones([1], "int64")
        array = p.tensor.array_write(p.full([2], 1.0), first)
        p.tensor.array_write(p.full([2], 2.0), second, array)
        return run(p.tensor.array_length(array), p.tensor.array_read(array, second))


@scenario
def lengths_that_differ_by_run(p):
    with building(p) as (run, _):
        x = p.static.data("x", [-1, 2], "float32")
        counted = p.arange(p.shape(x)[0])
        fetches = x.size, p.shape(p.empty_like(x)), p.shape(p.empty([p.shape(x)[0], 7])), counted
        return [run(*fetches, x=ROWS[:count]) for count in (3, 1)]


@scenario
def a_negative_length_in_a_run(p):
    with building(p) as (run, _):
        return run(p.empty(p.static.data("shape", [2], "int64")), shape=np.int64([2, -1]))


@scenario
def unused_and_stopped_inputs(p):
    with building(p) as (run, _):
        x, unused, stopped = (p.static.data(name, [2], "float32") for name in "abc")
        x.stop_gradient = unused.stop_gradient = False
        found = p.static.gradients((x * stopped).sum(), [x, unused, stopped])
        return [*run(found[0] * 2, a=ROWS[0], b=ROWS[1], c=ROWS[2]), *found[1:]]


@scenario
def assign_in_a_branch(p):
    with building(p) as (run, _):
        x, outer = p.static.data("x", [], "float32"), p.zeros([2])

        def overwrite():
            p.assign(p.ones([2]), outer)

        p.static.nn.cond(x > 0, overwrite)
        return [run(outer + 0, x=np.array(value, "float32")) for value in (1, -1)]


def _parameter(p):
    return p.static.create_parameter(
        [2], "float32", default_initializer=p.nn.initializer.Constant(3)
    )


@scenario
def a_parameter_carries_over(p):
    with building(p) as (run, start):
        w = _parameter(p)
        loss = (w * w).sum()
        ((_, gradient),) = p.static.append_backward(loss)
        p.assign(w - 0.25 * gradient, w)
        start()
        return [run(loss) for _ in range(3)]


@scenario
def skipping_the_startup_program(p):
    with building(p) as (run, _):
        return run(_parameter(p) * 2)


@scenario
def saving_and_loading(p):
    executor = p.static.Executor(p.CPUPlace())
    with tempfile.TemporaryDirectory() as folder:
        with building(p) as (_, start):
            x, label = (p.static.data(name, [-1, 2], "float32") for name in ("x", "label"))
            y = x * _parameter(p)
            (y - label).sum()
            start()
            main = p.static.default_main_program()
            p.static.save_inference_model(f"{folder}/model", [x], [y], executor, program=main)
        with building(p):
            program, names, fetches = p.static.load_inference_model(f"{folder}/model", executor)
            runs = [executor.run(program, {"x": ROWS[:count]}, fetches) for count in (1, 3)]
            return [names, list(fetches[0].shape), *runs]


@scenario
def scopes_nest(p):
    parent = p.static.Scope()
    child = parent.new_scope()
    parent.var("a").get_tensor().set(ROWS[0], p.CPUPlace())
    inherited = np.array(child.find_var("a").get_tensor())
    for name in "ab":
        child.var(name).get_tensor().set(ROWS[1], p.CPUPlace())
    seen = [np.array(scope.find_var("a").get_tensor()) for scope in (parent, child)]
    return [inherited, *seen, parent.find_var("b")]


@scenario
def asking_for_another_kind(p):
    scope = p.static.Scope()
    scope.var("a").get_tensor()
    scope.var("a").get_selected_rows()


def _rows_in(p, scope):
    tensor = scope.var("x").get_tensor()
    tensor.set(ROWS, p.CPUPlace())
    return tensor


@scenario
def sequence_offsets(p):
    tensor = _rows_in(p, scope := p.static.Scope())
    tensor.set_lod([[0, 2, 5]])
    seen = [tensor.lod()]
    tensor.set_recursive_sequence_lengths([[1, 1], [4, 1]])
    return [*seen, tensor.lod(), np.array(scope.find_var("x").get_tensor())]


@scenario
def offsets_that_miss_the_row_count(p):
    scope = p.static.Scope()
    _rows_in(p, scope).set_lod([[0, 2, 4]])


@scenario
def selected_rows(p):
    scope = p.static.Scope()
    sparse = scope.var("x").get_selected_rows()
    sparse.set_height(10)
    sparse.set_rows([7, 0, 7])
    sparse.get_tensor().set(ROWS[:3], p.CPUPlace())
    again = scope.find_var("x").get_selected_rows()
    return [again.height(), list(again.rows()), np.array(again.get_tensor())]


@scenario
def a_tensor_array_in_a_scope(p):
    scope = p.static.Scope()
    tensor = _rows_in(p, scope)
    tensor.set_lod([[0, 1, 5]])
    array = scope.var("array").get_dense_tensor_array()
    array.append(tensor)
    return [len(array), np.array(array[0]), array[0].lod()]


def _plain(value):
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.tolist()]
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def outcome(p, name):
    """Return what the scenario gives, in JSON's types, or the built-in class of what it raises."""
    try:
        return {"gives": _plain(SCENARIOS[name](p))}
    except Exception as error:
        built_in = (item for item in type(error).__mro__ if item.__module__ == "builtins")
        return {"raises": next(built_in).__name__}


def main():
    import paddle

    lines = [f"{json.dumps(name)}: {json.dumps(outcome(paddle, name))}" for name in SCENARIOS]
    OUTCOMES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
