"""Convolution, pooling, resizing, padding and norms in every dimension, beside PyTorch's."""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch.nn import functional as T

import oarlock as ol
from oarlock import jit, static
from oarlock.nn import functional as F

pytestmark = pytest.mark.usefixtures("torch_on_one_thread")


class Case(NamedTuple):
    ours: Any
    theirs: Any
    shapes: list[tuple[int, ...]]
    # For a trace with open lengths: how much longer the first operand's axes are in a second call.
    growth: tuple[int, ...]


CASES = {}
SEQUENCE, IMAGE, VOLUME = SHAPES = (2, 4, 9), (2, 4, 7, 6), (2, 4, 5, 6, 7)
LAST = dict(zip(SHAPES, ["NLC", "NHWC", "NDHWC"], strict=True))


def add(name, ours, theirs, *shapes, growth=None):
    assert name not in CASES
    growth = (1, 0, *[2] * (len(shapes[0]) - 2)) if growth is None else growth
    CASES[name] = Case(ours, theirs, list(shapes), growth)


def add_same(name, *shapes, growth=None, **settings):
    ours, theirs = (partial(getattr(module, name), **settings) for module in (F, T))
    add(f"{name} {shapes[0]} {settings}", ours, theirs, *shapes, growth=growth)


def add_channels_last(name, data_format, *shapes, **settings):
    """Its oracle is the same function with the channels first, whose own case is PyTorch's."""
    first = CASES[f"{name} {shapes[0]} {settings}"]

    def ours(x, *others):
        y = getattr(F, name)(x.moveaxis(1, -1), *others, **settings, data_format=data_format)
        return y.moveaxis(-1, 1).clone()

    add(f"{name} {data_format}", ours, first.theirs, *shapes, growth=first.growth)


def torch_pad(x, pad, mode):
    return T.pad(x, pad, mode, 1.5 if mode == "constant" else None)


def with_bias_last(function, **settings):
    return lambda x, weight, bias: function(x, weight=weight, bias=bias, **settings)


def unpooled(module, rank, x):
    pooling = {"return_mask" if module is F else "return_indices": True}
    y, mask = getattr(module, f"max_pool{rank}d")(x, 2, **pooling)
    return getattr(module, f"max_unpool{rank}d")(y, mask, 2, output_size=x.shape[2:])


for rank, shape in enumerate(SHAPES, 1):
    window, steps = (3, 2, 2)[:rank], (2, 1, 3)[:rank]
    conv, transpose = f"conv{rank}d", f"conv{rank}d_transpose"
    geometry = {"stride": steps, "padding": (2, 0, 1)[:rank], "dilation": 2, "groups": 2}
    if rank != 2:
        add_same(conv, shape, (6, 2, *window), (6,), **geometry)
        add_channels_last(conv, LAST[shape], shape, (6, 2, *window), (6,), **geometry)
        ours, theirs = getattr(F, conv), getattr(T, conv)
        add(
            f"{conv} same",
            partial(ours, padding="SAME"),
            partial(theirs, padding="same"),
            shape,
            (3, 4, *[3] * rank),
        )
        add(
            f"{conv} uneven",
            partial(ours, padding=[[0, 0], [0, 0], *[[2, 1]] * rank]),
            lambda x, w, conv=theirs, rank=rank: conv(T.pad(x, [2, 1] * rank), w),
            shape,
            (3, 4, *window),
        )
    ours, theirs = getattr(F, transpose), getattr(T, f"conv_transpose{rank}d")
    add(transpose, partial(ours, stride=2), partial(theirs, stride=2), shape, (4, 3, *window))
    geometry["output_padding"] = 1
    settings = f"{transpose} {shape} {geometry}"
    add(
        settings,
        partial(ours, **geometry),
        partial(theirs, **geometry),
        shape,
        (4, 3, *window),
        (6,),
    )
    add_channels_last(transpose, LAST[shape], shape, (4, 3, *window), (6,), **geometry)
    add(
        f"{transpose} to a size",
        lambda x, w, f=ours: f(x, w, stride=2, padding=1, output_size=[2 * n for n in x.shape[2:]]),
        partial(theirs, stride=2, padding=1, output_padding=1),
        shape,
        (4, 3, *[3] * rank),
    )

    pool = {"kernel_size": 3, "stride": steps, "padding": 1, "ceil_mode": True}
    if rank != 2:
        add_same(f"max_pool{rank}d", shape, **pool)
        add(
            f"max_pool{rank}d mask",
            partial(getattr(F, f"max_pool{rank}d"), **pool, return_mask=True),
            partial(getattr(T, f"max_pool{rank}d"), **pool, return_indices=True),
            shape,
        )
        for exclusive in (True, False):
            add(
                f"avg_pool{rank}d {exclusive=}",
                partial(getattr(F, f"avg_pool{rank}d"), **pool, exclusive=exclusive),
                partial(getattr(T, f"avg_pool{rank}d"), **pool, count_include_pad=not exclusive),
                shape,
            )
        add_same(f"adaptive_avg_pool{rank}d", shape, output_size=(4, None, 3)[:rank])
    for size in 1, (4, None, 3)[:rank]:
        add(
            f"adaptive_max_pool{rank}d {size}",
            partial(getattr(F, f"adaptive_max_pool{rank}d"), output_size=size, return_mask=True),
            partial(getattr(T, f"adaptive_max_pool{rank}d"), output_size=size, return_indices=True),
            shape,
        )
    add(f"max_unpool{rank}d", partial(unpooled, F, rank), partial(unpooled, T, rank), shape)

    linear = ["linear", "bilinear", "trilinear"][rank - 1]
    for mode in "nearest", "area", linear, *["bicubic"] * (rank == 2):
        add_same("interpolate", shape, size=(11, 4, 1)[:rank], mode=mode)
        add_same("interpolate", shape, scale_factor=(1.7, 0.6, 2)[:rank], mode=mode)
    add_same("interpolate", shape, scale_factor=2, mode=linear, align_corners=True)
    for mode in "constant", "reflect", "replicate", "circular":
        widths = (2, 3, 0, 1, 1, 2)[: 2 * rank]
        ours = partial(F.pad, pad=widths, mode=mode, value=1.5)
        add(f"pad {shape} {mode}", ours, partial(torch_pad, pad=widths, mode=mode), shape)
    for name, settings in ("group_norm", {"num_groups": 2}), ("instance_norm", {}):
        ours, theirs = (with_bias_last(getattr(module, name), **settings) for module in (F, T))
        add(f"{name} {shape}", ours, theirs, shape, (4,), (4,))

