"""Files that are damaged, unsupported or out of proportion, and external data."""

import copy
import os
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import oarlock as ol
from oarlock.onnx._import import limits
from tests.support import run_python
from tests.support.onnx_models import one_node, parsed

WEIGHT = np.arange(600, dtype=np.float32).reshape(200, 3)
PRODUCT = "product (float[n, 200] x) => (y) { y = MatMul(x, weight) }"
DATA = parsed(PRODUCT, weight=WEIGHT).SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def refusal(source):
    with pytest.raises(ValueError) as raised:
        ol.onnx.load(source)
    return str(raised.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (DATA[:1000], "cut short"),
        (DATA[:2], "cut short.*no graph"),
        (LFS, "Git LFS pointer"),
        (b"\xef\xbb\xbf<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"\x14\0\0\0ORTM" + bytes(40), "ONNX Runtime's own format"),
        (b"some words", "no ONNX model"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_model_is_named_with_the_cause(tmp_path, data, cause):
    (path := tmp_path / "model.onnx").write_bytes(data)
    assert re.search(f"{re.escape(str(path))}: it is .*{cause}", refusal(path))
    assert re.search(cause, refusal(data))


def test_no_start_of_a_file_loads_but_as_the_whole():
    data = parsed(PRODUCT, weight=WEIGHT[:, :0]).SerializeToString()
    first_opset = data.index(b"B\x04\n\x00\x10\x15") + 6
    assert all(refusal(data[:count]) for count in range(first_opset))


def test_other_sources(tmp_path):
    assert "folder" in refusal(tmp_path)
    with pytest.raises(FileNotFoundError):
        ol.onnx.load(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto"):
        ol.onnx.load(3)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Abs(z)", "reads 'z', which nothing defines"),
        ("z = Abs(x)", "reads 'y', which nothing defines"),
        ("y = Abs(z) z = Abs(y)", "cycle"),
        ("y = Abs(x) y = Neg(x)", "defines 'y' twice"),
        ("y = Add(x)", "cannot have 1 inputs"),
        ("y, z = Abs(x)", "cannot have 2 outputs"),
        ("y = Abs<axis = 1>(x)", "the attribute 'axis'"),
        ("y = Softmax<axis = 1.5>(x)", "axis .* must be INT"),
        ("y = Cast(x)", "lacks the attribute to"),
        ("y = Cast<to = 99>(x)", "99 is no element type"),
        ("y = other.Abs(x)", "no opset of the domain 'other'"),
    ],
)
def test_an_invalid_graph(nodes, cause):
    assert re.search(cause, refusal(parsed(f"m (float[2] x) => (y) {{ {nodes} }}")))


@pytest.mark.parametrize(
    "tensor",
    [
        {"data_type": 1, "dims": [2**40], "raw_data": bytes(8)},
        {"data_type": 1, "dims": [2**40], "float_data": [1]},
        {"data_type": TensorProto.INT4, "dims": [2**40], "int32_data": [1]},
        {"data_type": 1, "dims": [-1], "float_data": [1]},
        {"data_type": 1, "dims": [0, 2**62, 2**62]},
    ],
)
def test_a_tensor_whose_data_is_not_its_shapes(tensor):
    model = parsed(PRODUCT)
    model.graph.initializer.append(TensorProto(name="weight", **tensor))
    assert "the tensor 'weight'" in refusal(model)


def test_all_that_is_unsupported_is_named_at_once():
    text = """m (float[2] x, string s) => (y) {
        a = local.Mystery(x)
        b = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
            max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0]>(x)
        c = com.microsoft.Gelu<sharpness = 2>(x)
        d = Pad<mode = "mirror">(x, x)
        e = Cast<to = 17>(x)
        f = com.microsoft.Attention<num_heads = 1, do_rotary = 1>(x, x, x, , , , x)
        y = If(x) <then_branch = g () => (t) { t = local.Inner(x) },
            else_branch = h () => (u) { u = Swish(x) }>
    }"""
    assert refusal(parsed(text)).split("\n  ")[1:] == [
        "the element type string",
        "Mystery (local 1)",
        "TfIdfVectorizer (ai.onnx 21)",
        "Gelu (com.microsoft 1) with the attribute sharpness",
        "Pad (ai.onnx 21) with mode='mirror'",
        "the element type float8e4m3fn",
        "Attention (com.microsoft 1) with do_rotary=1",
        "Attention (com.microsoft 1) with the input past_sequence_length",
        "Inner (local 1)",
        "Swish (ai.onnx 21) before the opset that defines it",
    ]


@pytest.mark.parametrize("opset", [6, 99])
def test_an_opset_that_may_mean_something_else(opset):
    model, _ = one_node("Add", 1.0, 1.0, opset=opset)
    assert f"Add (ai.onnx {opset}) outside the opsets 7 to" in refusal(model)


def test_text_from_a_file_cannot_steer_a_terminal():
    assert "\x1b" not in refusal(one_node("a.Clear\x1b[2J", 1.0)[0])


def calls(depth, width):
    """Each function calls the next `width` times."""
    functions = [
        f'<domain: "local", opset_import: ["" : 21, "local" : 1]> F{level} (v0) => (v{width}) {{'
        + " ".join(f"v{i + 1} = local.F{level + 1}(v{i})" for i in range(width))
        + "}"
        for level in range(depth)
    ]
    last = f'<domain: "local", opset_import: ["" : 21]> F{depth} (x) => (y) {{ y = Neg(x) }}'
    return parsed("\n".join(["m (float x) => (y) { y = local.F0(x) }", *functions, last]))


def test_functions_unfold_within_limits():
    assert ol.onnx.load(calls(limits.MOST_NESTING - 1, 1))(2.0).item() == -2
    assert f"more than {limits.MOST_NESTING} deep" in refusal(calls(limits.MOST_NESTING, 1))
    assert "unfold to more than the limit" in refusal(calls(20, 9))
    looping = calls(1, 1)
    looping.functions[0].node[0].op_type = "F0"
    assert "call themselves" in refusal(looping)


def test_a_sparse_tensor_is_filled_in_within_limits():
    def sparse(indices, shape):
        parts = np.float32([5, 7]), np.array(indices)
        values, places = (onnx.numpy_helper.from_array(x, "weight") for x in parts)
        model = parsed("m () => (y) { y = Identity(weight) }")
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, shape))
        return model

    for indices in ([1, 2], [[0, 1], [1, 0]]):
        assert ol.onnx.load(sparse(indices, [2, 2]))().tolist() == [[0, 5], [7, 0]]
    assert "unfold to more than the limit" in refusal(sparse([1, 2], [2**20, 2**20]))


