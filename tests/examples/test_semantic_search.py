"""The MiniLM example, on the published weights."""

import json

import numpy as np
import pytest

import oarlock as ol
from minilm import DEFAULT_MODEL, SentenceEncoder, find_model
from semantic_search import read_lines
from tests.support import ROOT, run_process

SCRIPT = ROOT / "examples/semantic_search.py"
SENTENCES = ROOT / "examples/sentences.txt"


@pytest.fixture(scope="module")
def folder():
    return find_model(DEFAULT_MODEL)


def test_embeddings_match_transformers(folder, request):
    reference = json.loads(request.path.with_name("minilm_reference.json").read_text("utf-8"))
    with ol.use_backend("cpu_cpp", fallback="error"):
        encoder = SentenceEncoder(folder)
        for batch_size in (1, 3):
            embeddings = encoder.encode(reference["sentences"], batch_size)
            np.testing.assert_allclose(embeddings, reference["embeddings"], rtol=0, atol=1e-5)
        embed = ol.jit.to_static(encoder.embed)
        for _ in range(2):  # The second call finds the weights packed.
            embeddings = embed(*encoder.tokenize(reference["sentences"]))
            np.testing.assert_allclose(embeddings, reference["embeddings"], rtol=0, atol=1e-5)


def test_the_script_finds_the_best_line(folder):
    result = run_process(
        SCRIPT,
        SENTENCES,
        "my wifi is broken",
        "--model",
        folder,
        "--top",
        "2",
        OARLOCK_FALLBACK="error",
    )
    assert result.returncode == 0, result.stderr
    first, _ = result.stdout.splitlines()
    assert "Reset the router" in first


def test_a_folder_without_a_model_is_one_message(tmp_path):
    result = run_process(SCRIPT, SENTENCES, "query", "--model", tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: the model in") and "lacks config.json" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_files_as_people_save_them(tmp_path, capsys, encoding):
    (tmp_path / "lines").write_bytes(" café \r\n\r\nel niño\r# coding: koi8-r\n".encode(encoding))
    assert read_lines(tmp_path / "lines") == ["café", "el niño", "# coding: koi8-r"]
    assert ("read as Windows-1252" in capsys.readouterr().err) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("Где находится библиотека?".encode("cp1251"), "unknown encoding"),
        (b"a\0b\0", "UTF-16"),
        (b"\n \n", "no text"),
    ],
)
def test_unreadable_text_names_the_cause(tmp_path, data, message):
    (tmp_path / "lines").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_lines(tmp_path / "lines")
