"""`oarlock run`: what it is given, what it saves, and what it refuses."""

import io
import os

import numpy as np
import onnx
import pytest

import oarlock as ol
from tests.cli.models import as_json, error_of, invoke, write_model
from tests.support import new_backend, run_process

SUM = "(float[n, 2] x, float[n, ?] y) => (float[n, 2] sum, float[n, ?] log) { sum = Add(x, y) log = Log(y) }"  # noqa: E501
X, Y = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([[1], [0], [1]])


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.save("a=b.npy", np.asfortranarray(X.astype(">f4")))
    np.savez("both.npz", x=X, y=Y)
    return write_model(tmp_path, SUM).name


@pytest.mark.parametrize(
    "words",
    [
        "--input x=x.npy --input y=y.npy",
        "y.npy x.npy",
        "a=b.npy -i y=[[1],[0],[1]]",
        "x=a=b.npy y=both.npz",
        "--input both.npz --length n=3 --backend numpy_ref --device cpu",
    ],
)
def test_ways_to_give_inputs(model, words):
    report = as_json("run", model, *words.split(), "--save", "out.npz")
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["sum"], X + Y)
    assert not any(item["made_up"] for item in report["inputs"])
    assert report["backend"] == ("numpy_ref" if "numpy_ref" in words else "cpu_cpp")
    total, log = report["outputs"]
    assert (total["shape"], total["min"], total["max"]) == ([3, 2], 2, 7)
    assert total["mean"] == pytest.approx(25 / 6)
    assert (log["not_finite"], log["first"], log["max"]) == (1, [0, None, 0], 0)


@pytest.mark.parametrize(
    ("words", "shapes"),
    [
        ("x.npy", [[3, 2], [3, 1]]),
        ("--length n=5 --dim y.1=2", [[5, 2], [5, 2]]),
        ("--length x.0=0", [[0, 2], [0, 1]]),
        ("--shape y=4x2", [[4, 2], [4, 2]]),
    ],
)
def test_the_rest_is_made_up_to_suit(model, words, shapes):
    assert [item["shape"] for item in as_json("run", model, *words.split())["inputs"]] == shapes


