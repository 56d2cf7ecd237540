"""Running a layer or a function in each way that oarlock can, with its gradients."""

from contextlib import contextmanager

import numpy as np
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock._base.nested import leaves


def flat(results):
    return leaves(results, (ol.Tensor, static.Variable, torch.Tensor))


def _total(results):
    """Each element gets a gradient of its own."""
    return sum((x + 1).sin().sum() for x in flat(results))


def _open_shape(array, open_axes):
    return [-1 if axis < open_axes else n for axis, n in enumerate(array.shape)]


def _is_float(array):
    return array.dtype.kind == "f"


def in_torch(function, arrays):
    inputs = [torch.tensor(x, requires_grad=_is_float(x)) for x in arrays]
    results = function(*inputs)
    slopes = torch.autograd.grad(_total(results), [x for x in inputs if x.requires_grad])
    return [x.detach().numpy() for x in (*flat(results), *slopes)]


def _eagerly(function, arrays):
    inputs = [ol.to_tensor(x, stop_gradient=not _is_float(x)) for x in arrays]
    results = function(*inputs)
    slopes = ol.grad(_total(results), [x for x in inputs if not x.stop_gradient])
    return [x.numpy() for x in (*flat(results), *slopes)]


def _in_program(make, state, arrays, open_axes):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        function = make()
        inputs = [
            static.data(f"x{i}", _open_shape(x, open_axes), x.dtype) for i, x in enumerate(arrays)
        ]
        floats = [x for x, array in zip(inputs, arrays, strict=True) if _is_float(array)]
        for x in floats:
            x.stop_gradient = False
        results = function(*inputs)
        fetches = [*flat(results), *static.gradients(_total(results), floats)]
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        if state:
            function.set_state_dict(state)
        return static.Executor().run(main, {f"x{i}": x for i, x in enumerate(arrays)}, fetches)


@contextmanager
def _confined_to(device):
    ol.set_device(device)
    try:
        with ol.use_backend("vault", fallback="error"):
            yield
    finally:
        ol.set_device("cpu")


def assert_in_every_mode(make, twin, arrays, folder, vault, state=None, open_axes=1):
    """`make()` gives the layer or function, which gets `state`. `twin` is PyTorch's.

    The first `open_axes` lengths of each input are open in programs and traces.
    """

    def made():
        function = make()
        if state:
            function.set_state_dict(state)
        return _evaluating(function)

    arrays = [x.astype("float32") if _is_float(x) else x for x in arrays]
    specs = [static.InputSpec(_open_shape(x, open_axes), x.dtype) for x in arrays]
    found = {"eager": _eagerly(made(), arrays)}
    found["program"] = _in_program(lambda: _evaluating(make()), state, arrays, open_axes)
    traced = ol.jit.to_static(made(), specs)
    found["trace"] = _eagerly(traced, arrays)
    with ol.no_grad():
        fused = [x.numpy() for x in flat(traced(*map(ol.to_tensor, arrays)))]
    found["plan"] = fused + found["trace"][len(fused) :]
    ol.jit.save(made(), folder / "model", specs)
    found["saved"] = _eagerly(ol.jit.load(folder / "model"), arrays)
    with _confined_to(vault):
        found["device"] = _eagerly(made(), arrays)

    expected = in_torch(twin, arrays)
    for mode, values in found.items():
        for value, wanted in zip(values, expected, strict=True):
            np.testing.assert_allclose(value, wanted, 1e-4, 2e-5, err_msg=mode, strict=True)


def _evaluating(function):
    return function.eval() if isinstance(function, nn.Layer) else function
