"""Random Python around a trace gives the eager results: containers, aliasing and edits."""

import collections
import copy
import dataclasses
import os
import random
import types

import pytest

import oarlock as ol
from oarlock import nn
from oarlock.jit import to_static

SEEDS = range(400 if os.environ.get("OARLOCK_FULL_KIT") else 30)


class TaggedList(list):
    tag = 0


class TaggedDict(collections.OrderedDict):
    tag = 0


@dataclasses.dataclass
class Record:
    first: object
    second: object
    tag = 0


Pair = collections.namedtuple("Pair", "first second")

MAKERS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: {"a": a, "b": b},
    lambda a, b: collections.deque([a, b]),
    lambda a, b: collections.UserDict(a=a, b=b),
    lambda a, b: types.SimpleNamespace(first=a, second=b),
    lambda a, b: TaggedList([a, b]),
    lambda a, b: TaggedDict(b=b, a=a),
    Record,
    Pair,
]


def random_value(forms, rng, pool, depth=3):
    """`forms` decides the nesting, so that calls often have the same."""
    if depth == 0 or forms.random() < 0.3:
        return rng.choice(pool) if forms.random() < 0.8 else rng.choice([2, 2.0, 3])
    first = random_value(forms, rng, pool, depth - 1)
    second = first if forms.random() < 0.2 else random_value(forms, rng, pool, depth - 1)
    value = forms.choice(MAKERS)(first, second)
    if hasattr(value, "tag") and forms.random() < 0.7:
        value.tag = random_value(forms, rng, pool, 0)
    return value


def weighed(value):
    """Return a sum in which the order, the attributes and the aliasing of the parts all count."""
    if isinstance(value, ol.Tensor | int | float):
        return value
    if hasattr(value, "first"):
        first, second = value.first, value.second
    else:
        first, second = value.values() if hasattr(value, "values") else value
    extra = 7 * (first is second and not isinstance(first, int | float))
    return 2 * weighed(first) - weighed(second) + getattr(value, "tag", 0) + extra


@pytest.mark.parametrize("seed", SEEDS)
def test_random_arguments(seed):
    rng = random.Random(seed)
    traced = to_static(lambda value: (ol.zeros(2) + weighed(value), value))
    for _ in range(12):
        pool = [ol.full([2], float(rng.randrange(9))) for _ in range(2)]
        value = random_value(random.Random(seed + rng.randrange(2)), rng, pool)
        found, same = traced(value)
        wanted = (ol.zeros(2) + weighed(value)).tolist()
        assert found.tolist() == (ol.zeros(2) + weighed(same)).tolist() == wanted


class Branch(nn.Layer):
    def __init__(self, rng, depth):
        super().__init__()
        self.weight = ol.full([], rng.uniform(0.5, 1.5), "float64")
        self.options = {"shift": 0}
        children = [Branch(rng, depth - 1) for _ in range(rng.randrange(3) if depth else 0)]
        self.parts = rng.choice([list, nn.LayerList, lambda x: nn.Sequential(*x)])(children)
        self.peer = None

    def forward(self, x):
        for part in self.parts:
            x = part(x) if self.training else part.forward(x) + 1
        x = x * self.weight + self.options["shift"]
        return x if self.peer is None else x - self.peer[0].weight * self.peer[0].training


def branches(root):
    return [root, *(branch for part in root.parts for branch in branches(part))]


def edit(rng, root):
    layer, other, new = rng.choice(branches(root)), rng.choice(branches(root)), Branch(rng, 1)
    position = rng.randrange(len(layer.parts)) if len(layer.parts) else None
    match rng.randrange(10):
        case 0 if position is not None:
            layer.parts[position] = new
        case 1 if position is not None:
            del layer.parts[position]
        case 2:
            layer.parts.insert(rng.randrange(3), new)
        case 3:
            layer.weight = rng.choice([new, other]).weight
        case 4:
            layer.weight *= 1.25
        case 5:
            layer.options["shift"] = rng.randrange(3)
        case 6:
            layer.train(not layer.training)
        case 7:
            layer.peer = [other]
        case 8:
            layer.parts = copy.copy(layer.parts)
        case 9:
            copy.copy(layer.parts).append(new)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_edits_to_layers(seed):
    rng = random.Random(seed)
    root, x = Branch(rng, 3), ol.ones([], "float64")
    traced = [to_static(lambda x: root(x)), to_static(root.forward)]
    for _ in range(12):
        assert rng.choice(traced)(x).item() == pytest.approx(root(x).item(), rel=1e-12)
        edit(rng, root)