def external(folder, location="weights.bin", **entries):
    """Write PRODUCT to model.onnx, with its weight said to be elsewhere."""
    model = parsed(PRODUCT)
    tensor = model.graph.initializer.add(name="weight", data_type=1, dims=WEIGHT.shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_external_data_is_read_and_never_written(tmp_path, offset):
    (file := tmp_path / "weights.bin").write_bytes(data := bytes(offset) + WEIGHT.tobytes())
    layer, x = ol.onnx.load(external(tmp_path, offset=offset)), ol.ones([7, 200])
    with ol.no_grad():
        assert layer(x)[0].tolist() == WEIGHT.sum(0).tolist()
        layer.weight.set_value(ol.ones([200, 3]))
        assert layer(x)[0].tolist() == [200] * 3
    assert file.read_bytes() == data


def test_what_is_computed_from_mapped_weights_is_kept(tmp_path):
    (tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes())
    model = onnx.load(path := external(tmp_path), load_external_data=False)
    model.graph.node[0].input[1] = "negated"
    model.graph.node.append(helper.make_node("Neg", ["weight"], ["negated"]))
    path.write_bytes(model.SerializeToString())
    session, feed = ol.onnx.InferenceSession(path), {"x": np.ones((1, 200), "f")}
    session.run(None, feed)
    with ol.profile() as recording:
        session.run(None, feed)
    assert [row.op for row in recording.rows] == ["matmul"]


def test_tensors_that_share_external_bytes_are_each_their_own(tmp_path):
    (tmp_path / "weights.bin").write_bytes(WEIGHT.tobytes())
    model = onnx.load(path := external(tmp_path), load_external_data=False)
    model.graph.initializer.append(copy.deepcopy(model.graph.initializer[0]))
    model.graph.initializer[1].name = "twin"
    path.write_bytes(model.SerializeToString())
    layer = ol.onnx.load(path)
    layer.weight.set_value(ol.zeros([200, 3]))
    assert layer.twin.tolist() == WEIGHT.tolist()


def test_external_data_over_2_gb_is_mapped(tmp_path):
    with open(tmp_path / "weights.bin", "wb") as file:  # With a hole, so it takes no room.
        file.seek(3 * 2**30 - 16)
        file.write(np.float32([1, 2, 3, 4]).tobytes())
    model = onnx.load(path := external(tmp_path), load_external_data=False)
    model.graph.initializer[0].dims[:] = [3 * 2**26, 4]
    model.graph.CopyFrom(
        helper.make_graph(
            [helper.make_node("Gather", ["weight", "x"], ["y"])],
            "rows",
            [helper.make_tensor_value_info("x", TensorProto.INT64, [1])],
            model.graph.output,
            model.graph.initializer,
        )
    )
    path.write_bytes(model.SerializeToString())
    code = f"""
    import re, oarlock as ol
    print(ol.onnx.InferenceSession({str(path)!r}).run(None, {{"x": [-1]}})[0].sum())
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    total, peak_kilobytes = run_python(code).split()
    assert total == "10.0" and int(peak_kilobytes) < 500_000


def test_external_data_cannot_leave_the_folder(tmp_path):
    (outside := tmp_path / "secret.bin").write_bytes(WEIGHT.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../secret.bin", outside, "link.bin", "up/secret.bin"):
        assert "must be in the model's folder" in refusal(external(folder, location))


def test_a_hubs_cache_links_both_files_to_one_folder(tmp_path):
    path = external(tmp_path / "blobs")
    (tmp_path / "blobs/4f2a").write_bytes(WEIGHT.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(path)
    (snapshot / "weights.bin").symlink_to("../blobs/4f2a")
    assert ol.onnx.load(snapshot / "model.onnx").weight.tolist() == WEIGHT.tolist()


def test_external_data_that_is_absent_or_damaged(tmp_path):
    path, file = external(tmp_path), tmp_path / "weights.bin"
    assert "'weights.bin', and the model has no such file" in refusal(path)
    assert "load the model by its path" in refusal(path.read_bytes())
    for data, cause in [(b"", "cut short"), (bytes(2399), "cut short"), (LFS, "Git LFS")]:
        file.write_bytes(data)
        assert cause in refusal(path)
    file.write_bytes(WEIGHT.tobytes())
    for entries in ({"offset": -4}, {"offset": "x"}, {"length": 8}):
        assert "the tensor 'weight'" in refusal(external(tmp_path, **entries))
    os.mkfifo(tmp_path / "pipe")
    assert "no such file" in refusal(external(tmp_path, "pipe"))
