"""`oarlock bench` checks what it times, and reports what ran."""

import json
import os

import numpy as np
import pytest
from click.testing import CliRunner

import oarlock as ol
from oarlock import introspect
from oarlock_cli import main
from oarlock_cli._bench import command, load, suites
from oarlock_cli._bench.cases import op_case
from oarlock_cli._bench.libraries import OURS, DTypeName, Library
from oarlock_cli._bench.measure import PeerResult, _check_ours, _check_peer, _difference
from oarlock_cli._bench.worker import Session, WorkerError
from oarlock_cli._samples import USUAL_SHAPES, typical_call
from tests.support import DTYPES, new_backend


class InProcess(Session):
    """A Worker without the seconds that starting a process takes."""

    def ask(self, method, *arguments):
        try:
            with np.errstate(all="ignore"):
                return getattr(self, method)(*arguments)
        except Exception as error:
            raise WorkerError(str(error)) from error

    def close(self):
        pass


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(command, "Worker", InProcess)
    monkeypatch.setattr(command, "installed_peers", lambda place: ["numpy", "torch"])
    chosen = ol.get_backend()
    yield lambda words: CliRunner().invoke(
        main, f"bench {words} --rounds 1", catch_exceptions=False
    )
    ol.set_backend(chosen)


def test_the_json(bench):
    add, product = json.loads(bench("add matmul --shape 30x20 --dtype float64 --json").stdout)
    assert (add["op"], add["shape"], add["backend"]) == ("add", [30, 20], "cpu_cpp")
    assert product["operand_shapes"] == [[30, 20], [20, 30]]
    assert product["result_shapes"] == [[30, 30]]
    assert add["gb_per_s"] == pytest.approx(3 * 600 * 8 / add["seconds"] / 1e9)
    assert product["gflop_per_s"] == pytest.approx(2 * 30 * 20 * 30 / product["seconds"] / 1e9)
    numpy = add["peers"]["numpy"]
    assert numpy["ratio"] == pytest.approx(numpy["seconds"] / add["seconds"])


def test_with_no_options():
    table = CliRunner().invoke(main, "bench", catch_exceptions=False).stdout
    assert all(word in table for word in ("GB/s", "GFLOP/s", "spread", "numpy", "geometric mean"))


def test_a_fallback_shows(bench):
    assert "cpu_cpp (fallback)" in bench(f"exp --shape 8 --backend {new_backend().name}").stdout


@pytest.mark.parametrize(
    ("op", "asked", "used", "shapes"),
    [
        ("conv2d", "1024x1024", "2x2x19x19", "2x2x19x19, 3x2x3x3, 3 -> 2x3x19x19"),
        ("eigh", "9x4", "4x4", "4x4 -> 4, 4x4"),
        ("arange", "9x4", "36", "-> 36"),
    ],
)
def test_a_shape_that_the_op_cannot_take(bench, op, asked, used, shapes):
    result = bench(f"{op} --shape {asked}")
    assert f"{op} has no sample of shape {asked}, so it takes {used} instead" in result.stderr
    assert f"{op} {used}  {shapes}  " in result.stdout and asked not in result.stdout
    (entry,) = json.loads(bench(f"{op} --shape {asked} --json").stdout)
    assert "x".join(map(str, entry["shape"])) == used


def test_every_op_takes_a_usual_shape_as_it_is():
    alike = [(12,) * len(shape) for shape in USUAL_SHAPES]
    for info in introspect.ops():
        assert "." in info.name or typical_call(info, None, alike).shape in alike, info.name
    assert op_case("conv2d", USUAL_SHAPES, None).name == "conv2d 8x64x56x56"


@pytest.mark.parametrize(
    "words",
    [
        "conv2d --shape 8x64x56x56",
        "conv2d_weight_grad --shape 8x4x56x56 --dtype float64",
        "solve --shape 400x400 --dtype float64",
    ],
)
def test_long_sums_get_their_declared_tolerance(bench, words):
    result = bench(f"{words} --json")
    assert result.exit_code == 0 and "no sample" not in result.stderr, result.stderr
    assert json.loads(result.stdout)[0]["peers"]["torch"]["problem"] is None


def slightly_off(function, position=0):
    def kernel(*operands, **attributes):
        with ol.use_backend("numpy_ref"):
            returned = function(*(ol.asarray(item) for item in operands), **attributes)
        arrays = [item.numpy() for item in (returned if position else [returned])]
        arrays[position].flat[-1] *= 1.01
        return tuple(arrays) if position else arrays[0]

    return kernel


@pytest.mark.parametrize(
    ("op", "shape", "position"),
    [("conv2d", "2x64x9x9", 0), ("softmax", "2x4096", 0), ("eigh", "5x5", 1)],
)
def test_one_wrong_element_is_caught(bench, op, shape, position):
    backend = new_backend()
    backend.kernel(op, dtypes=["float32"])(slightly_off(introspect.find_op(op).function, position))
    result = bench(f"{op} --shape {shape} --backend {backend.name}")
    assert result.exit_code == 1 and not result.stdout
    assert "differs from the reference's, so it was not timed" in result.stderr


