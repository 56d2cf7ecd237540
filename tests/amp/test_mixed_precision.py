from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import amp, nn, static
from oarlock.nn import functional as F


def results(layer, x):
    y = layer(x)
    return y, F.relu(y), F.softmax(y), y + x, x @ x.T, x.astype("float64") @ x.T, ol.linalg.inv(x)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_each_call_gets_its_precision_in_every_mode(half):
    wanted = [half, half, "float32", "float32", half, "float64", "float32"]
    start = nn.initializer.Constant(0.3)
    layer, x = nn.Linear(2, 2, start), ol.to_tensor([[1.1, 2], [3, 4]])
    traced = ol.jit.to_static(lambda x: results(layer, x))
    assert traced(x)[0].dtype is ol.float32
    with amp.auto_cast(dtype=half):
        eager, planned = results(layer, x), traced(x)
        with static.program_guard(main := static.Program(), startup := static.Program()):
            fetches = results(nn.Linear(2, 2, start), static.data("x", [2, 2]))
        static.Executor().run(startup)
        fetched = static.Executor().run(main, {"x": x}, list(fetches), return_numpy=False)
    for found in eager, planned, fetched:
        assert [item.dtype.name for item in found] == wanted
        for own, right in zip(found, eager, strict=True):
            np.testing.assert_allclose(own.astype("float64"), right.astype("float64"), 1e-6)
    planned[0].sum().backward()
    assert layer.weight.grad.dtype is ol.float32 is traced(x)[0].dtype


def test_a_block_within_a_traced_function():
    @ol.jit.to_static
    def function(x):
        with amp.auto_cast():
            return x @ x

    assert function(ol.ones([2, 2])).dtype is ol.float16


def test_a_saved_model_keeps_its_dtypes(tmp_path):
    layer, x, specs = nn.Linear(2, 2), ol.ones([1, 2]), [static.InputSpec([None, 2])]
    ol.jit.save(layer, tmp_path / "plain", specs)
    with amp.auto_cast():
        ol.jit.save(layer, tmp_path / "mixed", specs)
        assert ol.jit.load(tmp_path / "plain")(x).dtype is ol.float32
        assert static.load_inference_model(tmp_path / "plain")[2][0].dtype is ol.float32
    assert ol.jit.load(tmp_path / "mixed")(x).dtype is ol.float16


def test_a_decomposition_is_judged_in_its_own_precision(on_vault):
    x = ol.ones([2, 2])
    with amp.auto_cast():  # The device has no float16, and both are made of matmul.
        assert "linear in float16 on vault:0 cannot run" in str(ol.explain("linear", x, x))
        assert ol.explain("adaptive_avg_pool2d", x[None, None], [3, 4]).backend == "vault"


def test_lists_nesting_and_other_threads():
    x = ol.ones([2, 2])
    with amp.auto_cast(custom_white_list=["tanh"], custom_black_list=["matmul"]):
        assert (x.tanh().dtype, (x.tanh() @ x.tanh()).dtype) == (ol.float16, ol.float32)
        with amp.auto_cast(False):
            assert x.tanh().dtype is ol.float32
        with ThreadPoolExecutor() as pool:
            assert pool.submit(x.tanh).result().dtype is ol.float32
    with pytest.raises(ValueError, match="matmul"):
        amp.auto_cast(custom_white_list=["matmull"])
    with pytest.raises(ValueError, match="float16 or bfloat16"):
        amp.auto_cast(dtype="float32")


def test_backward_within_a_block_keeps_its_precision():
    x = ol.full([1, 1], 1.0001)
    x.stop_gradient = False
    y = x @ x
    with amp.auto_cast():
        y.backward()
    assert x.grad.item() == 2 * x.item()


def test_decorate_converts_all_but_the_norms():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.Linear(2, 2))
    optimizer = ol.optimizer.SGD(parameters=model.parameters())
    amp.decorate(model, optimizer, "O2", "bfloat16", excluded_layers=[model[2]])
    assert [layer.weight.dtype.name for layer in model] == ["bfloat16", "float32", "float32"]
    assert "master_weight" in optimizer.state_dict()["parameters"]["0"]


def test_the_scaler_skips_an_overflow_and_adapts():
    x = ol.to_tensor([0.0], stop_gradient=False)
    optimizer, history = ol.optimizer.SGD(1, [x]), []
    scaler = amp.GradScaler(init_loss_scaling=2**16, incr_every_n_steps=2)
    for _ in range(4):
        scaler.scale(x.astype("float16")).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        state, scaler = scaler.state_dict(), amp.GradScaler(incr_every_n_steps=2)
        scaler.load_state_dict(state)
        history.append((x.item(), state["scale"]))
    assert history == [(0, 2**15), (-1, 2**15), (-2, 2**16), (-2, 2**15)]


def test_gradients_are_unscaled_once():
    table = nn.Embedding(3, 1, sparse=True, weight_attr=nn.initializer.Constant())
    optimizer, scaler = ol.optimizer.SGD(1, table.parameters()), amp.GradScaler()
    scaler.scale(table(ol.to_tensor([1, 1])).sum()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="have been unscaled"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="has stepped"):
        scaler.step(optimizer)
    assert table.weight.tolist() == [[0], [-2], [0]]
