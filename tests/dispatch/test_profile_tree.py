"""A profile shows a decomposed op under its own name, with its parts beneath."""

import copy
import re

import pytest

import oarlock as ol
import oarlock.nn.functional as F
from oarlock import jit


def outline(rows):
    return {row.op: (row.calls, outline(row.parts)) if row.parts else row.calls for row in rows}


def model(x):
    return F.softmax(F.softmax(x) + x)


@pytest.mark.parametrize("prepare", [lambda function: function, jit.to_static])
def test_parts_are_beneath_the_op_that_was_called(on_vault, prepare):
    x, function = ol.ones([2, 3]), prepare(model)
    expected = function(x).tolist()
    with ol.profile() as recording:
        assert function(x).tolist() == function(x).tolist() == expected
    tree = outline(recording.tree)
    calls, parts = tree.pop("softmax")
    assert (calls, tree) == (4, {"add": 2})
    assert (parts["exp"], parts["max"]) == (4, 4)
    assert parts["subtract"][0] == 4 and parts["subtract"][1]["add"] == 4

    rows = {row.op: row for row in recording.rows}
    assert "softmax" not in rows and rows["add"].calls == 6
    assert sum(row.seconds for row in recording.tree) == pytest.approx(
        sum(row.seconds for row in recording.rows)
    )
    assert re.search(r"^softmax +vault +4 .*\n  \w+ +vault", repr(recording), re.MULTILINE)
    assert re.search(r"^    add +vault +4 ", repr(copy.copy(recording)), re.MULTILINE)


def test_an_error_leaves_no_op_open(on_vault):
    table = ol.ones([2, 3])
    looking_up = jit.to_static(lambda ids: F.embedding(ids, table))
    with ol.profile() as recording:
        with pytest.raises(IndexError) as caught:
            looking_up(ol.asarray([5])).tolist()
        ol.exp(table)
    assert str(caught.value).count("was recorded at") == 1
    assert outline(recording.tree)["exp"] == 1