add_same("avg_pool3d", VOLUME, kernel_size=2, divisor_override=3)
add_channels_last("avg_pool3d", "NDHWC", VOLUME, kernel_size=2, divisor_override=3)
add_same("adaptive_avg_pool2d", IMAGE, output_size=(None, 2))
add_same("interpolate", IMAGE, size=(1, 9), mode="bicubic", align_corners=True)
add_same("interpolate", IMAGE, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)
add_channels_last("interpolate", "NHWC", IMAGE, size=(11, 4), mode="bilinear")
for mode in "bilinear", "bicubic":
    add_same("interpolate", IMAGE, size=(2, 9), mode=mode, antialias=True)
for name, size_of in [
    ("lengths", lambda x: x.shape[:1:-1]),
    ("a tensor", lambda x: ol.shape(x)[2:].flip()),
]:
    add(
        f"interpolate to {name}",
        lambda x, size_of=size_of: F.interpolate(x, size_of(x), mode="bilinear"),
        lambda x: T.interpolate(x, x.shape[2:][::-1], mode="bilinear"),
        IMAGE,
    )
add(
    "interpolate by a tensor",
    lambda x: F.interpolate(x, scale_factor=ol.to_tensor([2.0, 0.5]), mode="bilinear"),
    partial(T.interpolate, scale_factor=(2, 0.5), mode="bilinear"),
    IMAGE,
)
add_same("pad", IMAGE, pad=(1, -2, -1, 0))
add_channels_last("pad", "NHWC", IMAGE, pad=(1, -2, -1, 0))
add_same("pad", IMAGE, pad=(1, 2))
add("pad every axis", partial(F.pad, pad=[1, 0, 0, 2]), partial(T.pad, pad=[0, 2, 1, 0]), (3, 4))
add(
    "pad to a multiple",
    lambda x: F.pad(x, [0, -x.shape[2] % 4], "reflect"),
    lambda x: T.pad(x, [0, -x.shape[2] % 4], "reflect"),
    SEQUENCE,
)
add_same("group_norm", IMAGE, num_groups=2)
add_channels_last("group_norm", "NHWC", IMAGE, num_groups=2)
add_same("instance_norm", IMAGE)
add_channels_last("instance_norm", "NHWC", IMAGE)
add_same("local_response_norm", IMAGE, size=2, alpha=0.5)
for name, setting in [
    ("pixel_shuffle", "upscale_factor"),
    ("pixel_unshuffle", "downscale_factor"),
    ("channel_shuffle", "groups"),
]:
    add_same(name, (2, 8, 4, 6), **{setting: 2})
    add_channels_last(name, "NHWC", (2, 8, 4, 6), **{setting: 2})
