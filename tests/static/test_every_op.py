"""Every op's samples give the same values, shapes and gradients eagerly and in a program."""

import itertools
from functools import partial

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect, static
from tests.support import call_for_all

SHAPES = [(), (1,), (5,), (3, 4), (2, 0, 3), (2, 3, 4)]


def replace_tensors(value, replace):
    if isinstance(value, list):
        return [replace_tensors(item, replace) for item in value]
    return replace(value) if isinstance(value, ol.Tensor) else value


def record(info, sample, hide):
    """Return the results and the inputs as Variables, with `hide(axis)` lengths unknown."""
    feed, pairs = {}, []

    def as_data(tensor):
        lengths = [-1 if hide(axis) else size for axis, size in enumerate(tensor.shape)]
        variable = static.data(f"x{len(feed)}", lengths, tensor.dtype)
        feed[variable.name] = np.asarray(tensor)
        if tensor.dtype.kind == "float":
            variable.stop_gradient = tensor.stop_gradient = False
            pairs.append((tensor, variable))
        return variable

    args = replace_tensors(list(sample.args), as_data)
    kwargs = {name: replace_tensors(value, as_data) for name, value in sample.kwargs.items()}
    return call_for_all(info, introspect.Sample(args, kwargs)), feed, pairs


def assert_same(info, fetched, expected):
    for value, wanted in zip(fetched, expected, strict=True):
        assert (value.shape, value.dtype.name) == (wanted.shape, wanted.dtype.name)
        assert info.name == "empty" or value.tobytes() == wanted.numpy().tobytes()


@pytest.mark.parametrize("info", introspect.ops(), ids=lambda info: info.name)
def test_both_modes_agree(info, backend, tmp_path):
    dtype = ol.float64 if ol.float64 in info.dtypes else info.dtypes[-1]
    hiders = [lambda axis: False, lambda axis: axis == 0, lambda axis: True]
    for shape, hide in itertools.product(SHAPES, hiders):
        for sample in info.samples(dtype, shape):
            if info.name == "squeeze" and sample.args[1] is None and hide(0):
                with (
                    static.program_guard(static.Program()),
                    pytest.raises(ValueError, match="must be given"),
                ):
                    record(info, sample, hide)
                continue
            with static.program_guard(program := static.Program()):
                results, feed, pairs = record(info, sample, hide)
                found = static.gradients(results, [variable for _, variable in pairs])
            expected = call_for_all(info, sample)
            allowed = (-1,) if hide(0) else ()
            for result, tensor in zip(results, expected, strict=True):
                assert (result.dtype, result.stop_gradient) == (tensor.dtype, tensor.stop_gradient)
                assert all(
                    a in (b, *allowed) for a, b in zip(result.shape, tensor.shape, strict=True)
                )

            if hide is hiders[1] and backend == "cpu_cpp" and len(shape) < 3:
                inputs = [program._inputs[name] for name in feed]
                static.save_inference_model(tmp_path / "model", inputs, results, program=program)
                loaded, _, fetches = static.load_inference_model(tmp_path / "model")
                assert_same(info, static.Executor().run(loaded, feed, fetches), expected)
            # The second run repeats calls that the first prepared.
            for _ in range(2):
                assert_same(info, static.Executor().run(program, feed, results), expected)
            if expected[0].stop_gradient:
                assert all(item is None for item in found)
            else:
                eager = ol.grad(expected, [tensor for tensor, _ in pairs])
                for value, wanted in zip(
                    static.Executor().run(program, feed, found), eager, strict=True
                ):
                    np.testing.assert_array_equal(value, wanted.numpy(), strict=True)


def reverse(tensor):
    if tensor.dtype.kind != "int":  # Indices may have to be in order.
        tensor.set_value(tensor.flip())


@pytest.mark.parametrize("info", introspect.ops(), ids=lambda info: info.name)
def test_a_trace_follows_writes_to_what_it_captured(info):
    dtype = ol.float32 if ol.float32 in info.dtypes else info.dtypes[-1]
    samples = itertools.chain(*(info.samples(dtype, shape) for shape in [*SHAPES[::-1], (3, 3)]))
    for sample in itertools.islice(samples, 3):
        traced = ol.jit.to_static(partial(call_for_all, info, sample))
        for _ in range(2):
            assert_same(info, [item.numpy() for item in traced()], call_for_all(info, sample))
            replace_tensors(list(sample.args), reverse)


EAGER_ONLY = {
    "backward": "static.gradients and append_backward take its place",
    "grad": "a gradient is a Variable of its own",
    "clear_grad": "nothing accumulates between runs",
    "set_value": "assign, or the Scope, takes its place",
    "data_ptr": "it has no memory of its own",
    "strides": "they are known only in a run",
}
OF_PARAMETERS = {"need_clip", "optimize_attr", "regularizer", "trainable"}


def test_variable_has_tensors_members():
    with static.program_guard(static.Program(), static.Program()):
        variable, parameter = static.data("x", [2, 2]), static.create_parameter([1], "float32")
        missing = {
            name for name in dir(ol.Tensor) if name[0] != "_" and not hasattr(variable, name)
        }
        assert all(hasattr(parameter, name) for name in OF_PARAMETERS)
    assert missing == set(EAGER_ONLY) | OF_PARAMETERS
