"""`jit.save` and `jit.load`."""

import copy
import json
import threading

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock.static import InputSpec
from tests.support.models import Block

ROWS = [InputSpec([None, 3])]


def assert_equal(found, wanted):
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-5, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.ReLU(), nn.Linear(4, 2))


def test_a_layer_comes_back_as_in_evaluation_with_its_names(path):
    layer = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.Dropout())
    layer(ol.randn([4, 1, 5, 5]))
    ol.jit.save(layer, path, input_spec=[InputSpec([None, 1, None, None])])
    assert layer.training and layer[2].training
    loaded, x = ol.jit.load(path), ol.randn([2, 1, 6, 4])
    layer.eval()
    assert_equal(loaded(x), layer(x))
    assert list(loaded.state_dict()) == list(layer.state_dict())
    assert list(dict(loaded.named_parameters())) == list(dict(layer.named_parameters()))


def test_each_loaded_layer_owns_its_weights(path, tmp_path):
    layers, x = [network(), network()], ol.randn([2, 3])
    loaded = []
    for layer in layers:
        layer.eval()
        ol.jit.save(layer, path, ROWS)
        loaded.append(ol.jit.load(path))
    twin = copy.deepcopy(loaded[0])
    for model, layer in zip([*loaded, twin], [*layers, layers[0]], strict=True):
        assert_equal(model(x), layer(x))
    loaded[0].set_state_dict(layers[1].state_dict())
    assert_equal(loaded[0](x), layers[1](x))
    assert_equal(twin(x), layers[0](x))
    assert static.global_scope().find_var("0.weight") is None


def test_a_loaded_layer_trains_and_is_saved_again(path, tmp_path):
    layer, x = network(), ol.randn([5, 3])
    layer.eval()
    layer[0].bias.stop_gradient = True
    ol.jit.save(ol.jit.to_static(layer, ROWS), path)
    loaded = ol.jit.load(path)
    for model in (layer, loaded):
        optimizer = ol.optimizer.SGD(0.1, parameters=model.parameters())
        model(x).square().sum().backward()
        optimizer.step()
    ol.jit.save(loaded, tmp_path / "again")
    for name, weight in ol.jit.load(tmp_path / "again").state_dict().items():
        assert_equal(weight, layer.state_dict()[name])


def test_a_loaded_layer_moves_and_fuses(path, vault):
    block, x = Block(16), ol.randn([2, 5, 16])
    ol.jit.save(block, path, [InputSpec([None, None, 16])])
    loaded = ol.jit.load(path)
    with ol.no_grad():
        assert "fused_grouped_attention" in ol.explain(loaded, x).graph
        result = loaded.to(vault)(x.to(vault))
    assert result.place == vault
    assert_equal(result, block(x))


class Nested(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", ol.zeros(()))
        self.register_buffer("offset", ol.ones(()), persistable=False)
        self.table = ol.arange(9.0)

    def forward(self, pair, is_doubled, y):
        self.seen += 1
        total = pair["a"] - pair["b"] * (1 + is_doubled) + y + self.offset
        return {"total": total, "rest": (self.table[: y.shape[0]], None, "text", self.seen + 0)}


def test_nesting_names_and_state_are_kept(path):
    spec = InputSpec(["n"])
    ol.jit.save(Nested(), path, [{"a": spec, "b": spec}, True, spec])
    loaded = ol.jit.load(path)
    for count in (1, 2):
        found = loaded({"b": ol.ones(2), "a": ol.zeros(2)}, y=ol.full([2], 5.0))
        table, nothing, text, seen = found["rest"]
        assert (found["total"].tolist(), table.tolist()) == ([4, 4], [0, 1])
        assert (nothing, text, seen.item()) == (None, "text", count)
    assert list(loaded.state_dict()) == ["seen"]
    with pytest.raises(TypeError, match="the model takes a container, y"):
        loaded(ol.ones(2))


def test_programs_and_layers_share_a_format(path, tmp_path):
    layer, x = network(), ol.randn([2, 3])
    layer.eval()
    ol.jit.save(layer, path, [InputSpec([None, 3], name="rows")])
    with static.scope_guard(static.Scope()):
        program, feeds, fetches = static.load_inference_model(path)
        (result,) = static.Executor().run(program, {"rows": x}, fetches, return_numpy=False)
        static.save_inference_model(
            tmp_path / "again", program._inputs["rows"], fetches, program=program
        )
    assert feeds == ["rows"]
    assert_equal(result, layer(x))
    assert_equal(ol.jit.load(tmp_path / "again")(rows=x), layer(x))


def test_a_load_leaves_other_threads_eager(path):
    ol.jit.save(Block(16), path, [InputSpec([None, None, 16])])
    loader = threading.Thread(target=lambda: [ol.jit.load(path) for _ in range(20)])
    loader.start()
    kinds = set()
    while loader.is_alive():
        kinds.add(type(ol.ones(1)))
    loader.join()
    assert kinds == {ol.Tensor}


def test_what_cannot_be_saved_leaves_no_file(path):
    with pytest.raises(ValueError, match="give input_spec"):
        ol.jit.save(network(), path)
    with pytest.raises(TypeError, match="inputs and results may hold"):
        ol.jit.save(lambda x: (x, object()), path, ROWS)
    with pytest.raises(ValueError, match="distinct"):
        ol.jit.save(lambda x, y: x, path, [InputSpec([1], name="x")] * 2)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "damage", [{"inputs": []}, {"outputs": {"position": 5}}, {"trained": None}, {"inputs": 3}]
)
def test_a_damaged_description_is_refused(path, damage):
    ol.jit.save(network(), path, ROWS)
    file = path.with_suffix(".json")
    document = json.loads(file.read_text())
    file.write_text(json.dumps(document | {"layer": document["layer"] | damage}))
    with pytest.raises(ValueError, match=r"cannot load .*model\.json"):
        ol.jit.load(path)


def test_a_traced_sublayer_is_saved_as_in_evaluation_and_trains_on(path):
    layer, x = nn.Sequential(ol.jit.to_static(nn.Dropout())), ol.ones([64, 3])
    assert not layer(x).numpy().all()
    ol.jit.save(layer, path, ROWS)
    assert ol.jit.load(path)(x).numpy().all() and not layer(x).numpy().all()
