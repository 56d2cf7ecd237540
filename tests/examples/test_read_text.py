"""The OCR example, with the rapidocr package's models, on pictures that are drawn here."""

import importlib.util

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw, ImageFont

import oarlock as ol
import read_text
from pictures import read_picture
from read_text import TextReader, find_models, main

LINES = ["Rowing boats for hire", "Open daily 10 to 18", "Small boat 25 euros"]


def sign():
    picture = Image.new("L", (440, 190), 235)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(28)
    for place, text in {
        (20, 20): LINES[0],
        (40, 75): LINES[1],
        (20, 132): "Small boat",
        (290, 130): "25 euros",
    }.items():
        pen.text(place, text, 30, font)
    return picture


@pytest.fixture(scope="module")
def reader():
    return TextReader(*find_models(None))


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    """They are not enlarged, which halves the time."""
    monkeypatch.setattr(read_text, "_SIDES", (320, 1600))


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_script_on_a_sideways_photo(tmp_path, monkeypatch):
    monkeypatch.undo()
    exif = Image.Exif()
    exif[0x0112] = 6
    sign().convert("RGB").rotate(90, expand=True).save(tmp_path / "photo.jpg", exif=exif)
    with ol.use_backend("cpu_cpp", fallback="error"):
        result = invoke(tmp_path / "photo.jpg", "--profile")
    assert result.stdout.splitlines()[:3] == LINES and "fused_conv_nhwc" in result.stdout


@pytest.mark.parametrize("degrees", [12, 90, 180])
def test_text_at_an_angle(reader, degrees):
    picture = sign().rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=235)
    assert reader.read(picture.convert("RGB")) == LINES


def test_text_that_fills_the_picture(reader):
    assert reader.read(sign().crop((18, 22, 300, 54)).convert("RGB")) == LINES[:1]


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("16.png", lambda grey: grey.astype("u2") * 257),
        ("16.pgm", lambda grey: grey.astype("u2") * 257),
        ("float.tiff", lambda grey: grey.astype("f4") / 255),
        ("alpha.png", lambda grey: np.dstack([grey * 0, 255 - grey])),
    ],
)
def test_depths_and_alpha_give_the_same_pixels(tmp_path, name, levels):
    grey = np.asarray(sign())
    Image.fromarray(levels(grey)).save(tmp_path / name)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.dstack([grey] * 3))


@pytest.mark.parametrize("size", [(1, 1), (3000, 2)])
def test_no_text(reader, size):
    assert reader.read(Image.new("RGB", size, "white")) == []


def test_a_folder_of_models_and_what_goes_wrong(tmp_path, monkeypatch):
    Image.new("L", (40, 40)).save(picture := tmp_path / "blank.png")
    assert "one .onnx file with 'det' in its name" in invoke(picture, "--models", tmp_path).stderr
    detector, recogniser = find_models(None)
    (tmp_path / "my_det.onnx").symlink_to(detector)
    (tmp_path / "my_rec.onnx").write_bytes(b"")
    assert "my_rec.onnx: it is empty" in invoke(picture, "--models", tmp_path).stderr
    assert "not a picture" in invoke(tmp_path / "my_rec.onnx").stderr
    (tmp_path / "my_rec.onnx").write_bytes(recogniser.read_bytes())
    result = invoke(picture, "--models", tmp_path)
    assert (result.exit_code, result.stdout) == (0, "") and "No text was found" in result.stderr
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install --no-deps rapidocr" in invoke(picture).stderr
