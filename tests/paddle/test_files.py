"""Paddle's checkpoints: what it wrote is read, and no pickle can run anything."""

import copy
import io
import os
import pickle
import random
from collections import OrderedDict

import numpy as np
import pytest

import oarlock as ol
from oarlock import paddle
from tests.paddle.checkpoints import FOLDER, build, train
from tests.support import assert_values


def resumed(folder):
    net, _, optimizer = run = build(paddle)
    net.set_state_dict(paddle.load(folder / "halfway.pdparams"))
    optimizer.set_state_dict(paddle.load(folder / "halfway.pdopt"))
    train(paddle, *run)
    return net.state_dict()


def test_a_run_that_paddle_began_ends_as_it_did_there():
    build(paddle)  # So that the parameters have other names than in the file.
    found, expected = resumed(FOLDER), paddle.load(FOLDER / "end.pdparams")["net"]
    assert list(found) == list(expected)
    for name, value in found.items():
        np.testing.assert_allclose(value.numpy(), expected[name].numpy(), 1e-4, 1e-6)


def test_a_run_resumes_exactly_from_its_own_files(tmp_path):
    net, _, optimizer = run = build(paddle)
    train(paddle, *run)
    paddle.save(net.state_dict(), tmp_path / "halfway.pdparams")
    paddle.save(optimizer.state_dict(), tmp_path / "halfway.pdopt")
    train(paddle, *run)
    for name, value in resumed(tmp_path).items():
        assert_values(value, net.state_dict()[name].numpy())


def test_the_copies_of_a_layer_each_keep_their_state():
    def optimizer():
        return paddle.optimizer.Momentum(parameters=weights)

    weights = [layer.weight for layer in map(copy.deepcopy, [ol.nn.Linear(1, 1)] * 2)]
    (weights[0] + 2 * weights[1]).sum().backward()
    (first := optimizer()).step()
    (second := optimizer()).set_state_dict(first.state_dict())
    assert [item.item() for item in second.state_dict().values()] == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("LR_Scheduler"), "LR_Scheduler is missing"),
        (lambda state: state.pop("conv2d_0.w_0_moment2_0"), "must have a moment2"),
        (lambda state: state.update({"w_velocity_0": ol.ones([1])}), "no state of AdamW"),
        (lambda state: state.update({"w_moment1_0": ol.ones([1])}), "6 parameters of other names"),
    ],
)
def test_an_optimizers_state_that_does_not_fit_changes_nothing(change, message):
    change(state := paddle.load(FOLDER / "halfway.pdopt"))
    optimizer = build(paddle)[2]
    with pytest.raises(ValueError, match=message):
        optimizer.set_state_dict(state)
    assert optimizer.state_dict() == build(paddle)[2].state_dict()


def test_nested_values_and_names_are_read():
    half, *plain = paddle.load(FOLDER / "end.pdparams")["more"]
    assert_values(half.astype("float32"), [1.5, -2])
    assert (half.dtype, plain) == (ol.bfloat16, [0.25, "text", None, {1: 2j}])
    assert paddle.load(FOLDER / "halfway.pdparams")["3.bias"].name == "linear_0.b_0"
    arrays = paddle.load(FOLDER / "halfway.pdparams", return_numpy=True)
    assert {type(item) for item in arrays.values()} == {np.ndarray}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_of_any_layout_are_read(protocol):
    matrix = np.arange(6.0).reshape(2, 3)
    arrays = [matrix.T, matrix.astype(">f4"), np.zeros((0, 2)), np.array(True), np.array(["ab"])]
    found = paddle.load(io.BytesIO(pickle.dumps(arrays, protocol)), return_numpy=True)
    for value, wanted in zip(found, arrays, strict=True):
        assert (value.shape, value.tolist()) == (wanted.shape, wanted.tolist())


def test_an_array_that_was_saved_in_slices_is_joined():
    account = {"w": {"OriginShape": (2, 2), "slices": ["w@@.0", "w@@.1"]}}
    state = {"w@@.0": np.arange(3), "w@@.1": np.arange(1), "UnpackBigParamInfor@@": account}
    found = paddle.load(io.BytesIO(pickle.dumps(state, 2)))
    assert {name: value.tolist() for name, value in found.items()} == {"w": [[0, 1], [2, 0]]}


def test_what_save_writes_is_paddles_format(tmp_path):
    weight = ol.ones([2])
    paddle.save(OrderedDict(w=weight, inner=[weight], epoch=3), path := tmp_path / "new/a.pdparams")
    stored = pickle.loads(path.read_bytes())
    assert stored["StructuredToParameterName@@"] == {"w": weight.name}
    assert (stored["w"].tolist(), stored["inner"][0][0], stored["epoch"]) == (
        [1, 1],
        weight.name,
        3,
    )
    with pytest.raises(TypeError, match="got Linear"):
        paddle.save({"net": ol.nn.Linear(1, 1)}, path)
    assert paddle.load(path)["epoch"] == 3


def test_oarlocks_own_files_are_read_whatever_their_first_byte(tmp_path):
    starts = set()
    for length in range(1, 140):
        ol.save({"w": ol.ones([1]), "note": "x" * 2 * length}, path := tmp_path / "a.pdparams")
        starts.add(path.read_bytes()[0])
        assert paddle.load(path, return_numpy=True)["w"].tolist() == [1]
    assert pickle.PROTO[0] in starts


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("function", [os.mkdir, eval, np.load, getattr])
def test_a_pickle_that_names_anything_else_is_refused(function, tmp_path):
    path = tmp_path / "a.pdparams"
    path.write_bytes(pickle.dumps({"w": Calls(function, (str(tmp_path / "made"),))}))
    with pytest.raises(ValueError, match=rf"a\.pdparams: it names \w+\.{function.__name__},"):
        paddle.load(path)
    assert list(tmp_path.iterdir()) == [path]


def test_an_array_of_objects_is_refused():
    with pytest.raises(ValueError, match="an array of object"):
        paddle.load(io.BytesIO(pickle.dumps(np.array([{}]))))


def test_a_damaged_file_gives_a_state_or_a_value_error():
    whole, chance, refused = (FOLDER / "end.pdparams").read_bytes(), random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(whole[: chance.choice([None, chance.randrange(1, len(whole))])])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            paddle.load(io.BytesIO(damaged))
        except ValueError:
            refused += 1
    assert refused > 500


def test_oarlocks_load_points_here():
    with pytest.raises(ValueError, match=r"oarlock\.paddle\.load"):
        ol.load(FOLDER / "halfway.pdopt")
