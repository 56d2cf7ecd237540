"""Models of format version 1, which every release must open. Add files, and never change one."""

import json
from pathlib import Path

import pytest

import oarlock as ol
from oarlock import static
from oarlock._formats.nodes import _INTRINSICS
from tests.formats import kept_ops
from tests.formats.saved_models import FEED, PARTS, OpenLengths
from tests.support import DTYPES, REFRESH, assert_close, leaf

KEPT = Path(__file__).with_name("version_1")


def test_every_kind_of_node_and_value_still_runs():
    with static.scope_guard(static.Scope()):
        program, _, fetches = static.load_inference_model(KEPT / "nodes")
        results = static.Executor().run(program, {"x": FEED}, fetches)
    expected = [result for part in PARTS for result in part(leaf(FEED))]
    for result, wanted in zip(results, expected, strict=True):
        assert_close(ol.asarray(result), wanted.detach())


def test_a_saved_layer_still_runs():
    loaded, layer = ol.jit.load(KEPT / "layer"), OpenLengths()
    assert list(loaded.state_dict()) == ["weight", "offset"]
    for shape in ([2, 3], [4, 1]):
        arguments = [ol.randn(shape)], ol.randn(shape[:1])
        found, wanted = loaded(*arguments), layer(*arguments)
        assert_close(found["y"].detach(), wanted["y"].detach())
        assert (found["rest"][0].tolist(), found["rest"][1]) == (list(range(shape[1] + 1)), None)


def test_a_saved_onnx_loop_still_runs():
    grown, sums = ol.jit.load(KEPT / "loop")(ol.asarray([1.0, 2]), ol.asarray(2))
    assert (grown.tolist(), sums.tolist()) == ([1, 2, 0, 0, 1, 2], [[3], [6]])


def test_a_saved_assumption_is_still_checked():
    layer = ol.jit.load(KEPT / "squeeze")
    assert layer(ol.ones([3, 1])).shape == (3,)
    with pytest.raises(ValueError, match="the branch that this run takes was left out"):
        layer(ol.ones([3, 2]))


def test_a_released_program_runs_as_a_layer():
    results = ol.jit.load(KEPT / "nodes")(ol.to_tensor(FEED))
    expected = [result for part in PARTS for result in part(leaf(FEED))]
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result.detach(), wanted.detach())


@pytest.mark.parametrize("path", kept_ops.files(), ids=lambda path: path.stem)
def test_every_op_keeps_its_arguments_and_results(path):
    """Loading compares each output with the dtype and rank that the file gives."""
    _, _, fetches = static.load_inference_model(path.with_suffix(""))
    document = json.loads(path.read_text())
    shapes = {item["id"]: item["shape"] for node in document["nodes"] for item in node["outputs"]}
    assert [list(item.shape) for item in fetches] == [shapes[key] for key in document["fetches"]]


def test_every_op_is_in_a_kept_file():
    assert kept_ops.missing() == [], f"run `{REFRESH}`"


def test_the_kept_files_hold_all_that_the_format_has():
    texts = [path.read_text() for path in KEPT.glob("*.json")]
    documents = list(map(json.loads, texts))
    kept = {name for document in documents for name in document["op_versions"]}
    assert not set(_INTRINSICS) - kept, "keep a file of these, from `save_parts`"
    stored = {name for document in documents for name in document["tensors"].values()}
    assert stored == {dtype.name for dtype in DTYPES}
    for form in "value tensor tuple slice ellipsis complex float".split():
        assert any(f'{{"{form}":' in text for text in texts), form
    assert any(document["offsets"] for document in documents)
