"""Speak a text into a WAV file, with a published Piper voice.

python examples/speak.py "The boat is ready." --output speech.wav
"""

import os
import re
import textwrap
import unicodedata
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from numpy.typing import NDArray

import oarlock as ol
from hub import Settings, model_folder
from text_files import read_text, shown

DEFAULT_VOICE = "en_US-ljspeech-medium"
_VOICES = "rhasspy/piper-voices"
_MOST_PHONEMES = 400  # In one run, whose memory grows with their square.
_PAUSE_SECONDS = 0.2


def find_voice(name: str) -> Path:
    """Return the .onnx file for a path, a folder that holds one, or a voice's name on the hub."""
    path = Path(name)
    if path.is_dir():
        if len(files := list(path.glob("*.onnx"))) != 1:
            raise ValueError(f"{path} must hold one .onnx file, but has {len(files)}")
        return files[0]
    if path.is_file():
        return path
    if not (parts := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", name)):
        raise ValueError(f"{name} is no file or folder, nor a voice's name such as {DEFAULT_VOICE}")
    locale, language, speaker, quality = parts.groups()
    file = f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
    return model_folder(_VOICES, [file, f"{file}.json"]) / file


def _phonemes(text: str, language: str) -> list[str]:
    """Return eSpeak's for each sentence. The piper-tts package is used for nothing else."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # That package imports ONNX Runtime.
    try:
        from piper.phonemize_espeak import EspeakPhonemizer
    except ImportError:
        raise ValueError("turning text into phonemes needs: pip install piper-tts") from None
    try:
        return list(map("".join, EspeakPhonemizer().phonemize(language, text)))
    except RuntimeError as error:
        raise ValueError(f"eSpeak cannot speak {language!r}: {error}") from None


class Voice:
    def __init__(self, path: Path) -> None:
        settings = Settings(file := path.with_name(f"{path.name}.json"))
        try:
            self.rate = int(settings["audio"]["sample_rate"])
            self._ids = {key: list(ids) for key, ids in settings["phoneme_id_map"].items()}
            self._start, self._gap, self._end = (self._ids[mark] for mark in "^_$")
            keys = "noise_scale", "length_scale", "noise_w"
            self._scales = np.array([settings["inference"][key] for key in keys], np.float32)
            self._speakers = dict(settings.get("speaker_id_map") or {})
            kind = settings.get("phoneme_type", "espeak")
            self._language = None if kind == "text" else str(settings["espeak"]["voice"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{file} is not a Piper voice's settings: {error!r}") from None
        if kind not in ("espeak", "text"):
            raise ValueError(f"{file} asks for {kind!r} phonemes, and this has only eSpeak's")
        if not 0 < self.rate < 2**30:
            raise ValueError(f"{file} has a sample rate of {self.rate}")
        self._model = ol.onnx.load(path)

    def pieces(self, text: str) -> list[list[int]]:
        """Return the ids of each sentence, or of each part of a long one."""
        text = unicodedata.normalize("NFC", click.unstyle(text))
        text = re.sub("[\0-\x08\x0e-\x1f\ud800-\udfff]", " ", text)
        pieces = []
        for paragraph in re.split(r"\n\s*\n", text):
            words = " ".join(paragraph.split())
            if self._language is None:
                sentences = re.split(r"(?<=[.!?]) ", unicodedata.normalize("NFD", words.lower()))
            else:
                sentences = _phonemes(words, self._language)
            for sentence in sentences:
                pieces += textwrap.wrap(sentence, _MOST_PHONEMES)
        if unknown := sorted(set("".join(pieces)) - self._ids.keys()):
            click.echo(shown(f"The voice has no sound for {' '.join(unknown)}"), err=True)
        known = ([item for item in piece if item in self._ids] for piece in pieces)
        return [self._spaced(piece) for piece in known if any(map(str.isalpha, piece))]

    def _spaced(self, phonemes: list[str]) -> list[int]:
        groups = self._start, *(self._ids[item] for item in phonemes)
        return [item for group in groups for item in (*group, *self._gap)] + self._end

    def speak(
        self, text: str, speed: float = 1, noise: float = 1, speaker: str | None = None
    ) -> Iterator[NDArray[np.float32]]:
        """Yield the sound of each piece, from -1 to 1."""
        if speaker is not None and speaker not in self._speakers:
            names = textwrap.shorten(", ".join(self._speakers), 200) or "only one"
            raise ValueError(f"the voice has no speaker {speaker!r}; it has {names}")
        if not (pieces := self.pieces(text)):
            raise ValueError("the text has nothing to say")
        others = {"scales": self._scales * np.array([noise, 1 / speed, noise], np.float32)}
        if len(self._speakers) > 1:
            others["sid"] = np.array([self._speakers.get(speaker, 0)])
        for ids in pieces:
            with ol.no_grad():
                sound = self._model(input=[ids], input_lengths=[len(ids)], **others)
            samples = (sound[0] if isinstance(sound, tuple) else sound).numpy().ravel()
            yield samples / max(np.abs(samples).max(), 0.01)


def write_wav(path: Path, sounds: Iterable[NDArray[np.float32]], rate: int) -> float:
    """Return its seconds. A file that is there is replaced only once all has been spoken."""
    if not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent}")
    with TemporaryDirectory(dir=path.parent) as folder:
        with wave.open(partial := os.path.join(folder, "speech.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            for sound in sounds:
                pause = np.zeros(round(rate * _PAUSE_SECONDS) if file.tell() else 0)
                file.writeframes((np.concatenate([pause, sound]) * 32767).astype("i2").tobytes())
            seconds = file.tell() / rate
        os.replace(partial, path)
    return seconds


@click.command(help="Speak TEXT, or the text in --file, into a WAV file.")
@click.argument("text", nargs=-1)
@click.option(
    "--file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A text file."
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="speech.wav",
    show_default=True,
)
@click.option(
    "--voice",
    default=DEFAULT_VOICE,
    show_default=True,
    help=f"A voice of {_VOICES}, an .onnx file with its .onnx.json beside it, or their folder.",
)
@click.option("--speaker", help="For a voice that has several. By default the first.")
@click.option("--speed", type=click.FloatRange(0.25, 4), default=1.0, show_default=True)
@click.option(
    "--noise",
    type=click.FloatRange(0, 2),
    default=1.0,
    show_default=True,
    help="How much the speech varies. With 0, it is the same each time.",
)
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@click.option("--profile", is_flag=True, help="Also show which kernels ran.")
def main(
    text: tuple[str, ...],
    file: Path | None,
    output: Path,
    voice: str,
    speaker: str | None,
    speed: float,
    noise: float,
    device: str,
    profile: bool,
) -> None:
    if bool(text) == (file is not None):
        raise click.UsageError("give either TEXT or --file")
    if output.suffix.lower() != ".wav":
        raise click.UsageError("--output must end in .wav")
    if np.isnan([speed, noise]).any():
        raise click.UsageError("--speed and --noise must be numbers")
    try:
        ol.set_device(device)
        words = " ".join(text) if file is None else read_text(file)
        model = Voice(find_voice(voice))
        with ol.profile() as recording:
            seconds = write_wav(output, model.speak(words, speed, noise, speaker), model.rate)
    except (ImportError, IndexError, OSError, ValueError) as error:
        raise click.ClickException(shown(str(error))) from None
    click.echo(f"{output}: {seconds:.1f} seconds")
    if profile:
        click.echo(f"\n{recording}")


if __name__ == "__main__":
    main()
