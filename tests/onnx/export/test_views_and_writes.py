import itertools
import random

import pytest

import oarlock as ol
from oarlock.static import InputSpec
from tests.support.exported import noise, operators_in, require_exported

SHAPES = [(4, 5, 3), (6, 3, 3)]
BOUNDS = [None, 0, 2, -1, -3, 9, -9, 2**31 - 1, 2**70]


def check(path, function, is_open=True):
    spec = InputSpec(["n", "m", 3] if is_open else SHAPES[0])
    require_exported(path, function, [spec], *((noise(*x),) for x in SHAPES[: 1 + is_open]))


@pytest.mark.parametrize("step", [None, 2, -1, -2])
@pytest.mark.parametrize("length", [None, 4])
def test_slices_clamp_as_in_python(path, step, length):
    keys = [slice(*ends, step) for ends in itertools.product(BOUNDS, BOUNDS)]
    calls = [(ol.arange(count),) for count in ([0, 1, 4] if length is None else [length])]
    require_exported(path, lambda x: [x[key] for key in keys], [InputSpec([length], int)], *calls)


def test_slices_whose_bounds_are_tensors(path):
    numbers = itertools.product([-7, -2, 0, 3, 7], [-7, -1, 0, 4, 7], [-2, -1, 1, 3])
    calls = [(ol.arange(5), *map(ol.asarray, item)) for item in numbers]

    def sliced(x, start, stop, step):
        return x[start:stop:step], x[start::-1], x[:stop:-2], x[start:stop], x[::step]

    require_exported(path, sliced, [InputSpec([None], int), *[InputSpec([], int)] * 3], *calls)


def random_view(x, draw):
    axis = draw.randrange(x.ndim + 1)
    if axis == x.ndim or draw.random() < 0.3:
        return x.unsqueeze(axis)
    items = [0, -1, slice(1), slice(-1, None), slice(0, 9), slice(None, None, -1), None]
    return x[(*[slice(None)] * axis, draw.choice(items), *[None] * draw.randrange(2))]


@pytest.mark.parametrize("is_open", [False, True])
def test_chains_of_views(path, is_open):
    def chains(x):
        draw, views = random.Random(0), [x]
        for step in range(150):
            views.append(random_view(views[-1] if step % 6 else x, draw))
        return views[1:]

    check(path, chains, is_open)


@pytest.mark.parametrize(
    ("function", "operators"),
    [
        (lambda x: x[None, :, :, :3].unsqueeze(2)[0].squeeze(1), []),
        (lambda x: x[..., 1].unsqueeze(2), ["Slice"]),
        (lambda x: x[:, :, 1:2][..., 0], ["Gather"]),
        (lambda x: ol.stack(ol.unstack(x, axis=2), 2), []),
        (lambda x: ol.stack(ol.unstack(x, axis=2)[:2], 2), ["Slice", "Slice", "Concat"]),
        (lambda x: ol.concat([x[..., 1:], x[..., :1]], 2), ["Slice", "Slice", "Concat"]),
        (lambda x: ol.concat([x[..., :1], (-x)[..., 1:]], 2), ["Slice", "Neg", "Slice", "Concat"]),
    ],
)
def test_views_that_cancel_leave_no_node(path, function, operators):
    check(path, lambda x: ol.abs(function(x)))
    found = [name for name in operators_in(path) if name != "Constant"]
    assert sorted(found) == sorted([*operators, "Abs"])