def test_a_wrong_kernel_is_caught_in_a_suite_and_in_a_plugins_op(bench):
    backend = new_backend()
    backend.kernel("add")(lambda x, y: x - y)

    @backend.op(dtypes="float32", kernel=lambda x: x * 3, expected=[({"x": [1.0]}, [2])])
    def twice(x: ol.Tensor) -> ol.Tensor: ...

    @backend.op(dtypes="float32", kernel=lambda x: x + (x.size == 123), reference=lambda x: x)
    def same(x: ol.Tensor) -> ol.Tensor: ...

    for words in ("--suite small", f"{twice.__name__} --shape 4", f"{same.__name__} --shape 123"):
        result = bench(f"{words} --backend {backend.name}")
        assert result.exit_code == 1 and not result.stdout
        assert "the result differs from the reference's" in result.stderr


def test_a_wrong_kernel_is_caught_among_the_everyday_calls(bench):
    backend = new_backend()
    backend.kernel("take")(lambda x, indices, axis: np.take(x, indices * 0, axis))
    result = bench(f"--suite everyday-odd --backend {backend.name}")
    assert result.exit_code == 1 and "a[s, :50]: the result differs" in result.stderr


def test_every_case_runs_and_the_peers_do_the_same_work():
    cases = [
        op_case(info.name, [(6, 5)], None) for info in introspect.ops() if "." not in info.name
    ]
    ours, *peers = (InProcess(name, "cpu_cpp", "cpu") for name in (OURS, "numpy", "torch"))
    cases += [*suites.small(), *suites.small(odd=True), *suites.large(odd=True)]
    for case in [*cases, *suites.everyday(odd=True)]:
        inputs = case.make_inputs()
        _, results = _check_ours(case, ours, inputs)
        for name, peer in zip(("numpy", "torch"), peers, strict=True):
            is_known = case.expressions[name] is not None
            verdict = _check_peer(case, name, peer, inputs, results)
            assert (verdict == PeerResult()) == is_known, (case.name, name, verdict)
        assert case.expressions["numpy"] or not hasattr(np, case.op), case.name


@pytest.mark.parametrize("name", [OURS, "numpy", "torch"])
def test_every_dtype_reaches_each_library_and_comes_back(name):
    library = Library(name)
    for dtype in DTYPES:
        array = ol.asarray([0, 1, 200]).astype(dtype).numpy()
        adopted = library.adopt(array, "cpu")
        assert adopted.dtype == library.adopt(DTypeName(dtype.name), "cpu")
        (back,) = library.read(adopted)
        assert (back.dtype, back.tobytes()) == (array.dtype, array.tobytes())


def test_peers_in_bfloat16_and_why_any_is_left_out(bench):
    result = bench("matmul randn prod --shape 64x64 --dtype bfloat16 --json")
    product, random, total = (item["peers"] for item in json.loads(result.stdout))
    assert product["torch"]["ratio"] and random["torch"]["ratio"]
    assert product["numpy"]["note"] == "gives float32, not bfloat16"
    assert "Unsupported dtype" in random["numpy"]["problem"]
    assert "gives another result, with" in total["numpy"]["problem"]
    assert "paddle was not timed: it is not installed" in result.stderr


def test_a_peers_small_values_must_agree_too():
    ours = np.full(4096, 1 / 4096, np.float32)
    assert _difference(ours * 1.001, ours) is None
    assert _difference(ours * 0, ours) == "with 0 for our 0.000244141"


@pytest.mark.parametrize(
    ("idle", "ours", "threads", "share"),
    [(1, 3, 4, 0), (0, 2, 4, 0.5), (1, 1, 2, 0), (0, 1, 2, 0.5), (0, 4, 16, 0)],
)
def test_the_share_that_other_processes_took(idle, ours, threads, share):
    before, after = load.Usage(4, 100, 50, 7), load.Usage(4, 104, 50 + idle, 7 + ours)
    assert load.busy_share(before, after, threads) == share
    assert load.busy_share(before, before, threads) is None


@pytest.mark.parametrize("is_busy", [False, True])
def test_a_busy_machine_gets_a_warning(bench, monkeypatch, is_busy):
    class Statistics:
        ticks = 0

        def read_text(self):
            self.ticks += 10**6
            row = f"{self.ticks * is_busy} 0 0 {self.ticks * (not is_busy)} 0 0 0 0 0 0"
            cores = (f"cpu{core} {row}" for core in os.sched_getaffinity(0))
            return "\n".join(["cpu 1 1 1 1 1 1 1 1", *cores, "intr 5"])

    monkeypatch.setattr(load, "_STATISTICS", Statistics())
    result = bench("add --shape 4 --json")
    assert ("too busy to time" in result.stderr) == is_busy
    assert json.loads(result.stdout)[0]["busy"] == pytest.approx(float(is_busy), abs=0.01)


def test_a_named_backend_is_compared_with_cpu_cpp():
    words = "bench exp --shape 8 --rounds 1 --json --backend numpy_ref"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "installed_peers", lambda place: [])
        (entry,) = json.loads(CliRunner().invoke(main, words, catch_exceptions=False).stdout)
    baseline = entry["peers"]["cpu_cpp"]
    assert entry["backend"] == "numpy_ref"
    assert baseline["ratio"] == pytest.approx(baseline["seconds"] / entry["seconds"])
