"""Choosing a backend, falling back, `explain` and `profile`."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import assert_values, new_backend, run_process, run_python

X = ol.ones([2, 2])


def ran(function):
    with ol.profile() as recording:
        function()
    return {(row.op, row.backend, row.fallbacks > 0) for row in recording.rows}


@pytest.fixture
def mine():
    """A backend whose only kernel is a float32 `add` that gives itself away."""
    backend = new_backend()
    backend.kernel("add", dtypes=["float32"])(lambda x, y: x + y + 100)
    return backend


def test_a_backend_runs_only_while_chosen(mine):
    assert ran(lambda: X + X) == {("add", "cpu_cpp", False)}
    with ol.use_backend(mine.name):
        assert ol.get_backend() == ol.explain("add", X, X).backend == mine.name
        assert (X + X)[0, 0] == 102
    ol.set_backend(mine.name)
    try:
        assert (X + 1)[0, 0] == 102
    finally:
        ol.set_backend(None)
    assert (X + X)[0, 0] == 2


def test_scopes_belong_to_their_thread_and_task(mine):
    with ol.use_backend(mine.name), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (X + X)[0, 0].item()).result() == 2

    async def add_on(name):
        with ol.use_backend(name):
            await asyncio.sleep(0)
            return (X + X)[0, 0].item()

    async def both():
        return await asyncio.gather(add_on(mine.name), add_on("numpy_ref"))

    assert asyncio.run(both()) == [102, 2]


@pytest.fixture
def rare():
    """An op that only its reference computes."""

    @new_backend().op(dtypes="float32", reference=lambda x: x)
    def rare(x: ol.Tensor) -> ol.Tensor: ...

    return rare


def test_fallbacks_go_to_cpu_cpp_and_then_numpy_ref(mine, rare):
    with ol.use_backend(mine.name):
        assert ran(lambda: X * X) == {("multiply", "cpu_cpp", True)}
        assert ran(lambda: rare(X)) == {(rare.__name__, "numpy_ref", True)}


def test_the_error_policy_lists_the_kernels_that_exist(mine, rare):
    with ol.use_backend(mine.name, fallback="error"):
        assert (X.T + 1).shape == (2, 2)
        assert ol.explain(ol.multiply, X, X).backend is None
        with pytest.raises(ol.NoKernelError, match=r"(?s)multiply.*cpu_cpp: bool, int8.*numpy_ref"):
            X * X
    with ol.use_backend(None, fallback="error"), pytest.raises(ol.NoKernelError, match="float32"):
        rare(X)


def test_the_warn_policy_warns_once_for_each_op(mine):
    with ol.use_backend(mine.name, fallback="warn"), pytest.warns(ol.FallbackWarning) as caught:
        for _ in range(3):
            ol.exp(X * X + X)
    assert [str(item.message).split(":")[0] for item in caught] == [
        "multiply falls back to cpu_cpp",
        "exp falls back to cpu_cpp",
    ]
    assert caught[0].filename == __file__


def test_a_decomposition_comes_before_a_fallback_if_all_its_parts_are_there(mine):
    with ol.use_backend(mine.name):
        assert ran(lambda: F.linear(X, X, X[0])) == {("linear", "cpu_cpp", True)}
        assert "needs matmul in float32" in repr(ol.explain(F.linear, X, X, X[0]))
        mine.kernel("matmul")(lambda x, y: x @ y)
        assert ran(lambda: F.linear(X, X, X[0])) == {
            ("matmul", mine.name, False),
            ("add", mine.name, False),
        }
        assert ol.explain(F.linear, X, X, X[0]).backend == mine.name


def test_a_predicate_declines_call_by_call(mine):
    mine.kernel("exp", decline=lambda x: "wants a vector" if len(x.shape) != 1 else None)(
        lambda x: x * 0
    )
    with ol.use_backend(mine.name):
        assert [ol.exp(x).sum().item() > 0 for x in (X[0], X, X[0])] == [False, True, False]
        explanation = ol.explain("exp", X)
    assert explanation.backend == "cpu_cpp"
    assert [(item.backend, item.wins) for item in explanation.candidates] == [
        (mine.name, False),
        ("cpu_cpp", True),
        ("numpy_ref", False),
    ]
    assert "declined: wants a vector" in str(explanation)


def test_explain_runs_nothing():
    calls = []
    backend = new_backend()
    backend.kernel("add")(lambda x, y: calls.append("add"))
    backend.kernel("astype")(lambda x, dtype: calls.append("astype"))
    integers = ol.arange(2)
    with ol.use_backend(backend.name):
        explanation = ol.explain("add", X, integers)
    assert (explanation.backend, explanation.dtype, calls) == (backend.name, "float32", [])
    assert [other.op for other in explanation.others] == ["astype"]
    assert ol.explain("reshape", X, [4]).backend == ol.explain("exp", X[:0]).backend == "core"


def test_profile(tmp_path):
    with ol.profile() as outer:
        X + X
        with ol.profile() as inner:
            assert_values((X + X).sum(), 8)
    X + X
    assert {row.op: row.calls for row in outer.rows} == {"add": 2, "sum": 1}
    assert {row.op: row.calls for row in inner.rows} == {"add": 1, "sum": 1}
    assert all(row.seconds > 0 for row in outer.rows) and "cpu_cpp" in str(outer)
    outer.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(item["name"], item["ph"]) for item in events] == [
        ("add", "X"),
        ("add", "X"),
        ("sum", "X"),
    ]


def test_mistyped_names_get_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'cpu_cpp'"):
        ol.set_backend("cpu_cp")
    with pytest.raises(ValueError, match="did you mean 'error'"):
        ol.set_backend("cpu_cpp", fallback="eror")
    with pytest.raises(ValueError, match="did you mean 'matmul'"):
        ol.explain("matmull", X, X)


def test_environment_variables():
    code = """
        @ol.plugin.registry.backend("mine").op(dtypes="float32", reference=lambda x: x)
        def rare(x: ol.Tensor) -> ol.Tensor: ...

        print(ol.get_backend(), ol.get_num_threads(), ol.explain(rare, ol.ones(2)).backend)
    """
    assert (
        run_python(code, OARLOCK_BACKEND="numpy_ref", OARLOCK_NUM_THREADS="5")
        == "numpy_ref 5 numpy_ref"
    )
    assert run_python(code, OARLOCK_FALLBACK="error", OARLOCK_NUM_THREADS="1") == "cpu_cpp 1 None"


@pytest.mark.parametrize("name", ["BACKEND", "FALLBACK", "NUM_THREADS", "CPU_ISA"])
def test_a_bad_environment_variable_is_named(name):
    variables = {f"OARLOCK_{name}": "bogus"}
    result = run_process("-c", "import oarlock; oarlock.ones(1)", **variables)
    assert result.returncode == 1
    assert f"OARLOCK_{name}" in result.stderr.splitlines()[-1] and "bogus" in result.stderr
