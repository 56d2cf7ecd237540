"""`import paddle`, its paths, and what `install` leaves as it was."""

import importlib
import pickle
import textwrap

import pytest

import oarlock as ol
from oarlock import paddle
from tests.support import run_process, run_python


def installed(code, before=""):
    start = "import oarlock.paddle\noarlock.paddle.install()\nimport paddle, pytest\n"
    return run_python(textwrap.dedent(before) + start + textwrap.dedent(code))


def test_importing_alone_changes_no_member():
    x = alias = ol.to_tensor([1.0, 3.0])
    x += 1
    assert (alias.tolist(), x.var().item(), paddle.var(x).item()) == ([2, 4], 1, 2)
    assert not hasattr(x, "exp_") and not hasattr(ol.nn.Layer, "set_dict")


def test_paddles_paths_give_the_same_objects():
    installed("""
    oarlock.paddle.install()  # A second call does nothing.
    import paddle.nn.functional as F
    from paddle import ParamAttr, nn
    from paddle.base.param_attr import ParamAttr as Same
    from paddle.io.dataloader.collate import default_collate_fn
    from paddle.nn.layer.norm import _BatchNormBase
    from paddle.optimizer.lr import LRScheduler, StepDecay
    from paddle.regularizer import L2Decay
    from paddle.tensor.math import lerp
    from paddle.utils.download import get_weights_path_from_url

    assert paddle is oarlock.paddle and F is oarlock.paddle.nn.functional and lerp is paddle.lerp
    assert Same is ParamAttr is ol.ParamAttr and nn.layer.Sigmoid is ol.nn.Sigmoid
    assert isinstance(nn.SyncBatchNorm(1), _BatchNormBase) and issubclass(StepDecay, LRScheduler)
    assert isinstance(nn.MultiHeadAttention(2, 1).q_proj, nn.Linear)
    assert paddle.distributed.ParallelEnv().nranks == 1 and paddle.version.major == "3"
    for line in "import paddle.vision.models", "from paddle import hapi", "import paddle.audio":
        with pytest.raises(ImportError, match=r"^paddle\\.\\w+ is not provided by oarlock"):
            exec(line)
    """)


@pytest.mark.parametrize("path", ["vision", "inference", "distributed.fleet", "nn.RNNTLoss"])
def test_what_is_left_out_says_so(path):
    with pytest.raises(AttributeError, match=f"paddle.{path} is not provided"):
        eval(f"paddle.{path}")
    with pytest.raises(ImportError, match=f"paddle.{path} is not provided"):
        importlib.import_module(f"oarlock.paddle.{path}")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("optimizer.Adam(amsgrad=True)", NotImplementedError, "Adam with amsgrad=True"),
        ("set_default_dtype('float64')", NotImplementedError, "default dtype"),
        ("sum(x, colour=1)", TypeError, "colour"),
        ("sum(x, axis=0, dim=0)", TypeError, "dim"),
        ("grad(x, x, None, None, False, True, only_inputs=True)", TypeError, "two values"),
        ("narrow(x, 0, 1, 2)", ValueError, "from 0 to 1"),
        ("sqrt_(x.astype('int32'))", TypeError, "int32 cannot hold float32"),
        ("distributed.spawn(print, nprocs=2)", NotImplementedError, "mpiexec -n 2"),
        ("utils.download.get_path_from_url('a/b.pd', '.')", FileNotFoundError, "save a/b.pd as"),
    ],
)
def test_what_cannot_be_honoured_raises(call, error, message):
    with pytest.raises(error, match=message):
        eval(f"paddle.{call}", {"paddle": paddle, "x": ol.ones([2])})


def test_functions_can_be_pickled():
    for function in paddle.var, paddle.exp_, paddle.nn.functional.relu:
        assert pickle.loads(pickle.dumps(function)) is function


def test_it_does_not_replace_a_paddle_that_is_in_use():
    code = "import sys, oarlock.paddle as p; sys.modules['paddle'] = sys; p.install()"
    assert "imported already" in run_process("-c", code).stderr


def test_a_model_that_writes_in_place_still_does_so(tmp_path):
    before = f"""
    def double(x):
        y = x + 0
        view = y[0]
        view *= 2
        return y
    ol.jit.save(ol.jit.to_static(double), {str(tmp_path / "m")!r}, [ol.static.InputSpec([2, 1])])
    """
    code = f"print(paddle.jit.load({str(tmp_path / 'm')!r})(paddle.ones([2, 1])).tolist())"
    assert installed(code, before) == "[[2.0], [1.0]]"


