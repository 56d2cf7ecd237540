"""Every way of running a random program gives what the reference gives eagerly."""

import random

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.static import InputSpec
from tests.plans.random_programs import ARGUMENTS, WEIGHTS, Program
from tests.support import IS_FULL
from tests.support.compilers import new_compiler

SEEDS = range(3000 if IS_FULL else 40)
CALLS = [(0, True), (0, True), (1, False), (0, True)]  # The variant of the inputs, and the flag.


def outcomes(program, prepare):
    """Return the results, arguments and weights after each of several calls."""
    weights = list(map(ol.to_tensor, program.arrays(WEIGHTS)))
    function = prepare(program.function(weights))
    found = []
    for number, (variant, flag) in enumerate(CALLS):
        ol.seed(number)
        arguments = list(map(ol.to_tensor, program.arrays(ARGUMENTS, variant)))
        results = function(*arguments, ol.asarray(flag))
        found += [item.numpy() for item in (*results, *arguments, *weights)]
        # What a result aliases shows when it is written to.
        if results[0].ndim and 0 not in results[0].strides:
            results[0][...] = 0.25
            found += [item.numpy() for item in (*results, *arguments, *weights)]
        if number != 0 or any(abs(item).max() > 1 for item in weights):
            for weight, values in zip(weights, program.arrays(WEIGHTS, number // 2), strict=True):
                weight.set_value(values)
    return found


def assert_close(found, wanted, program):
    assert len(found) == len(wanted), program.source
    for ours, theirs in zip(found, wanted, strict=True):
        size = max(1, np.abs(theirs).max())
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=2e-4 * size, strict=True, err_msg=program.source
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_traces_and_backends_agree(seed, threads):
    program = Program(seed)
    with ol.use_backend("numpy_ref"):
        wanted = outcomes(program, lambda function: function)
        assert_close(outcomes(program, ol.jit.to_static), wanted, program)
    with ol.use_backend("cpu_cpp", fallback="error"):
        for prepare in (lambda function: function, ol.jit.to_static):
            found = outcomes(program, prepare)
            assert_close(found, wanted, program)
            threads(1 + seed % 3)
            for again, first in zip(outcomes(program, prepare), found, strict=True):
                np.testing.assert_array_equal(again, first, err_msg=program.source)


def with_open_lengths(program, name_of):
    specs = [InputSpec(list(map(name_of, x.shape))) for x in program.arrays(ARGUMENTS)]
    return lambda function: ol.jit.to_static(function, specs)


@pytest.mark.parametrize("seed", SEEDS)
def test_open_lengths_and_devices_agree(seed, vault):
    program = Program(seed, needs_known_lengths=False)
    wanted = outcomes(program, lambda function: function)
    ways = [with_open_lengths(program, name_of) for name_of in (lambda _: None, "n{}".format)]
    for prepare in ways:
        assert_close(outcomes(program, prepare), wanted, program)
    ol.set_device(vault)
    try:
        for prepare in (ol.jit.to_static, ways[seed % 2]):
            with ol.use_backend("vault", fallback="allow"):
                assert_close(outcomes(program, prepare), wanted, program)
    finally:
        ol.set_device("cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_compiler_agrees_whichever_ops_it_takes(seed):
    program = Program(seed, needs_known_lengths=False)
    wanted = outcomes(program, lambda function: function)

    def supports(node):
        return random.Random(f"{seed} {node.op}").random() >= seed % 3 / 5

    spy = new_compiler(supports=supports, open_lengths=seed % 2 == 0)
    for prepare in ol.jit.to_static, with_open_lengths(program, lambda _: None):
        with spy.chosen("allow"), ol.profile() as recording:
            assert_close(outcomes(program, prepare), wanted, program)
        assert not any(row.op.startswith("part") and row.parts for row in recording.tree)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_static_program_agrees(seed):
    program = Program(seed, draws=False)  # A run skips the draws that it does not need.
    arguments, weights = program.arrays(ARGUMENTS), program.arrays(WEIGHTS)
    with static.scope_guard(static.Scope()):
        with static.program_guard(main := static.Program(), startup := static.Program()):
            parameters = [
                static.create_parameter(
                    values.shape, "float32", default_initializer=ol.nn.initializer.Assign(values)
                )
                for values in weights
            ]
            feeds = [
                static.data(name, x.shape) for name, x in zip(ARGUMENTS, arguments, strict=True)
            ]
            results = program.function(parameters)(*feeds, static.data("flag", [], "bool"))
        executor = static.Executor()
        for flag in (True, False, True):
            executor.run(startup)
            feed = dict(zip(ARGUMENTS, arguments, strict=True)) | {"flag": flag}
            found = executor.run(main, feed, [*results, *parameters])
            tensors = list(map(ol.to_tensor, weights))
            wanted = program.function(tensors)(*map(ol.to_tensor, arguments), ol.asarray(flag))
            assert_close(found, [item.numpy() for item in (*wanted, *tensors)], program)


def gradients(program, prepare):
    weights, arguments = (
        [ol.to_tensor(values, stop_gradient=False) for values in program.arrays(names)]
        for names in (WEIGHTS, ARGUMENTS)
    )
    function = prepare(program.function(weights))
    for flag in (True, False):
        ol.seed(0)
        sum(ol.sin(item).sum() for item in function(*arguments, ol.asarray(flag))).backward()
    return [np.zeros(()) if x.grad is None else x.grad.numpy() for x in (*weights, *arguments)]


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_agree(seed):
    program = Program(seed, writes=False)
    wanted = gradients(program, lambda function: function)
    assert_close(gradients(program, ol.jit.to_static), wanted, program)
