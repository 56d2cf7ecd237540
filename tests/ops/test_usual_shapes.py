"""The runtime's short paths give what the shape rules in Python do, and spare new lengths those."""

import random
import sys

import pytest

import oarlock as ol
from oarlock import _native
from oarlock.introspect import find_op

OPS = """conv2d conv2d_input_grad fused_conv2d fused_conv_nhwc fused_conv_transpose_nhwc bordered
recurrence""".split()


def calls_of(info):
    """Yield the arguments of its samples by name, with a shape for each tensor."""
    parameters = info.function._signature.parameters
    for args, kwargs in info.samples("float32", (3, 4) if info.name == "recurrence" else (3, 5, 7)):
        given = {item.name: item.default for item in parameters}
        given |= dict(zip(given, args, strict=False)) | kwargs
        shapes = {name: tuple(x.shape) for name, x in given.items() if isinstance(x, ol.Tensor)}
        yield {name: tuple(x) if type(x) is list else x for name, x in (given | shapes).items()}


def with_placeholders(info, given):
    return tuple(
        _native.placeholder(item, ol.float32)
        if name in info.operands and item is not None
        else item
        for name, item in given.items()
    )


def inferred(info, given):
    return _native.infer(info.function, with_placeholders(info, given))[0][0]


def by_rule(info, given):
    operands = [given[name] for name in info.operands]
    return tuple(info._shape_rule(*operands, **{name: given[name] for name in info.attributes}))


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except ValueError:
        return "refused"


def changed(item, draw):
    if type(item) is float:
        return float("nan")
    if type(item) is int:
        return draw.choice([0, item + 1, 2 * item])
    if type(item) is not tuple:
        return item
    if not item or draw.random() < 0.1:
        return (*item, 1)
    axis = draw.randrange(len(item))
    length = draw.choice([0, 1, max(item[axis] - 1, 0), item[axis] + 1, 3 * item[axis]])
    return (*item[:axis], length, *item[axis + 1 :])


@pytest.mark.parametrize("name", OPS)
def test_calls_near_the_samples_have_the_rules_outcome(name):
    info, draw, refusals = find_op(name), random.Random(0), set()
    calls = list(calls_of(info))
    for _ in range(1000):
        given = dict(draw.choice(calls))
        for key in draw.sample(list(given), draw.randrange(3)):
            given[key] = changed(given[key], draw)
        wanted = outcome(by_rule, info, given)
        assert outcome(inferred, info, given) == wanted, given
        refusals.add(wanted == "refused")
    assert refusals == {False, True}


@pytest.mark.parametrize("name", OPS)
def test_a_new_batch_enters_no_python(name):
    info, entered = find_op(name), []
    given, axis = next(calls_of(info)), int(name == "recurrence")
    for key in {"x", "y_grad", "gate", "residual", "start"}.intersection(given):
        given[key] = (*given[key][:axis], 1234, *given[key][axis + 1 :])
    arguments = with_placeholders(info, given)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        ((shape, _),) = _native.infer(info.function, arguments)
    finally:
        sys.setprofile(None)
    assert max(shape) >= 1234 and not entered
