"""The three ways to run a function of tensors, each as `run(function, *tensors)`."""

import pytest

import oarlock as ol
from oarlock import static


def eagerly(function, *inputs):
    return function(*inputs)


def traced(function, *inputs):
    compiled = ol.jit.to_static(function)
    compiled(*(item.clone() for item in inputs))
    return compiled(*inputs)


def in_a_program(function, *inputs):
    """The first axis of each input is unknown until the run."""
    with static.program_guard(program := static.Program()):
        variables = [
            static.data(f"x{number}", [-1, *item.shape[1:]][: item.ndim], item.dtype)
            for number, item in enumerate(inputs)
        ]
        result = function(*variables)
    feed = {variable.name: item for variable, item in zip(variables, inputs, strict=True)}
    return static.Executor().run(program, feed, [result], return_numpy=False)[0]


in_every_way = pytest.mark.parametrize("run", [eagerly, traced, in_a_program])
