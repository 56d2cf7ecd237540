"""A compiler whose engine interprets the public view of a graph, with eager calls."""

import itertools
from typing import NamedTuple

import numpy as np

import oarlock as ol
from oarlock import introspect, plugin

_serial = itertools.count()


def interpreter(graph, place="cpu"):
    """It checks each node's results against what the view says of them."""
    weights = {value: np.array(value.data) for value in graph.weights}

    def engine(*inputs):
        known, lengths = dict(zip(graph.inputs, inputs, strict=True)) | weights, {}

        def read(item):
            if isinstance(item, tuple):
                return tuple(map(read, item))
            if isinstance(item, slice):
                return slice(*read((item.start, item.stop, item.step)))
            if not isinstance(item, plugin.Value):
                return item
            return known[item].item() if item.kind == "number" else on_host(known[item])

        with ol.use_backend("cpu_cpp", fallback="allow"), ol.no_grad():
            for node in graph.nodes:
                given = {name: read(x) for name, x in (node.operands | node.attributes).items()}
                results = call(node.op, given)
                for value, result in zip(node.outputs, results, strict=True):
                    if place != "cpu" and (result.dtype, value.dtype) == (ol.int64, ol.int32):
                        result = result.astype(ol.int32)  # As a device with 32-bit indices has it.
                    pairs = zip(value.shape, result.shape, strict=True)
                    shape = [n if type(n) is int else lengths.setdefault(n, m) for n, m in pairs]
                    assert (result.shape, result.dtype) == (tuple(shape), value.dtype), node
                    known[value] = result
            results = [known[value] for value in graph.outputs]
            return [x.numpy() if place == "cpu" else x.to(place) for x in results]

    return engine


def on_host(x):
    return ol.asarray(x, device="cpu")


def call(op, arguments):
    if op == "getitem":
        return [arguments["x"][arguments["key"]]]
    info = introspect.find_op(op)
    if not info.operands or op in ("full", "rand", "randn", "randint"):
        arguments["device"] = "cpu"
    returned = info.function(**arguments)
    return list(returned) if info.results else [returned]


class Spy(NamedTuple):
    name: str
    graphs: list  # Each that was built.
    backend: plugin.Backend

    def chosen(self, fallback="error"):
        return ol.use_backend(self.name, fallback=fallback)

    def ops(self):
        return [[node.op for node in graph.nodes] for graph in self.graphs]


def new_compiler(build=interpreter, without=(), supports=None, backend=None, **options):
    backend = backend or plugin.registry.backend(f"compiler{next(_serial)}")
    spy = Spy(backend.name, [], backend)

    @backend.compiler(supports=supports or (lambda node: node.op not in without), **options)
    def compile(graph):
        spy.graphs.append(graph)
        return build(graph)

    return spy