def test_the_text_and_a_folder_of_outputs(model):
    result = invoke("run", model, "y.npy", "--output", "new/folder")
    assert "made up: random" in result.stdout and "new/folder/sum.npy" in result.stdout
    assert "1 values of the output 'log' are NaN or infinite" in result.stderr
    assert np.load("new/folder/log.npy").tolist() == [[0], [-np.inf], [0]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("z=x.npy", "the model takes 'x', 'y', and has no input 'z'"),
        ("x=y.npy", "the input 'x' must be float32[n, 2], but y.npy has shape 3x1"),
        ("x=absent.npy", "cannot read absent.npy: No such file"),
        ("x=.", "must be a file, a number or a list"),
        ("x=./", "Is a directory"),
        ("x=1e99", "cannot be 1e99"),
        ("x=[[1,2],[3]]", "must be a file, a number or a list"),
        ("x.npy x.npy", "'x' is given twice"),
        ("both.npz a=b.npy", "no input left for a=b.npy"),
        ("x.npy y=[[1],[2]]", "where n is 3"),
        ("x.npy --length n=4", "'n' is given as both 3 and 4"),
        ("x.npy --shape x=4x2", "two shapes, 3x2 and 4x2"),
        ("--length m=4", "no open length 'm'; it has 'n', 'y.1'"),
        ("--length n=-1", "a name and a whole number"),
        ("--length n=99999999999999", "allocate"),
        ("--length y.1=7", "y, float32[n, ?], 1x7, made up"),
        ("--shape 3x2", "--shape must name an input"),
        ("--shape x=3x3", "but --shape gives 3x3"),
        ("--device moon", "moon"),
        ("--backend cpu", "unknown backend"),
        ("-o out.npy", "cannot hold 2 outputs"),
        ("-o model.onnx", "a file is in the way"),
        ("both.npz -o both.npz", "would replace both.npz"),
    ],
)
def test_bad_options(model, words, message):
    assert message in error_of("run", model, *words.split())


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"1,2\n3,4\n", "no .npy or .npz file"),
        (npy(X)[:-1], "cut short or damaged"),
        (npy(X)[:20], "cut short or damaged"),
        (npy(X).replace(b"(3, 2), }          ", b"(99999999999, 2), }"), "cut short or damaged"),
        (npy(X).replace(b"), }", b" , }"), "cut short or damaged"),
        (b"PK\3\4", "cut short or damaged"),
        (npy(np.array([{}])), "holds Python objects"),
        (npy(X.astype("f8")), "must be float32[n, 2], but bad.npy holds float64"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_bad_array_is_named(model, tmp_path, data, message):
    (tmp_path / "bad.npy").write_bytes(data)
    error = error_of("run", model, "x=bad.npy")
    assert message in error and "bad.npy" in error


@pytest.mark.parametrize("command", ["run", "bench", "explain"])
def test_a_bad_model_is_named(model, tmp_path, command):
    assert "'absent.onnx': No such file" in error_of(command, "absent.onnx")
    assert "it is a folder" in error_of(command, tmp_path)
    for data, cause in {
        b"": "it is empty",
        (tmp_path / model).read_bytes()[:50]: "it is cut short",
        b"version https://git-lfs.github.com/spec/v1\n": "it is a Git LFS pointer",
    }.items():
        (tmp_path / "bad").write_bytes(data)
        assert f"cannot load bad: {cause}" in error_of(command, "bad")
    write_model(tmp_path, "(float x) => (float z) { y = Odd(x) z = Odder(y) }")
    error = error_of(command, model)
    assert "Odd " in error and "Odder " in error


def test_without_the_onnx_package(model):
    code = "import sys; sys.modules['onnx'] = None; import oarlock_cli; oarlock_cli.main()"
    error = run_process("-c", code, "run", model).stderr
    assert error == "Error: a model needs the onnx package: pip install 'oarlock[onnx]'\n"


def test_a_models_names_steer_neither_the_terminal_nor_files(tmp_path):
    names = ["../up", str(tmp_path / "root"), "..", "file", "FILE", "a\x1b[2J\nb", "n" * 300]
    text = "\x1b]0;x\x07\u202e\nforged"
    value = onnx.helper.make_tensor_value_info
    nodes = [onnx.helper.make_node("Neg", [text], [name]) for name in names]
    outputs = [value(name, 1, [text]) for name in names]
    graph = onnx.helper.make_graph(nodes, text, [value(text, 1, [text])], outputs)
    onnx.save(onnx.helper.make_model(graph), model := tmp_path / "model.onnx")
    for words in (["run", "-o", tmp_path / "out"], ["explain"], ["run", "--length", "a=1"]):
        output = invoke(*words, model).output
        assert r"\x1b]0;x\x07\u202e\nforged" in output
        assert not set(output) & set("\x1b\x07\u202e") and "\nforged" not in output
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "out"]
    files = os.listdir(tmp_path / "out")
    assert len({name.lower() for name in files}) == len(names)
    invoke("run", model, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        assert sorted(f"{name}.npy" for name in saved) == sorted(files)


def test_bfloat16_sequences_optionals_and_stored_inputs(tmp_path):
    model = write_model(
        tmp_path,
        """(bfloat16[2] x, seq(float[2]) items, optional(float[2]) extra, float[2] w)
        => (bfloat16[2] same, seq(float[2]) more, bool has) {
            same = Identity(x) more = SequenceInsert(items, w) has = OptionalHasElement(extra) }""",
        w=np.float32([5, 6]),
    )
    np.save(tmp_path / "x.npy", np.float32([1.5, 3]))
    report = as_json("run", model, tmp_path / "x.npy", "items=7", "-o", tmp_path / "out")
    found = {item["name"]: item["first"] for item in report["outputs"]}
    assert found == {"same": [1.5, 3], "more.0": [7, 7], "more.1": [5, 6], "has": [False]}
    assert np.load(tmp_path / "out/same.npy").tolist() == [1.5, 3]
    report = as_json("run", model, "w=8,9", "extra=0")
    assert [item["first"] for item in report["outputs"][2:]] == [[8, 9], [True]]


def test_a_fallback_shows_and_follows_the_policy(model):
    words = "run", model, "--backend", new_backend().name
    assert "with fallbacks for add, log" in invoke(*words).stdout
    with ol.use_backend(None, fallback="warn"):
        assert "Warning: add falls back to cpu_cpp" in invoke(*words).stderr
    with ol.use_backend(None, fallback="error"):
        assert "add: nothing can run this call" in error_of(*words)
