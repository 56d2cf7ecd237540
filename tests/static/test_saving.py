import math
import os

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.nn.initializer import Constant
from oarlock.static.nn import cond, while_loop
from oarlock.tensor import array_read, array_write
from tests.support import DTYPES, ROOT, run, run_process, start

pytestmark = pytest.mark.usefixtures("building")

FEEDS_AND_RESULTS = [([1.0, 2], [[26, 49], [24, 24]]), ([-1.0], [[1], [-1]])]


def build():
    """A model with a parameter, a loop, a branch, writes and a gradient, beside a training step."""
    x = static.data("x", [-1])
    x.stop_gradient = False
    w = static.create_parameter([], "float32", "w", default_initializer=Constant(3))
    _, grown = while_loop(
        lambda i, _: i < 3, lambda i, v: (i + 1, v * 2), [ol.zeros([], "int64"), x * w]
    )
    y = cond(x.sum() > 0, lambda: grown + ol.ones_like(x), lambda: -x.maximum(-math.inf))
    y[..., :1] = y[:1] + cond(x[0] > 0, lambda: ol.ones([]), lambda: ol.zeros([]))
    y *= 1
    first = ol.zeros([1], "int64")
    fetches = [array_read(array_write(y, first), first), *static.gradients(y, x)]
    ol.assign(w + static.data("label", []), w)
    start()
    return x, fetches


def results_of(prefix):
    with static.scope_guard(static.Scope()):
        program, names, fetches = static.load_inference_model(prefix, static.Executor())
        assert names == ["x"] and fetches[0].shape == (-1,)
        runs = [static.Executor().run(program, {"x": x}, fetches) for x, _ in FEEDS_AND_RESULTS]
        return [[item.tolist() for item in results] for results in runs]


@pytest.fixture
def saved(tmp_path, building):
    static.save_inference_model(tmp_path / "new" / "model", *build(), static.Executor())
    return tmp_path / "new" / "model"


def test_a_round_trip_leaves_out_training(saved, backend):
    assert results_of(saved) == [expected for _, expected in FEEDS_AND_RESULTS]
    assert "label" not in saved.with_suffix(".json").read_text()


def test_a_file_of_version_1_still_loads(request):
    prefix = request.path.with_name("saved") / "version_1"
    assert results_of(prefix) == [expected for _, expected in FEEDS_AND_RESULTS]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_of_every_dtype_and_layout(tmp_path, dtype):
    arrays = [np.array(1), np.broadcast_to(np.eye(2, 3).T, (2, 3, 2)), np.ones((0, 2))]
    constants = [ol.to_tensor(array, dtype) for array in arrays]
    static.save_inference_model(tmp_path / "m", [], constants)
    program, _, fetches = static.load_inference_model(tmp_path / "m")
    for value, array in zip(static.Executor().run(program, {}, fetches), arrays, strict=True):
        assert (value.dtype.name, value.shape, value.tolist()) == (
            dtype.name,
            array.shape,
            array.tolist(),
        )


def test_all_that_is_needed_must_be_fed(tmp_path):
    with pytest.raises(ValueError, match=r"which are \['x'\]"):
        static.save_inference_model(tmp_path / "m", [], build()[1])


def test_an_interrupted_save_keeps_the_old_model(saved, monkeypatch):
    x, other = static.default_main_program()._inputs["x"], ol.to_tensor([5.0])
    real_replace = os.replace

    def replace(source, target):
        if target.suffix == ".json":
            raise OSError("the disk is full")
        real_replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "replace", replace)
        static.save_inference_model(saved, x, other)
    assert results_of(saved)[0] == FEEDS_AND_RESULTS[0][1]
    static.save_inference_model(saved, x, other)
    assert sorted(path.suffix for path in saved.parent.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":2', "format has version 2"),
        ('"multiply":1', '"multiply":7', "op multiply has version 7"),
        ('"op":"multiply"', '"op":"eval"', "the op 'eval', which is not installed"),
        ('"name":"w","shape":[]', '"name":"w","shape":[2]', "parameter gives"),
        ('"tensors_sha256":"', '"tensors_sha256":"../', "not a digest"),
        ('"fetches":[', '"fetches":[999,', "lacks 999"),
        ('"feeds":["x"]', '"feeds":[]', "feeds"),
        ('"nodes":[', '"nodes":[[', "cut short, or is not JSON"),
    ],
)
def test_damaged_programs(saved, old, new, cause):
    path = saved.with_suffix(".json")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    with (
        static.scope_guard(scope := static.Scope()),
        pytest.raises(ValueError, match=f"model.json: .*{cause}"),
    ):
        static.load_inference_model(saved)
    assert scope.find_var("w") is None


