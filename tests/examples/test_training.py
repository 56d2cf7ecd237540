"""The examples that train."""

import re
from unicodedata import normalize

import pytest
from click.testing import CliRunner

import oarlock as ol
import train_digits
import train_language_model
from oarlock import static


def run(example, *arguments):
    with ol.use_backend("cpu_cpp", fallback="error"), static.scope_guard(static.Scope()):
        return CliRunner().invoke(example.main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("mode", [[], ["--static"]], ids=["eager", "static"])
def test_the_digit_classifier_passes_95_percent(mode, tmp_path):
    result = run(train_digits, *mode, "--epochs", 5, "--plot", tmp_path / "loss.png")
    assert float(re.search(r"450 held-out digits: (.*)%", result.stdout)[1]) > 95
    assert "110/110" in result.stderr
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_the_language_model_learns_its_text(tmp_path):
    (tmp_path / "text").write_text("row the boat, then rest. " * 40)
    options = "--steps", 40, "--prompt", "row the", "--length", 10, "--plot", tmp_path / "a.svg"
    assert run(train_language_model, tmp_path / "text", *options).stdout.endswith(
        "\nrow the boat, the\n"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_files_as_people_save_them(tmp_path, encoding, line_end):
    text = "café au lait\n\nby the 🚣 boat"
    (tmp_path / "text").write_text(normalize("NFD", f"\n{text}\n\n"), encoding, newline=line_end)
    alphabet, ids = train_language_model.read_corpus(tmp_path / "text", "")
    assert "".join(alphabet[item] for item in ids) == text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", [], "has no text"),
        (b"\xef\xbb\xbf \r\n", [], "has no text"),
        (b"short", [], "at least 20 characters"),
        (bytes(range(256)), [], "save it as UTF-8"),
        (b"ab" * 20, ["--prompt", "abc"], "lacks: ['c']"),
        (b"ab" * 20, ["--plot", "loss.txt"], "must end in .png"),
        (b"ab" * 20, ["--plot", "absent/loss.png"], "no folder absent"),
    ],
)
def test_bad_input_is_one_message_before_any_training(tmp_path, data, options, message):
    (tmp_path / "text").write_bytes(data)
    result = run(train_language_model, tmp_path / "text", *options)
    assert result.exit_code != 0 and message in result.stderr and "Training" not in result.output
