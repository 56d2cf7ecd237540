"""A model's JSON files, as editors save them."""

import json

import pytest
from tokenizers import Tokenizer, models

from hub import Settings, read_tokenizer
from resnet import read_labels


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_marks_and_line_ends(tmp_path, encoding):
    for name, text in {
        "config.json": json.dumps({"id2label": {"0": "café\x1b[2J"}}, indent=1, ensure_ascii=False),
        "tokenizer.json": Tokenizer(models.WordLevel({"café": 5})).to_str(pretty=True),
    }.items():
        (tmp_path / name).write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert read_labels(str(tmp_path)) == {0: r"café\x1b[2J"}
    assert read_tokenizer(tmp_path).encode("café").ids == [5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "is not JSON: .*line 1"), ("[]", "must hold a table"), ("{}", "lacks n_head")]
    + [(f'{{"n_head": {text}}}', "must be a whole number") for text in ('"12"', "null", "1.5")],
)
def test_bad_files_are_named(tmp_path, text, cause):
    (path := tmp_path / "tokenizer.json").write_text(text)
    with pytest.raises(ValueError, match=f"tokenizer.json.* {cause}"):
        Settings(path).require(int, "n_head")
    with pytest.raises(ValueError, match=r"tokenizer\.json is not a tokenizer"):
        read_tokenizer(tmp_path)
