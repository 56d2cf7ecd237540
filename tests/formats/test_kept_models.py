"""Models of format version 1, which every release must open. Add files, and never change one."""

import json
from pathlib import Path

import oarlock as ol
from oarlock import static
from oarlock._declare.catalog import OPS
from oarlock._formats.nodes import _INTRINSICS
from tests.formats.saved_models import FEED, PARTS
from tests.support import DTYPES, assert_close, leaf

KEPT = Path(__file__).with_name("version_1")


def test_every_kind_of_node_and_value_still_runs():
    with static.scope_guard(static.Scope()):
        program, _, fetches = static.load_inference_model(KEPT / "nodes")
        results = static.Executor().run(program, {"x": FEED}, fetches)
    expected = [result for part in PARTS for result in part(leaf(FEED))]
    for result, wanted in zip(results, expected, strict=True):
        assert_close(ol.asarray(result), wanted.detach())


def test_every_op_keeps_its_arguments_and_results():
    """Loading compares each output with the dtype and rank that the file gives."""
    _, _, fetches = static.load_inference_model(KEPT / "ops")
    document = json.loads((KEPT / "ops.json").read_text())
    shapes = {item["id"]: item["shape"] for node in document["nodes"] for item in node["outputs"]}
    assert [list(item.shape) for item in fetches] == [shapes[key] for key in document["fetches"]]


def test_the_kept_files_hold_all_that_the_format_has():
    texts = [path.read_text() for path in KEPT.glob("*.json")]
    documents = list(map(json.loads, texts))
    kept = {name for document in documents for name in document["op_versions"]}
    built_in = {name for name in OPS if "." not in name}
    assert not (built_in | set(_INTRINSICS)) - kept, "keep a file of these, from `save_calls`"
    stored = {name for document in documents for name in document["tensors"].values()}
    assert stored == {dtype.name for dtype in DTYPES}
    for form in "value tensor tuple slice ellipsis complex float".split():
        assert any(f'{{"{form}":' in text for text in texts), form
    assert any(document["offsets"] for document in documents)
