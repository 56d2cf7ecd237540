"""Say what a picture shows, with timm's ResNet-18 written in oarlock's public API.

python examples/resnet.py photo.jpg
"""

from pathlib import Path

import click
import numpy as np
from PIL import Image

import oarlock as ol
from hub import Settings, model_folder
from oarlock import Tensor
from oarlock.nn import functional as F
from pictures import read_picture
from text_files import shown

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
# timm's files do not name ImageNet's classes. This model's settings do, and only they are fetched.
DEFAULT_LABELS = "microsoft/resnet-50"
# How many blocks each of the four stages has.
_DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


def find_model(name: str) -> Path:
    return model_folder(name, ["config.json", "model.safetensors"])


def read_labels(name: str) -> dict[int, str]:
    path = model_folder(name, ["config.json"]) / "config.json"
    try:
        return {int(key): shown(label) for key, label in Settings(path)["id2label"].items()}
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"{path} must be JSON with a table called id2label") from None


class ResNet:
    def __init__(self, folder: Path) -> None:
        config = Settings(folder / "config.json")
        try:
            self._depths = _DEPTHS[config["architecture"]]
            self._settings = config["pretrained_cfg"]
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"the model in {folder} must be timm's {' or '.join(_DEPTHS)}"
            ) from None
        self._weights = ol.load(folder / "model.safetensors")

    def prepare(self, picture: Image.Image) -> Tensor:
        """Return a batch of one: the middle of the picture, at the size that the model learned."""
        size = self._settings["input_size"][-1]
        side = min(picture.size) * self._settings["crop_pct"]
        left, top = ((length - side) / 2 for length in picture.size)
        middle = picture.resize(
            (size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side)
        )
        mean, deviation = (ol.to_tensor(self._settings[name]) for name in ("mean", "std"))
        pixels = ol.to_tensor(np.asarray(middle), ol.float32) / 255
        return ((pixels - mean) / deviation).transpose([2, 0, 1])[None]

    def __call__(self, images: Tensor) -> Tensor:
        """Return each class's logit for images of shape (N, 3, H, W)."""
        x = F.max_pool2d(F.relu(self._conv_norm("conv1", "bn1", images, 2)), 3, 2, padding=1)
        for stage, depth in enumerate(self._depths, 1):
            for index in range(depth):
                x = self._block(f"layer{stage}.{index}", x, 2 if stage > 1 and index == 0 else 1)
        features = F.adaptive_avg_pool2d(x, 1).flatten(1)
        return F.linear(features, self._weight("fc.weight").T, self._weight("fc.bias"))

    def _block(self, name: str, x: Tensor, stride: int) -> Tensor:
        y = F.relu(self._conv_norm(f"{name}.conv1", f"{name}.bn1", x, stride))
        if stride > 1:
            x = self._conv_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return F.relu(self._conv_norm(f"{name}.conv2", f"{name}.bn2", y, 1) + x)

    def _conv_norm(self, conv: str, norm: str, x: Tensor, stride: int) -> Tensor:
        weight = self._weight(f"{conv}.weight")
        mean, variance, scale, shift = (
            self._weight(f"{norm}.{part}")
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return F.batch_norm(x, mean, variance, scale, shift)

    def _weight(self, name: str) -> Tensor:
        if name not in self._weights:
            raise ValueError(f"the model's weights lack {name}")
        weight: Tensor = self._weights[name]
        return weight


@click.command(help="Print the classes that PICTURE most likely shows.")
@click.argument("picture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A hub name or a folder.")
@click.option(
    "--labels",
    default=DEFAULT_LABELS,
    show_default=True,
    help="Whose config.json names the classes.",
)
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many.")
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@click.option("--profile", is_flag=True, help="Also show which kernels ran.")
def main(picture: Path, model: str, labels: str, top: int, device: str, profile: bool) -> None:
    try:
        ol.set_device(device)
        pixels = read_picture(picture)
        network = ResNet(find_model(model))
        with ol.profile() as recording:
            chances = F.softmax(ol.jit.to_static(network)(network.prepare(pixels))[0])
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    try:
        names = read_labels(labels)
    except (OSError, ValueError) as error:
        click.echo(f"Showing the classes by number, since {error}", err=True)
        names = {}
    for index in ol.argsort(chances, descending=True)[:top].tolist():
        click.echo(f"{chances[index]:6.1%}  {names.get(index, f'class {index}')}")
    if profile:
        click.echo(f"\n{recording}")


if __name__ == "__main__":
    main()
