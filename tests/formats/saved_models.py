"""The models that are kept as files, and that the fuzzer starts from."""

import itertools
import math

import numpy as np

import oarlock as ol
from oarlock import introspect, static
from oarlock.nn import functional as F
from oarlock.nn.initializer import Constant
from oarlock.static.nn import cond, while_loop
from oarlock.tensor import array_length, array_read, array_write
from tests.support import DTYPES, call_for_all, slopes

SEQUENCES = ol.to_tensor([[1.0], [2], [3]])
SEQUENCES.set_lod([[0, 2, 3]])


def writes(x):
    y, n = x * 1, x.astype("int64")
    y[..., :1] = y[:, 1:2]
    y += 1
    y -= 0.5
    y *= 2
    y /= 4
    y **= 2
    y //= 0.25
    y %= 7
    y @= ol.to_tensor([[1.0, 2], [3, 4]])
    n <<= 3
    n >>= 1
    n |= 1
    n &= 29
    n ^= 2
    with ol.no_grad():
        ol.assign(y.detach() + 1, y)
    y.stop_gradient = True
    return [y, n, ol.assign(n)]


def control_flow(x):
    def step(i, total):
        array_write(total, i, array)
        return i + 1, cond(total.sum() < 20, lambda: total * 2, lambda: total.maximum(-math.inf))

    first = ol.zeros([1], "int64")
    array = array_write(x, first)
    _, total = while_loop(lambda i, _: i < 3, step, [first, x * 1])
    count = first + array_length(array)
    return [total, array_read(array, first + 1), count, *slopes(total, x)]


def lengths(x):
    rows = ol.shape(x)[0]
    pieces = x * 1
    pieces.set_lod([[0, 1, 2]])
    return [
        ol.arange(rows),
        ol.numel(x),
        ol.ones([rows, 1]),
        x[rows - 1, None, ::-1] * (1 - 2j),
        x[x > 1],
        F.sequence_pool(pieces, "sum"),
        F.sequence_pool(ol.assign(SEQUENCES, ol.zeros([3, 1])), "sum"),
        ol.rand([2]) < 1,
    ]


def constants(x):
    return [ol.to_tensor([0, 1], dtype).astype("complex64") * x[0] for dtype in DTYPES]


def layers(x):
    """What plans fuse."""
    weight = ol.ones([2, 2]) if ol.in_dynamic_mode() else _parameter([2, 2])
    y = F.layer_norm(F.gelu(F.linear(x, weight, weight[0])) + x, 2)
    attended = F.softmax(y @ y.mT / 2, -1) @ y
    images = F.conv2d(x.broadcast_to([1, 2, 2, 2]), ol.ones([2, 2, 3, 3]), padding=1)
    images = F.relu(F.batch_norm(images, weight[0], weight[1], weight[0], weight[1]))
    return [(attended * 0.5 + 1).tanh(), F.max_pool2d(images, 2)]


def _parameter(shape):
    return static.create_parameter(shape, "float32", "w", default_initializer=Constant(1))


PARTS = [writes, control_flow, lengths, constants, layers]
FEED = [[1.0, 2], [3, 4]]


def save_parts(prefix, parts):
    with (
        static.program_guard(static.Program(), startup := static.Program()),
        static.scope_guard(static.Scope()),
    ):
        x = static.data("x", [-1, 2])
        x.stop_gradient = False
        fetches = [result for part in parts for result in part(x)]
        static.Executor().run(startup)
        static.save_inference_model(prefix, x, fetches)


def samples_of(info):
    dtype = ol.float32 if ol.float32 in info.dtypes else info.dtypes[-1]
    shapes = [(2, 3, 5, 5), (3, 3), (5,), ()]
    return next(found for shape in shapes if (found := list(info.samples(dtype, shape))))


def save_calls(prefix, calls):
    """Save pairs of an op and a sample, with a feed for each tensor. Return the feeds' values."""
    feed, numbers = {}, itertools.count()

    def fed(value):
        if isinstance(value, list):
            return list(map(fed, value))
        if not isinstance(value, ol.Tensor):
            return value
        feed[name := f"x{next(numbers)}"] = np.asarray(value)
        return static.data(name, value.shape, value.dtype)

    with static.program_guard(program := static.Program()):
        fetches = []
        for info, (args, kwargs) in calls:
            kwargs = {name: fed(value) for name, value in kwargs.items()}
            fetches += call_for_all(info, introspect.Sample(fed(list(args)), kwargs))
        static.save_inference_model(prefix, list(program._inputs.values()), fetches)
    return feed


class OpenLengths(ol.nn.Layer):
    """What `jit.save` adds to the format. It is kept as version_1/layer.json."""

    SPECS = ([static.InputSpec(["rows", None])], static.InputSpec(["rows"], name="scale"))

    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([1], default_initializer=Constant(2))
        self.register_buffer("offset", ol.ones(()))

    def forward(self, inputs, scale):
        (x,) = inputs
        y = x.reshape([x.shape[1], -1]).T * scale[:, None] / x.shape[0] ** 0.5
        y.stop_gradient = False
        return {"y": y * self.weight + self.offset, "rest": (ol.arange(x.shape[1] + 1), None)}