def test_a_name_of_another_kind_leaves_the_scope_as_it_was(tmp_path):
    fetches = [static.create_parameter([1], "float32", name) for name in "ab"]
    start()
    static.save_inference_model(tmp_path / "m", [], fetches)
    with static.scope_guard(scope := static.Scope()):
        scope.var("b").get_selected_rows()
        with pytest.raises(ValueError, match=r"m\.json: variable 'b' holds a SelectedRows"):
            static.load_inference_model(tmp_path / "m")
    assert scope.find_var("a") is None


def test_a_gradient_of_zero_survives_the_ops_that_are_left_out(tmp_path):
    x, y = static.data("x", []), static.data("y", [])
    x.stop_gradient = False
    doubled = y * 2
    ol.assign(x, y)  # Too late to matter, so it is not saved.
    static.save_inference_model(tmp_path / "m", [x, y], static.gradients(doubled, x))
    program, _, fetches = static.load_inference_model(tmp_path / "m")
    assert static.Executor().run(program, {"x": 1, "y": 1}, fetches) == [0]


def test_damaged_tensors(saved):
    (path,) = saved.parent.glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{path.name} is cut short"):
        static.load_inference_model(saved)
    assert run(label=1) == []


def test_the_example_trains_and_then_serves_from_a_new_process(tmp_path):
    script = ROOT / "examples/static_model.py"
    trained = run_process(script, "train", tmp_path / "circle")
    assert trained.returncode == 0, trained.stderr
    served = run_process(script, "serve", tmp_path / "circle", "0.1,0.2", "1.4,-1")
    assert [line.split()[1] for line in served.stdout.splitlines()] == ["inside", "outside"]


@pytest.mark.parametrize("mode", ["upscale_in_train", "downscale_in_infer"])
def test_layers_are_saved_as_in_evaluation(mode, tmp_path):
    model = nn.Sequential(
        nn.BatchNorm2D(4, data_format="NHWC"),
        nn.Dropout(mode=mode),
        nn.Flatten(1, 2),
        nn.MultiHeadAttention(4, 2, dropout=0.5),
    )

    def predicted():
        x = static.data("x", [-1, 2, 3, 4])
        y = cond(x.sum() > 0, lambda: model(x), lambda: model(-x))
        z = model[1](y * 2)
        z += model[0](x).flatten(1, 2)
        return x, z

    x, y = predicted()
    ol.optimizer.SGD(0.1).minimize(y.square().mean())
    with static.program_guard(testing := static.Program()):
        model.eval()
        _, wanted = predicted()
    start()
    executor = static.Executor()
    feed = {"x": np.random.default_rng(0).normal(3, 2, (5, 2, 3, 4)).astype("float32")}
    (trained,) = executor.run(feed=feed, fetch_list=[y])
    (expected,) = executor.run(testing, feed, [wanted])
    assert not np.allclose(trained, expected, 0.1)
    static.save_inference_model(tmp_path / "model", x, y, executor)
    with static.scope_guard(static.Scope()):
        program, _, fetches = static.load_inference_model(tmp_path / "model", executor)
        for _ in range(2):
            np.testing.assert_allclose(
                executor.run(program, feed, fetches)[0], expected, 1e-5, 1e-5
            )
