"""Tensors pass to and from files in pieces, with no second copy."""

import json
import os

import numpy as np
import pytest
import safetensors.numpy

import oarlock as ol
from oarlock import static
from oarlock._formats import tensor_files
from tests.formats.test_states import SHARED_DTYPES, described, write_by_hand
from tests.support import DTYPES, TESTS_PATH, run_python


def round_trips(folder, tensors):
    ol.save(tensors, folder / "state")
    ol.jit.save(lambda: tensors, folder / "model", [])
    return ol.load(folder / "state"), ol.jit.load(folder / "model")()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout_in_small_pieces(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(tensor_files, "_PIECE_BYTES", 16)
    x = (ol.arange(105) % 13).reshape(3, 5, 7).astype(dtype)
    views = [x, x.mT, x[::-1, ::2], x[1, 1].broadcast_to((4, 7)), x[:, 0, 0], x[0, 0, 1], x[:0]]
    for loaded in round_trips(tmp_path, views):
        assert described(loaded) == described(views)


def test_a_device_s_tensors_cross_in_pieces(tmp_path, monkeypatch, on_vault):
    import oarlock_vault.memory

    monkeypatch.setattr(tensor_files, "_PIECE_BYTES", 64)
    x = ol.arange(600.0).reshape(20, 30)
    views, sizes, memory = [x, x.T, x[::-2]], [], oarlock_vault.memory.Vault
    upload, download = memory.upload, memory.download
    with monkeypatch.context() as patch:
        patch.setattr(memory, "upload", lambda *a: sizes.append(len(a[2])) or upload(*a))
        patch.setattr(memory, "download", lambda *a: sizes.append(a[2]) or download(*a))
        ol.save(views, tmp_path / "state")
        loaded = ol.load(tmp_path / "state")
    assert max(sizes) == 64 and {item.place for item in loaded} == {x.place}
    assert described(loaded) == described(views)


def test_the_bytes_are_those_that_the_safetensors_library_writes():
    x = ol.arange(3)
    tensors = {f"{n}é{dtype.name}": x.astype(dtype) for dtype in SHARED_DTYPES for n in "ba"}
    forms = {name: tensor_files.form_as(x, x.dtype) for name, x in tensors.items()}
    forms = tensor_files.in_file_order(forms)
    pieces = [piece for name in forms for piece in tensor_files.bytes_of(tensors[name])]
    wanted = safetensors.numpy.save({name: x.numpy() for name, x in tensors.items()})
    assert b"".join([tensor_files.header(forms), *pieces]) == wanted


def test_true_is_written_as_1(tmp_path):
    ol.save(mask := np.uint8([255, 0]).view(bool), tmp_path / "state")
    assert (tmp_path / "state").read_bytes()[-2:] == b"\1\0" and mask.tobytes() == b"\xff\0"


def entry(first, last, **changes):
    return {"dtype": "U8", "shape": [last - first], "data_offsets": [first, last]} | changes


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"a": entry(0, 3), "b": entry(2, 4)}, "offsets of its tensor 'b'"),
        ({"a": entry(1, 4)}, "offsets of its tensor 'a'"),
        ({"a": entry(0, 4, dtype="I16")}, "offsets of its tensor 'a'"),
        ({"a": entry(0, 3)}, "cut short or damaged: it has"),
        ({"a": entry(0, 2**50)}, "cut short or damaged: it has"),
        ({"a": entry(0, 4, shape=[-2, -2])}, "needs a dtype, a shape and offsets"),
        ({"a": entry(0, 4, shape=[True, 4.0])}, "needs a dtype, a shape and offsets"),
        ({"a": None}, "needs a dtype, a shape and offsets"),
        ({"a": entry(0, 4), "__metadata__": {"step": 1}}, "metadata must be strings"),
        ([], "no JSON object"),
    ],
)
def test_headers_that_do_not_fit(tmp_path, header, cause):
    with pytest.raises(ValueError, match=cause):
        ol.load(write_by_hand(tmp_path / "state", header, b"abcd"))


def test_a_name_that_a_header_has_twice(tmp_path):
    path = write_by_hand(tmp_path / "state", {"a": entry(0, 1), "b": entry(1, 2)}, b"29")
    path.write_bytes(path.read_bytes().replace(b'"b"', b'"a"'))
    with pytest.raises(ValueError, match="the key 'a' twice"):
        ol.load(path)


def test_a_key_that_a_model_has_twice(tmp_path):
    round_trips(tmp_path, ol.ones([1]))
    path = tmp_path / "model.json"
    path.write_text(path.read_text().replace('"fetches":', '"fetches":[],"fetches":'))
    with pytest.raises(ValueError, match="the key 'fetches' twice"):
        ol.jit.load(tmp_path / "model")


def test_loaded_tensors_outlive_their_files(tmp_path):
    x = ol.arange(2**18, dtype="float32")
    state, _ = round_trips(tmp_path, x)
    program, _, fetches = static.load_inference_model(tmp_path / "model")
    for path in tmp_path.iterdir():
        os.truncate(path, 0)
    assert (state == x).all() and (static.Executor().run(program, {}, fetches)[0] == x).all()


def test_saving_and_loading_need_little_beyond_the_weights(tmp_path):
    """The cap leaves a third of the weights' size. Too little is a MemoryError, and no harm."""
    found = run_python(
        f"""
        import json, os, resource
        from oarlock import static
        from oarlock._formats import tensor_files
        from tests.support import cap_memory
        os.chdir({str(tmp_path)!r})
        tensor_files._PIECE_BYTES, size, outcomes = 2**20, 2**26, []

        def attempt(room, call):
            cap_memory(room)
            try:
                kept.append(call())
                outcomes.append("done")
            except MemoryError:
                outcomes.append("MemoryError")
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)

        def calls(w):
            layer = ol.nn.Layer()
            layer.add_parameter("w", w)
            layer.forward = lambda: w[0, 0] + 1
            def save_program():
                program, _, fetches = kept[-1]
                static.save_inference_model("again", [], fetches, program=program)
            with static.program_guard(static.Program(), startup := static.Program()):
                ones = ol.nn.initializer.Constant(1)
                static.create_parameter(w.shape, "float32", default_initializer=ones)
            return [
                (1, lambda: static.Executor().run(startup)),
                (0, lambda: ol.save(w, "state")),
                (0, lambda: ol.jit.save(layer, "layer", [])),
                (0, lambda: ol.jit.save(layer.forward, "constant", [])),
                (1, lambda: ol.load("state")),
                (0, lambda: layer.set_state_dict({{"w": kept[-1]}})),
                (1, lambda: ol.jit.load("layer")),
                (1, lambda: ol.jit.load("constant")),
                (1, lambda: static.load_inference_model("layer")),
                (0, save_program),
            ]

        kept = []  # Or the allocator would serve one call with what another had freed.
        for _, call in calls(ol.ones([512, 1024]).T):  # Imports, and starts the threads.
            kept.append(call())
        for copies, call in calls(ol.ones([4096, 4096]).T):
            if copies:
                attempt(size // 3, call)
            attempt(copies * size + size // 3, call)
        print(json.dumps(outcomes))
        """,
        PYTHONPATH=TESTS_PATH,
    )
    load = ["MemoryError", "done"]
    assert json.loads(found) == load + ["done"] * 3 + load + ["done"] + load * 3 + ["done"]
