"""Hugging Face's conventions, and files of other kinds."""

import gzip
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
import torch
from huggingface_hub import load_state_dict_from_file, save_torch_state_dict

import oarlock as ol
from oarlock import static

WEIGHTS = {f"layer.{n}": [float(n)] * 4 for n in (2, 0, 1)}


def values_in(path):
    return {name: tensor.tolist() for name, tensor in ol.load(path).items()}


def test_hugging_face_opens_a_checkpoint(tmp_path):
    ol.save(
        {name: ol.asarray(x) for name, x in WEIGHTS.items()}, path := tmp_path / "a.safetensors"
    )
    assert {name: x.tolist() for name, x in load_state_dict_from_file(path).items()} == WEIGHTS


@pytest.fixture
def index(tmp_path):
    state = {name: torch.tensor(x, dtype=torch.bfloat16) for name, x in WEIGHTS.items()}
    save_torch_state_dict(state, tmp_path, max_shard_size=16)
    assert len(list(tmp_path.glob("*.safetensors"))) == 2
    return tmp_path / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_gives_all_its_shards(index, encoding):
    index.write_text("\n" + index.read_text(), encoding, newline="\r\n")
    assert list(values_in(index).items()) == list(WEIGHTS.items())


def test_shards_and_index_may_be_links_as_in_the_hub_s_cache(index, tmp_path):
    for number, path in enumerate(list(tmp_path.iterdir())):
        (blob := tmp_path / str(number) / "blob").parent.mkdir()
        path.symlink_to(path.rename(blob))
    assert values_in(index) == WEIGHTS


def test_the_index_decides_where_each_tensor_comes_from(tmp_path):
    ol.save({"a": np.array(1), "b": np.array(2), "unlisted": np.array(0)}, tmp_path / "ours")
    safetensors.numpy.save_file({"a": np.array(3), "b": np.array(4)}, tmp_path / "theirs")
    (index := tmp_path / "index.json").write_text('{"weight_map": {"a": "theirs", "b": "ours"}}')
    assert values_in(index) == {"a": 3, "b": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"weight_map": {"w": "gone"}}', "not beside it: gone"),
        ('{"weight_map": {"other": "shard"}}', "says that shard has 'other'"),
        ('{"weight_map": {"w": "../shard"}}', "must be a file beside it"),
        ('{"weight_map": {"w": "/shard"}}', "must be a file beside it"),
        ('{"weight_map": {"w": 1}}', "must be a file beside it"),
        ('{"weight_map": {"w": ""}}', "a folder"),
        ('{"weight_map": {"w": "pointer"}}', "its shard pointer: .*git lfs pull"),
        ('{"weight_map": {"w": "index.json"}}', "its shard index.json: .*not a safetensors file"),
        ('{"weight_map": {"w": "shard", "w": "pointer"}}', "the key 'w' twice"),
        ("", "cut short, or is not JSON"),
        ('{"weight_map": {"w": "sha', "cut short, or is not JSON"),
        ('// A comment.\n{"weight_map": {}}', "is not JSON: .*line 1"),
        ("[]", "has no weight_map"),
        ('{"hidden_size": 8}', "has no weight_map"),
    ],
)
def test_indexes_that_do_not_fit(tmp_path, text, cause):
    ol.save({"w": ol.ones(1)}, tmp_path / "shard")
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "index.json").write_text(text)
    with pytest.raises(ValueError, match=f"cannot load .*index.json: .*{cause}"):
        ol.load(tmp_path / "index.json")


def content(data):
    return lambda path: path.write_bytes(data + b" " * 64)


OTHER_KINDS = {
    "a.pt": (lambda path: torch.save({"w": torch.ones(1)}, path), r"torch\.load"),
    "old.pt": (
        lambda path: torch.save({}, path, _use_new_zipfile_serialization=False),
        r"a pickle.*torch\.load",
    ),
    "a.pdparams": (content(pickle.dumps({}, 4)), r"Paddle.*paddle\.load"),
    "a.npy": (lambda path: np.save(path, [1]), r"\.npy file.*numpy\.load"),
    "a.npz": (lambda path: np.savez(path, w=[1]), r"\.npz archive.*numpy\.load"),
    "graph": (content(b"\x08\x0a\x12\x07pytorch"), r"ONNX.*onnx\.load"),
    "a.gguf": (content(b"GGUF\3\0\0\0"), "GGUF.*GGUFReader"),
    "a.h5": (content(b"\x89HDF\r\n\x1a\n"), "HDF5.*h5py"),
    "a.gz": (content(gzip.compress(b"")), "unpack it"),
    "a.onnx": (content(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "page.safetensors": (content(b"\n<!DOCTYPE html>"), "a web page"),
    "paddle.json": (content(json.dumps({"base_code": {"magic": "pir"}}).encode()), r"paddle\.jit"),
    "folder": (lambda path: ol.save(1, path / "a.safetensors"), "a folder.*a.safetensors"),
}


@pytest.mark.parametrize("name", OTHER_KINDS)
@pytest.mark.parametrize("load", [ol.load, ol.jit.load, static.load_inference_model])
def test_a_file_of_another_kind_is_named(tmp_path, load, name):
    write, advice = OTHER_KINDS[name]
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"is .*{advice}"):
        load(tmp_path / name)


def test_our_own_files_name_their_loaders(tmp_path, index):
    ol.jit.save(ol.nn.Linear(1, 1), tmp_path / "m", [static.InputSpec([1])])
    ol.save(1, tmp_path / "state")
    for load, name, error, advice in [
        (ol.load, "m.json", ValueError, "less .json, to jit.load"),
        (ol.load, "m", FileNotFoundError, "less .json, to jit.load"),
        (ol.jit.load, "m.json", ValueError, "less .json, to jit.load"),
        (ol.jit.load, "state", ValueError, "oarlock.load"),
        (ol.jit.load, index.stem, ValueError, "sharded checkpoint: read it with oarlock.load"),
    ]:
        with pytest.raises(error, match=advice):
            load(tmp_path / name)
    next(tmp_path.glob("m.*.safetensors")).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match="safetensors is a Git LFS pointer"):
        ol.jit.load(tmp_path / "m")


def test_a_short_file_whose_first_bytes_are_a_pickle_s_is_only_short(tmp_path):
    (tmp_path / "state").write_bytes((0x480).to_bytes(8, "little") + b'{"w":')
    with pytest.raises(ValueError, match="cut short"):
        ol.load(tmp_path / "state")