def test_a_model_with_dots_in_its_names_is_saved_for_any_program(tmp_path):
    installed(f"""
    net = paddle.nn.Sequential(("block.0.", paddle.nn.Linear(1, 1, bias_attr=False)))
    net[0].weight.set_value(paddle.full([1, 1], 3))
    paddle.jit.save(net, {str(tmp_path / "m")!r}, [paddle.static.InputSpec([1])])
    """)
    net = ol.jit.load(tmp_path / "m")
    assert (list(net.state_dict()), net(ol.ones([1])).tolist()) == (["block.0..weight"], [3])


def test_oarlocks_own_layers_and_gradients_give_what_they_gave():
    before = """
    def results():
        ol.seed(0)
        nn = ol.nn
        layers = nn.LSTM(4, 4), nn.TransformerEncoderLayer(4, 2, 8), nn.Conv1D(3, 3, 2)
        layers += nn.BatchNorm1D(3), nn.GroupNorm(1, 3), nn.AvgPool1D(2)
        found = []
        for layer in layers:
            x = ol.randn([2, 3, 4])
            x.stop_gradient = False
            traced = ol.jit.to_static(layer.forward, [ol.static.InputSpec([None, 3, 4])])
            for call in layer, traced:
                y = call(x)[0]
                found += y.tolist(), ol.grad(ol.sum(ol.sin(y)), x)[0].tolist()
        return found
    expected = results()
    """
    installed("assert results() == expected", before)


def test_a_static_program_trains():
    installed("""
    import numpy as np
    paddle.enable_static()
    ids = paddle.static.data("ids", [-1, 2], "int64")
    rows = paddle.static.nn.embedding(ids, (5, 3))
    y = paddle.static.nn.fc(rows, 1)
    alias = y
    y += 1
    loss = (y - 3).square().mean()
    paddle.optimizer.SGD(0.1).minimize(loss)
    run = paddle.static.Executor().run
    run(paddle.static.default_startup_program())
    for _ in range(100):
        found = run(feed={"ids": np.array([[0, 1], [2, 4]])}, fetch_list=[alias])[0]
    np.testing.assert_allclose(found, [[2], [2]], 1e-2)
    """)


def test_a_programs_auc_counts_every_run():
    with ol.static.program_guard(main := ol.static.Program(), startup := ol.static.Program()):
        scores, labels = ol.static.data("p", [-1, 2]), ol.static.data("y", [-1, 1], "int64")
        areas = paddle.static.auc(scores, labels)[:2]
    with ol.static.scope_guard(ol.static.Scope()):
        (run := ol.static.Executor().run)(startup)
        found = [
            run(main, {"p": ol.to_tensor([[0, p], [0, q]]), "y": ol.to_tensor([[1], [0]])}, areas)
            for p, q in [(0.9, 0.5), (0.5, 0.7)]
        ]
    # Of the four pairs in all, two are in order and one is tied.
    assert [list(map(float, item)) for item in found] == [[1, 1], [0.625, 0]]


def test_a_script_runs_with_its_arguments_its_neighbours_and_spawned_workers(tmp_path):
    (tmp_path / "rows.py").write_text(
        "import paddle\n"
        "class Rows(paddle.io.Dataset):\n"
        "    def __len__(self): return 2\n"
        "    def __getitem__(self, i): return paddle.to_tensor([0.0, 2 * i]).var()\n"
    )
    (script := tmp_path / "train.py").write_text(
        "import multiprocessing, sys, paddle, rows\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.set_start_method('spawn')\n"
        "    loader = paddle.io.DataLoader(rows.Rows(), batch_size=2, num_workers=1)\n"
        "    print(sys.argv[1:], [batch.tolist() for batch in loader])\n"
        "    sys.exit(3)\n"
    )
    result = run_process("-m", "oarlock.paddle", script, "--epochs", 2)
    assert (result.stdout, result.returncode) == ("['--epochs', '2'] [[0.0, 2.0]]\n", 3)
    assert "there is no file" in run_process("-m", "oarlock.paddle", tmp_path / "none.py").stderr