KEYS = {
    "ints": lambda x: (1, -2),
    "new axes": lambda x: (None, ..., None, 1),
    "slices": lambda x: (slice(1, None, 2), slice(None, None, -1), slice(2)),
    "open lengths": lambda x: (x.shape[0] - 1, slice(x.shape[1] // 2, None)),
    "a tensor": lambda x: (slice(None), x[0, :, 0].argmax()),
    "repeated indices": lambda x: (slice(None), [2, 0, 2, -1]),
    "indices apart": lambda x: ([[0], [3]], slice(1, 3), [1, 2]),
    "a mask of rows": lambda x: x[:, 0, 0] > 0,
    "a whole mask": lambda x: x > 0.3,
    "an empty mask": lambda x: x > 100,
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("name", KEYS)
def test_reading_and_assigning_items(path, name, is_open):
    def function(x):
        key, filled, copied, raised = KEYS[name](x), x.clone(), x.clone(), x.clone()
        filled[key] = 7
        copied[key] = x[key].cumsum(0).astype("float64")
        raised[key] += x.shape[0]
        return x[key], filled, copied, raised

    check(path, function, is_open)


VIEWS = {
    "a slice": lambda x: x[1:, ::-2],
    "a transpose": lambda x: x.transpose([2, 0, 1])[1],
    "a reshape": lambda x: x.reshape([-1, 3])[2:7],
    "a reshaped row": lambda x: x[1].flatten()[::2],
    "a flip": lambda x: x.flip([0, 2])[0],
    "added axes": lambda x: x.mT.unsqueeze(1)[:2].squeeze(1),
    "itself": lambda x: x.detach().astype("float32", copy=False),
    "a part of a split": lambda x: x.unstack(-1)[1],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_shows_in_every_view(path, name):
    def function(x):
        y = x * 2
        view, other, before = VIEWS[name](y), y[:, 1], y.clone()
        view *= 3
        middle = other.clone()
        y[1:] -= y[:-1]
        view[...] = view + 1
        return before, middle, y, view, other

    check(path, function)


def test_copies_miss_later_writes(path):
    def function(x):
        y = x + 1
        copies = y.reshape([-1], copy=True), y.astype("float64", copy=False), y[[0]], +y
        y += 1
        return y, copies

    check(path, function)


def test_in_place_operators_keep_their_targets_dtype(path):
    def function(x):
        whole, half = (x * 9).astype("int32"), x.astype("float16")
        whole //= -4
        whole <<= ol.ones([3], "int64")
        half *= x
        return whole, half

    check(path, function)


def test_assign_may_change_a_shape(path):
    def function(x):
        y, z = x.clone(), x.clone()
        row = y[0]
        ol.assign(x + 1, y)
        ol.assign(ol.concat([z, z]).astype("float64"), z)
        return row, z.sum(0), z.shape[0] * x

    check(path, function)


@pytest.mark.parametrize("view", [lambda y: y.detach(), lambda y: y[0]])
def test_a_view_from_before_such_an_assign_is_refused(path, view):
    def function(x):
        earlier = view(y := x.clone())
        ol.assign(x[1:], y)
        return earlier

    with pytest.raises(NotImplementedError, match="assign may have reshaped"):
        check(path, function)


def to_a_reshape_that_may_copy(x):
    y = x.clone()
    y.mT.reshape([-1])[0] = 5
    return y


def under_a_reshape_that_may_copy(x):
    y = x.clone()
    flat = y[:, :2].reshape([-1])
    y += 1
    return flat


def to_either_of_two(x):
    y, z = x + 1, x + 2
    chosen = ol.static.nn.cond(x.sum() > 0, lambda: y, lambda: z)
    chosen *= 2
    return y


@pytest.mark.parametrize(
    "function", [to_a_reshape_that_may_copy, under_a_reshape_that_may_copy, to_either_of_two]
)
def test_a_read_that_a_write_may_have_reached_is_refused(path, function):
    with pytest.raises(NotImplementedError, match="a write to another may have changed"):
        check(path, function)


def test_such_a_write_is_taken_if_only_its_target_is_read(path):
    def function(x):
        flat = (x + 1).mT.reshape([-1])
        flat[::2] = 0
        return flat

    check(path, function)


def test_a_write_to_an_input_must_be_returned(path):
    def function(x):
        x[0] += 1
        return x.sum(), x

    check(path, function)
    with pytest.raises(NotImplementedError, match="the input 'x', which is not returned"):
        check(path, lambda x: function(x)[0])


def test_a_write_to_a_buffer_is_refused(path):
    class Counter(ol.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", ol.zeros([2]))

        def forward(self, x):
            self.calls[0] += 1
            return x

    with pytest.raises(NotImplementedError, match="a write that may reach the weight 'calls'"):
        check(path, Counter())
