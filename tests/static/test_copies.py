"""Editing a shallow copy leaves the original whole."""

import copy

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from tests.support import leaf, run, start

FEED = {"x": np.ones((3, 2), "float32")}


def test_a_program(building, tmp_path):
    main, executor = static.default_main_program(), static.Executor()
    layer = nn.Linear(2, 1, nn.initializer.Constant(1))
    x = static.data("x", [-1, 2])
    y = layer(x)
    loss, text = y.sum(), repr(main)
    with static.program_guard(training := copy.copy(main)):
        mean = layer(x).flatten().sum() / y.shape[0] + static.data("more", [])
        ol.optimizer.SGD(1).minimize(loss)
    assert (repr(main), list(main._inputs)) == (text, list(training._inputs)[:-1])
    start()
    assert run(loss, **FEED) == run(loss, **FEED) == [6]
    assert executor.run(training, FEED | {"more": 1}, [loss, mean]) == [6, 3]
    assert run(loss, **FEED) == [-21]
    with pytest.raises(ValueError, match="another program"):
        executor.run(training, FEED, [loss * 2])
    with pytest.raises(ValueError, match="another program"):
        run(mean, **FEED)
    static.save_inference_model(tmp_path / "m", x, loss, program=copy.copy(main))
    loaded, _, fetches = static.load_inference_model(tmp_path / "m", executor)
    assert executor.run(loaded, FEED, fetches) == [-21]


def test_a_scope(building):
    weight = static.create_parameter(
        [1], "float32", "w", default_initializer=nn.initializer.Constant(1)
    )
    ol.optimizer.Momentum(1, 0.5).minimize(weight.sum())
    start()
    assert run(weight) == [[0]]
    with static.scope_guard(twin := copy.copy(static.global_scope())):
        assert run(weight) == [[-1.5]]
        twin.var("new")
    assert static.global_scope().find_var("new") is None
    assert run(weight) == [[-1.5]]


def test_a_tensor_or_a_variable(values):
    x = ol.ones([2])
    twin = copy.copy(x)
    twin += 1
    twin[0] = 5
    assert values(x, twin) == [[1, 1], [5, 2]]


def test_a_leaf_keeps_its_gradient():
    x = leaf([1.0])
    x.sum().backward()
    twin = copy.copy(x)
    twin.sum().backward()
    twin.clear_grad()
    twin.stop_gradient = True
    assert (x.grad.tolist(), x.stop_gradient) == ([1], False)


def test_what_a_scope_holds():
    rows = static.Scope().var("rows").get_selected_rows()
    rows.get_tensor().set([[1.0], [2.0]])
    copy.copy(rows).get_tensor().set([[3.0]])
    copy.copy(rows.get_tensor()).set_lod([[0, 2]])
    assert (np.array(rows.get_tensor()).tolist(), rows.get_tensor().lod()) == ([[1], [2]], [])


def test_a_profile():
    with ol.profile() as recording:
        ol.ones([1])
    copy.copy(recording).rows[0].calls = 9
    assert recording.rows[0].calls == 1
