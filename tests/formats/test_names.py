"""Names that oarlock made up never tie two models together."""

import copy
import gc
import json
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.nn.initializer import Constant
from tests.support import run_python


@pytest.fixture(autouse=True)
def scope():
    with static.scope_guard(static.Scope()):
        yield static.global_scope()


def built(weight, name=None):
    """Return `x * weight` as a load would, and its startup program."""
    with static.program_guard(program := static.Program(), startup := static.Program()):
        w = static.create_parameter([], "float32", name, default_initializer=Constant(weight))
        return (program, ["x"], [static.data("x", []) * w]), startup


def save_program(prefix, weight, name=None):
    with static.scope_guard(static.Scope()):
        (program, _, fetches), startup = built(weight, name)
        static.Executor().run(startup)
        static.save_inference_model(prefix, program._inputs["x"], fetches, program=program)
    return program.all_parameters()[0].name


def save_layer(prefix, weight, name):
    layer = nn.Layer()
    layer.add_parameter(name, ol.to_tensor(float(weight)))
    layer.forward = lambda x: x * getattr(layer, name)
    ol.jit.save(layer, prefix, [static.InputSpec([])])


def results(*models):
    return [static.Executor().run(m[0], {"x": 1}, m[2])[0].item() for m in models]


def test_models_from_separate_processes_and_one_that_is_built_here(tmp_path):
    start = f"""
        from oarlock import static
        ol.enable_static()
        def model(weight):
            initial = ol.nn.initializer.Constant(weight)
            x = static.data("x", [1, 1])
            return x, ol.nn.Linear(1, 1, weight_attr=initial)(x)
        folder, executor = {str(tmp_path)!r}, static.Executor()"""
    for weight in (2, 9):
        run_python(f"""{start}
        x, y = model({weight})
        executor.run(static.default_startup_program())
        static.save_inference_model(folder + "/{weight}", x, y)""")
    path = tmp_path / "9.json"  # As the release wrote it.
    document = json.loads(path.read_text())
    assert document.pop("made_up_names") == ["parameter_0", "parameter_1"]
    path.write_text(json.dumps(document))
    found = run_python(f"""{start}
        own = static.default_main_program(), None, [model(5)[1]]
        models = [own, *(static.load_inference_model(f"{{folder}}/{{n}}") for n in (2, 9))]
        executor.run(static.default_startup_program())
        print([executor.run(m[0], {{"x": [[1]]}}, m[2])[0].item() for m in models])""")
    assert found == "[5.0, 2.0, 9.0]"


def test_saved_layers_keep_apart_also_when_saved_again(tmp_path, scope):
    for weight in (2, 9):
        save_layer(tmp_path / str(weight), weight, "gain")
    two, nine = (static.load_inference_model(tmp_path / name) for name in "29")
    assert results(two, nine) == [2, 9]
    assert two[0].all_parameters()[0].name == "gain"
    assert np.array(scope.find_var(nine[0].all_parameters()[0].name).get_tensor()) == 9
    static.save_inference_model(tmp_path / "again", two[0]._inputs["x"], two[2], program=two[0])
    scope.var("gain").get_tensor().set(np.float32(3))
    assert results(static.load_inference_model(tmp_path / "again"), two) == [2, 3]


def test_a_file_that_is_loaded_twice_gives_two_models(tmp_path):
    save_program(tmp_path / "m", 2)
    first, second = (static.load_inference_model(tmp_path / "m") for _ in range(2))
    with static.program_guard(first[0], startup := static.Program()):
        ol.optimizer.SGD(1.0).minimize(first[2][0])
    static.Executor().run(startup)
    assert results(first, first, second) == [2, 1, 2]


def test_a_saved_name_reaches_the_first_model_of_a_scope_but_no_other_reads_it(tmp_path, scope):
    own, startup = built(3)
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        static.save_inference_model(tmp_path / "own", own[0]._inputs["x"], own[2], program=own[0])
    name = own[0].all_parameters()[0].name
    save_layer(tmp_path / "m", 5, name)
    loaded = static.load_inference_model(tmp_path / "m")
    assert np.array(scope.new_scope().find_var(name).get_tensor()) == 5
    scope.var(name).get_tensor().set(np.float32(7))
    assert static.Executor().run(loaded[0], {}, [name]) == [7]
    with pytest.raises(RuntimeError, match="run the startup program"):
        results(own)
    static.Executor().run(startup)
    assert results(own, loaded) == [3, 7]


def test_a_program_runs_in_any_scope_that_has_loaded_its_own_file(tmp_path):
    own, startup = built(5)
    static.Executor().run(startup)
    assert results(own) == [5]
    static.save_inference_model(tmp_path / "m", own[0]._inputs["x"], own[2], program=own[0])
    models, scopes = [own], {2: static.Scope(), 9: static.Scope()}
    for weight, scope in scopes.items():
        with static.scope_guard(scope):
            models.append(static.load_inference_model(tmp_path / "m"))
            assert results(own) == [5]
        scope.var(own[0].all_parameters()[0].name).get_tensor().set(np.float32(weight))
    for weight, scope in scopes.items():
        with static.scope_guard(scope.new_scope()):
            assert results(*models) == [weight] * 3


@pytest.mark.parametrize("name", ["shared", "parameter_987654"])
def test_a_name_that_the_user_gave_is_one_entry_of_the_scope(tmp_path, name):
    own, startup = built(5, name)
    static.Executor().run(startup)
    for weight in (2, 9):
        save_program(tmp_path / str(weight), weight, name)
    assert results(own, *(static.load_inference_model(tmp_path / n) for n in "29")) == [9] * 3


def test_a_made_up_name_gives_way_to_the_same_one_from_the_user(tmp_path):
    save_layer(tmp_path / "layer", 2, "slope")
    loaded = static.load_inference_model(tmp_path / "layer")
    assert results(loaded) == [2]
    own, startup = built(5, "slope")
    assert results(loaded, own) == [2, 2]
    static.Executor().run(startup)
    assert results(loaded, own) == [2, 5]


def test_a_new_name_is_no_feed_s(tmp_path):
    number = int(save_program(tmp_path / "m", 2).removeprefix("parameter_"))
    path, feed = tmp_path / "m.json", f"parameter_{number + 1}"
    text = path.read_text().replace('"name":"x"', f'"name":"{feed}"')
    path.write_text(text.replace('["x"]', f'["{feed}"]'))
    program, _, fetches = static.load_inference_model(tmp_path / "m")
    assert static.Executor().run(program, {feed: 3}, fetches) == [6]


def test_a_deep_copy_outlives_the_loaded_program(tmp_path):
    for weight in (2, 9):
        save_layer(tmp_path / str(weight), weight, "scale")
    models = [copy.deepcopy(static.load_inference_model(tmp_path / name)) for name in "29"]
    gc.collect()
    assert results(*models) == [2, 9]


def test_loading_again_and_again_keeps_no_dropped_model(tmp_path, scope):
    save_program(tmp_path / "m", 2)
    entries = []
    for _ in range(5):
        model = static.load_inference_model(tmp_path / "m")
        entries.append(weakref.ref(scope.find_var(model[0].all_parameters()[0].name)))
    gc.collect()
    assert [entry() is not None for entry in entries] == [True, False, False, False, True]
    assert results(model) == [2]