add(
    "unfold",
    lambda x: F.unfold(x, [3, 2], [2, 1], [1, 2, 0, 3], [1, 2]),
    lambda x: T.unfold(T.pad(x, [2, 3, 1, 0]), (3, 2), stride=(2, 1), dilation=(1, 2)),
    IMAGE,
)
add(
    "fold",
    lambda x: F.fold(x, [4, 5], [3, 2], [2, 1], [1, 0], [1, 2]),
    lambda x: T.fold(x, (4, 5), (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
    (2, 12, 6),
    growth=(1, 6, 0),
)
for align_corners in True, False:
    for padding_mode in "zeros", "border", "reflection":
        settings = {"padding_mode": padding_mode, "align_corners": align_corners}
        add_same("grid_sample", IMAGE, (2, 5, 3, 2), growth=(0, 1, 2, 1), **settings)
    mode = "bilinear" if align_corners else "nearest"
    settings = {"mode": mode, "align_corners": align_corners}
    add_same("grid_sample", VOLUME, (2, 3, 2, 4, 3), growth=(0, 1, 1, 2, 1), **settings)
    size = (3, 4) if align_corners else (2, 3, 4)
    add(
        f"affine_grid {size}",
        lambda x, size=size, on=align_corners: F.affine_grid(x, [x.shape[0], 1, *size], on),
        lambda x, size=size, on=align_corners: T.affine_grid(x, [x.shape[0], 1, *size], on),
        (2, len(size), len(size) + 1),
        growth=(1, 0, 0),
    )


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def weights_for(shape):
    return np.cos(np.arange(math.prod(shape), dtype="float32")).reshape(shape)


@cache
def expected(name, is_grown=False):
    """Return the operands, and PyTorch's results and gradients."""
    _, theirs, (first, *others), growth = CASES[name]
    first = tuple(np.add(first, growth)) if is_grown else first
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype("float32") for shape in (first, *others)]
    operands = [torch.tensor(item, requires_grad=True) for item in arrays]
    results = as_list(theirs(*operands))
    results[0].backward(torch.tensor(weights_for(results[0].shape)))
    return arrays, [item.detach().numpy() for item in results], [x.grad.numpy() for x in operands]


def assert_close(found, wanted):
    for ours, theirs in zip(as_list(found), wanted, strict=True):
        ours = ours if isinstance(ours, np.ndarray) else ours.numpy()
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=3e-5, strict=True)


def check_with_gradients(name, place):
    arrays, results, gradients = expected(name)
    operands = [ol.to_tensor(item, place=place, stop_gradient=False) for item in arrays]
    found = as_list(CASES[name].ours(*operands))
    assert_close(found, results)
    (found[0] * ol.to_tensor(weights_for(results[0].shape), place=place)).sum().backward()
    assert_close([item.grad for item in operands], gradients)


def open_shapes(name):
    _, _, (first, *others), growth = CASES[name]
    return [[-1 if more else n for n, more in zip(first, growth, strict=True)], *others]


every_case = pytest.mark.parametrize("name", CASES)


@every_case
def test_eagerly(name):
    check_with_gradients(name, "cpu")
    arrays, results, _ = expected(name)
    halves = [ol.to_tensor(item).astype("float16") for item in arrays]
    found = as_list(CASES[name].ours(*halves))[0]
    assert (found.dtype, found.shape) == (ol.float16, results[0].shape)
    assert np.from_dlpack(found).flags.c_contiguous


@every_case
def test_on_a_device_with_the_primitives_alone(name, vault):
    # `index_copy` sorts, which is no primitive.
    with ol.use_backend(None, fallback="allow" if "unpool" in name else "error"):
        check_with_gradients(name, "vault")


@every_case
def test_in_a_program_with_open_lengths(name):
    program = static.Program()
    with static.program_guard(program, static.Program()):
        operands = [
            static.data(f"x{i}", item, "float32") for i, item in enumerate(open_shapes(name))
        ]
        for item in operands:
            item.stop_gradient = False
        found = as_list(CASES[name].ours(*operands))
        weights = static.data("weights", [-1] * found[0].ndim, "float32")
        found += static.gradients((found[0] * weights).sum(), operands)
    arrays, results, gradients = expected(name, is_grown=True)
    feed = {f"x{i}": item for i, item in enumerate(arrays)}
    feed["weights"] = weights_for(results[0].shape)
    assert_close(static.Executor().run(program, feed, found), results + gradients)


@every_case
def test_saved_with_open_lengths(name, tmp_path):
    specs = [static.InputSpec(shape) for shape in open_shapes(name)]
    jit.save(lambda *operands: CASES[name].ours(*operands), tmp_path / "model", specs)
    loaded = jit.load(tmp_path / "model")
    for is_grown in False, True:
        arrays, results, _ = expected(name, is_grown)
        assert_close(loaded(*map(ol.to_tensor, arrays)), results)
