"""The layers around the functions of test_vision.py pass on their settings and parameters."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn as T

import oarlock as ol
from oarlock import nn
from tests.support.every_mode import assert_in_every_mode

SHAPES = (2, 4, 9), (2, 4, 8, 6), (2, 4, 5, 6, 7)
THEIR_NAMES = {"scale": "weight", "_mean": "running_mean", "_variance": "running_var"}
CASES = {}


def add(name, theirs, shape, *args, **kwargs):
    CASES[f"{name} {args} {kwargs}"] = partial(getattr(nn, name), *args, **kwargs), theirs, shape


def add_same(name, their_name, shape, *args, **kwargs):
    add(name, getattr(T, their_name)(*args, **kwargs), shape, *args, **kwargs)


for rank, shape in enumerate(SHAPES, 1):
    mode = ("circular", "reflect", "replicate")[rank - 1]
    add_same(f"Conv{rank}D", f"Conv{rank}d", shape, 4, 6, 3, 2, 1, 2, 2, padding_mode=mode)
    add_same(f"Conv{rank}D", f"Conv{rank}d", shape, 4, 2, 2, padding=1, bias=False)
    add_same(
        f"Conv{rank}DTranspose",
        f"ConvTranspose{rank}d",
        *(shape, 4, 6, 3, 2, 1, 1),
        groups=2,
        dilation=3,
    )
    for kind, args in [
        ("MaxPool", (3, 2, 1)),
        ("AvgPool", (3, 2)),
        ("AdaptiveAvgPool", (4,)),
        ("AdaptiveMaxPool", (4,)),
        ("BatchNorm", (4, 0.5)),
        ("ZeroPad", ((1, 2, 0, 1, 3, 0)[: 2 * rank],)),
    ]:
        theirs = getattr(T, f"{kind}{rank}d")(*args[: 1 if kind == "BatchNorm" else None])
        add(f"{kind}{rank}D", theirs, shape, *args)
    add(
        f"InstanceNorm{rank}D",
        getattr(T, f"InstanceNorm{rank}d")(4, 0.1, affine=True),
        shape,
        4,
        0.1,
    )
    add(f"Pad{rank}D", getattr(T, f"ReflectionPad{rank}d")(2), shape, 2, "reflect")
    add(f"Pad{rank}D", getattr(T, f"ConstantPad{rank}d")(1, 3), shape, 1, value=3)
    add_same("GroupNorm", "GroupNorm", shape, 2, 4, 0.1, affine=rank > 1)

IMAGE = SHAPES[1]
add("BatchNorm", T.Sequential(T.BatchNorm2d(4), T.Hardswish()), IMAGE, 4, "hard_swish")
add_same("RMSNorm", "RMSNorm", (2, 3, 4, 5), 5, 0.1)
add_same("LocalResponseNorm", "LocalResponseNorm", IMAGE, 3, 0.5, 0.6, 2)
add_same("Upsample", "Upsample", IMAGE, None, 1.5, "bicubic", True)
add_same("UpsamplingNearest2D", "UpsamplingNearest2d", IMAGE, (5, 9))
add_same("UpsamplingBilinear2D", "UpsamplingBilinear2d", IMAGE, None, 2)
for name in "PixelShuffle", "PixelUnshuffle", "ChannelShuffle":
    add_same(name, name, IMAGE, 2)
add_same("Unfold", "Unfold", IMAGE, 2, 3, 1, 2)
add_same("Fold", "Fold", (2, 8, 12), (8, 6), 2, 3, 1, 2)
for name in "Dropout2D", "Dropout3D":
    add(name, T.Identity(), SHAPES[int(name[-2]) - 1])


def shared_state(ours, theirs):
    """Give PyTorch's layer random values, and return those under our names."""
    random, state = np.random.default_rng(0), {}
    targets = {name.removeprefix("0."): value for name, value in theirs.state_dict().items()}
    for name, value in ours.state_dict().items():
        state[name] = random.uniform(0.05, 0.3, value.shape).astype("float32")
        targets[THEIR_NAMES.get(name, name)].copy_(torch.tensor(state[name]))
    return state


@pytest.mark.parametrize("name", CASES)
def test_beside_pytorchs_in_every_mode(name, tmp_path, vault):
    make, theirs, shape = CASES[name]
    x = np.random.default_rng(1).normal(size=shape)
    assert_in_every_mode(make, theirs.eval(), [x], tmp_path, vault, shared_state(make(), theirs))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling_takes_the_mask_of_pooling(rank):
    x = ol.randn(SHAPES[rank - 1])
    found = getattr(nn, f"MaxPool{rank}D")(2, return_mask=True)(x)
    wanted = getattr(T, f"MaxPool{rank}d")(2, return_indices=True)(torch.from_dlpack(x))
    found = getattr(nn, f"MaxUnPool{rank}D")(2, output_size=x.shape)(*found)
    assert found.tolist() == getattr(T, f"MaxUnpool{rank}d")(2)(*wanted, x.shape).tolist()
