"""Names as people type them, and text from plugins and files, which must stay text."""

import json

import pytest
from click.testing import CliRunner

import oarlock as ol
from oarlock import plugin, testing
from oarlock_cli import main
from oarlock_cli._bench import plot
from oarlock_cli._bench.measure import Result
from tests.support import install_plugins, new_backend, run_process, run_python

TEXT = '[bold]\x1b]0;x\x07\r\x9b2J\u202e\ud800"$^$[/nothing]'
ESCAPED = r'[bold]\x1b]0;x\x07\r\x9b2J\u202e\ud800"$^$[/nothing]'


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, color=True)


def test_any_case_and_stray_spaces_in_the_api():
    x = ol.zeros([1], " Float64\t", device=" CPU : 0 ")
    assert (x.dtype, x.place) == (ol.float64, ol.CPUPlace())
    with ol.use_backend(" NumPy_Ref "):
        assert ol.get_backend() == "numpy_ref"
    with (
        ol.use_backend(new_backend().name.upper(), fallback=" Error\n"),
        pytest.raises(ol.NoKernelError),
    ):
        x + x
    with pytest.raises(ValueError, match="already a backend named 'cpu_cpp'"):
        plugin.registry.backend("CPU_cpp")


def test_any_case_and_stray_spaces_in_variables():
    code = """
        from oarlock import introspect
        from oarlock._dispatch import choice
        states = {item.name: item.state for item in introspect.backends()}
        policy = choice.chosen_policy(choice.Choice(None, None), "cpu")
        print(ol.get_backend(), policy, ol.get_num_threads(), states["cuda"], states["cpu_cpp"])
    """
    printed = run_python(
        code,
        OARLOCK_BACKEND=" NumPy_Ref\r",
        OARLOCK_FALLBACK=" WARN ",
        OARLOCK_NUM_THREADS=" 3 ",
        OARLOCK_DISABLE_PLUGINS=" other, CUDA ",
        OARLOCK_CPU_ISA=" Baseline ",
    )
    assert printed == "numpy_ref warn 3 disabled available"


@pytest.mark.parametrize(
    "command",
    [["explain", "--shape", " (2, 3) ", "--backend"], ["check", "--op=add", "--quick", "--jobs=0"]],
)
def test_any_case_and_stray_spaces_in_commands(command):
    result = invoke(*command, " NumPy_Ref ", "--dtype", " INT8 ", "--json")
    assert result.exit_code == 0 and json.loads(result.stdout)["backend"] == "numpy_ref"


@pytest.mark.parametrize("shape", ["1,024", "2,500x3", "2x", "2.5"])
def test_a_shape_is_not_guessed(shape):
    assert "--shape must be lengths" in invoke("explain", "--shape", shape).stderr


def test_a_plugins_text_in_the_listing_and_errors(tmp_path):
    install_plugins(
        tmp_path,
        broken=f"raise ValueError({TEXT!r})",
        odd=f"registry.backend('a', unavailable={TEXT!r}); "
        f"registry.backend('b', details={{'key': {TEXT!r}}})",
    )

    def output(*arguments):
        result = run_process("-m", "oarlock_cli", *arguments, PYTHONPATH=str(tmp_path))
        return result.stdout + result.stderr

    assert output("backends").count(ESCAPED) == 3
    assert TEXT in [item["reason"] for item in json.loads(output("backends", "--json"))]
    assert ESCAPED in output("explain", "--backend", "a")


def test_a_plugins_text_in_explanations_warnings_and_checks():
    def fail(x):
        raise ValueError(TEXT)

    backend = new_backend()
    backend.kernel("add", decline=lambda x, y: TEXT)(lambda x, y: x + y)
    backend.kernel("exp", dtypes="float32")(fail)
    backend.compilations[TEXT] = lambda: fail(0)
    assert ESCAPED in invoke("explain", "--backend", backend.name).stdout
    assert invoke("check", backend.name, "--compile-only").stdout.count(ESCAPED) == 2
    assert ESCAPED in repr(testing.check_backend(backend.name, ops="exp", quick=True, jobs=0))
    with ol.use_backend(backend.name, fallback="warn"), pytest.warns() as caught:
        ol.ones(1) + 1
    assert any(ESCAPED in str(item.message) for item in caught)


@pytest.mark.parametrize("name", ["$x^$", "a\x1b[2J", "[bold]a", 'a"b', "a\n", "../a"])
def test_names_of_backends_places_and_ops_are_words(name, tmp_path, monkeypatch):
    """So plots, traces, profiles and generated packages may hold them as they are."""

    def declaration(x: ol.Tensor) -> ol.Tensor: ...

    declaration.__name__ = name
    with pytest.raises(ValueError, match="must be a word"):
        plugin.registry.backend(name)
    with pytest.raises(ValueError, match="must be a word"):
        plugin.registry.backend("unused", place=f"{name}b")
    with pytest.raises(TypeError, match="declared by a `def`"):
        new_backend().op(dtypes="float32", reference=lambda x: x)(declaration)
    monkeypatch.chdir(tmp_path)
    assert "must be a word" in invoke("new-backend", name).stderr


def test_a_files_text_in_a_comparison(tmp_path):
    case = {"name": TEXT, "dtype": TEXT, "seconds": 1, "peers": {}}
    (path := tmp_path / "run.json").write_text(json.dumps([case]))
    assert invoke("bench", "--compare", str(path), str(path)).stdout.count(ESCAPED) == 2


def test_an_ops_name_in_another_script_in_plots_and_traces(tmp_path):
    def _größe_λ(x: ol.Tensor) -> ol.Tensor: ...

    backend = new_backend()
    function = backend.op(dtypes="float32", reference=lambda x: abs(x), kernel=lambda x: abs(x))(
        _größe_λ
    )
    name, x = f"{backend.name}._größe_λ", ol.ones(3)
    (folder := tmp_path / 'a "$b^$" ü').mkdir()
    with ol.profile() as recording:
        function(x)
    recording.export_chrome_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text("ascii"))["traceEvents"]
    assert [(event["name"], event["cat"]) for event in events] == [(name, backend.name)]

    results = [
        Result(name, name, (size,), "float32", backend.name, False, 1e-6 * size, 0, 1, None, {})
        for size in (16, 64)
    ]
    plot.draw(results, plot.Limits(1, 1), folder / "times.svg")
    assert f"{name}, float32" in (folder / "times.svg").read_text("utf-8")
