"""Export and then load, and load and then export."""

import pytest

import oarlock as ol
from oarlock.static import InputSpec
from tests.onnx.export import test_control_flow, test_layers, test_lengths
from tests.onnx.export.test_example_models import MODELS
from tests.support.exported import require_exported, require_same


def there_and_back(path, function, specs, calls):
    ol.onnx.export(function, path, specs)
    loaded = ol.onnx.load(path)
    for call in calls:
        with ol.no_grad():
            found = loaded(*call)
            found = [x.numpy() for x in (found if isinstance(found, tuple) else [found])]
            require_same(found, function(*(x.clone() for x in call)), 2e-5)
    return loaded


def both_ways(path, function, specs, calls):
    loaded = there_and_back(path, function, specs, calls)
    require_exported(path.with_name("again.onnx"), loaded, None, *calls, tolerance=2e-5)
    return loaded


@pytest.mark.parametrize("make", MODELS)
def test_the_example_models(path, make):
    model, specs, calls = make()
    loaded = both_ways(path, model, specs, calls)
    if isinstance(model, ol.nn.Layer):
        assert loaded.state_dict().keys() == model.state_dict().keys()


@pytest.mark.parametrize("function", test_control_flow.FUNCTIONS)
def test_branches_and_loops(path, function):
    # A loaded model that erases from a sequence at a computed position runs, but has no trace.
    check = there_and_back if "arrays" in function.__name__ else both_ways
    check(path, function, [InputSpec(["n", 2])], test_control_flow.CALLS)


@pytest.mark.parametrize("function", test_lengths.FUNCTIONS)
def test_open_lengths(path, function):
    both_ways(path, function, [InputSpec(["n", "m", 4])], test_lengths.CALLS)


@pytest.mark.parametrize("make", test_layers.RECURRENT.values(), ids=test_layers.RECURRENT)
def test_recurrent_layers(path, make):
    both_ways(path, make(), [test_layers.SEQUENCE], test_layers.SEQUENCES)
