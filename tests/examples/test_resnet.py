"""The ResNet-18 example, on the published weights and the two photos that scikit-learn ships."""

from importlib.resources import files

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import oarlock as ol
from resnet import DEFAULT_MODEL, ResNet, find_model, main, read_picture
from tests.support.resnet_twin import load_twin

CHINA, FLOWER = (files("sklearn.datasets.images") / f"{name}.jpg" for name in ("china", "flower"))


@pytest.fixture(scope="module")
def folder():
    return find_model(DEFAULT_MODEL)


def classify(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_logits_match_pytorch(folder):
    model, twin = ResNet(folder), load_twin(folder)
    planned = ol.jit.to_static(model)
    photos = ol.concat([model.prepare(read_picture(path)) for path in (CHINA, FLOWER)])
    for images in (photos, photos[:1, :, :97, :150]):
        with torch.inference_mode():
            expected = twin(torch.tensor(images.numpy())).numpy()
        with ol.use_backend("cpu_cpp", fallback="error"):
            for run in (model, planned, planned):
                np.testing.assert_allclose(run(images), expected, rtol=0, atol=1e-4)


def test_the_script_names_the_tower(folder):
    result = classify(CHINA, "--model", folder, "--top", 2, "--profile")
    assert result.exit_code == 0
    assert "bell cote" in result.stdout.splitlines()[0], result.stderr
    assert "fused_conv_nhwc" in result.stdout and "batch_norm" not in result.stdout


def test_classes_are_numbered_if_their_names_are_missing(folder):
    result = classify(CHINA, "--model", folder, "--labels", folder)
    assert "class 442" in result.stdout and "id2label" in result.stderr


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 70, 70), ("I;16", 70 * 256, 70), ("RGBA", (0, 0, 0, 0), 255), ("1", 1, 255)],
)
def test_pictures_as_people_save_them(tmp_path, mode, colour, expected):
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.new(mode, (3, 2), colour).save(tmp_path / "picture.png", exif=sideways)
    pixels = np.asarray(read_picture(tmp_path / "picture.png"))
    np.testing.assert_array_equal(pixels, np.full((3, 2, 3), expected))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a picture"),
        (b"some text", "not a picture"),
        (CHINA.read_bytes()[:9000], "truncated"),
    ],
    ids=["empty", "text", "cut short"],
)
def test_a_bad_picture_is_one_message(tmp_path, data, message):
    (tmp_path / "photo.jpg").write_bytes(data)
    result = classify(tmp_path / "photo.jpg")
    assert result.exit_code == 1 and message in result.stderr and "photo.jpg" in result.stderr


def test_a_bad_model_is_one_message(folder, tmp_path):
    def error():
        return classify(FLOWER, "--model", tmp_path).stderr

    assert "lacks config.json" in error()
    (tmp_path / "model.safetensors").write_bytes(b"not weights")
    (tmp_path / "config.json").write_text('{"architecture": "resnet50"}')
    assert "must be timm's resnet18 or resnet34" in error()
    (tmp_path / "config.json").write_bytes((folder / "config.json").read_bytes())
    assert "cannot load" in error()
    ol.save({"other": ol.ones([1])}, tmp_path / "model.safetensors")
    assert "lack conv1.weight" in error()
