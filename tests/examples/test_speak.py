"""The speech example, on a published voice."""

import json
import wave

import numpy as np
import pytest
from click.testing import CliRunner

import oarlock as ol
from speak import DEFAULT_VOICE, Voice, find_voice, main, write_wav


@pytest.fixture(scope="module")
def path():
    return find_voice(DEFAULT_VOICE)


@pytest.fixture(scope="module")
def voice(path):
    return Voice(path)


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_script_says_what_piper_says(path, tmp_path):
    (tmp_path / "text.txt").write_text(text := "Row, please. Two oars!", "utf-16")
    options = "--noise", 0, "--speed", 1.25, "--voice", path.parent, "-o", tmp_path / "out.wav"
    with ol.use_backend("cpu_cpp", fallback="error"):
        result = invoke("--file", tmp_path / "text.txt", *options)
    assert result.exit_code == 0, result.stderr
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert file.getparams()[:3] == (1, 2, 22050)
        samples = np.frombuffer(file.readframes(file.getnframes()), "i2") / 32767

    from piper import PiperVoice, SynthesisConfig

    settings = SynthesisConfig(length_scale=0.8, noise_scale=0, noise_w_scale=0)
    first, second = (x.audio_float_array for x in PiperVoice.load(path).synthesize(text, settings))
    np.testing.assert_allclose(samples, np.concatenate([first, np.zeros(4410), second]), atol=2e-3)


def test_speech_varies_by_default(voice):
    (first,), (second,) = voice.speak("Oar"), voice.speak("Oar")
    assert first.size > 2000 and not np.array_equal(first, second)


def test_long_text_is_spoken_whole_and_in_pieces(voice):
    pieces = voice.pieces("boat " * 1000)
    ids = np.concatenate(pieces)
    assert max(map(len, pieces)) <= 803 and np.sum(ids == voice._ids["b"]) == 1000
    assert len(voice.pieces("A title\n\nOne\nline.\0 Two \udc80")) == 3


def test_separate_accents_and_colour_codes_change_nothing(voice):
    assert voice.pieces("\x1b[31mcafe\u0301\x1b[0m") == voice.pieces("caf\xe9")


@pytest.mark.parametrize("text", ["", " \n", "..."])
def test_nothing_to_say_leaves_the_old_file(voice, tmp_path, text):
    (output := tmp_path / "old.wav").write_bytes(b"old")
    with pytest.raises(ValueError, match="nothing to say"):
        write_wav(output, voice.speak(text), voice.rate)
    assert list(tmp_path.iterdir()) == [output] and output.read_bytes() == b"old"


def test_what_goes_wrong_is_one_message(path, voice, tmp_path):
    def error(*arguments):
        result = invoke("-o", tmp_path / "out.wav", *arguments)
        assert result.exit_code
        return result.stderr

    assert "either TEXT or --file" in error()
    assert "must end in .wav" in error("Hi", "-o", "notes.txt")
    assert "nor a voice's name" in error("Hi", "--voice", "alice")
    assert "must hold one .onnx file" in error("Hi", "--voice", tmp_path)
    (tmp_path / "voice.onnx").write_bytes(b"")
    assert "voice.onnx.json" in error("Hi", "--voice", tmp_path)
    settings = json.loads(path.with_suffix(".onnx.json").read_text("utf-8"))
    for change, message in [
        ({"audio": {}}, "not a Piper voice's settings"),
        ({"phoneme_type": "pinyin"}, "asks for 'pinyin' phonemes"),
        ({}, "it is empty"),
    ]:
        (tmp_path / "voice.onnx.json").write_text(json.dumps(settings | change))
        assert message in error("Hi", "--voice", tmp_path)
    with pytest.raises(ValueError, match="no speaker 'bob'; it has only one"):
        next(voice.speak("Hi", speaker="bob"))
