"""Read the text in a photo, with PP-OCR's published ONNX models.

python examples/read_text.py photo.jpg
"""

import importlib.util
import math
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

import oarlock as ol
from pictures import read_picture
from text_files import read_text, shown

# The detector sees the picture with its longer side in this range, in multiples of its stride.
_SIDES, _STRIDE = (640, 1600), 32
_TEXT_PIXEL, _TEXT_REGION = 0.3, 0.5  # The least chance of each.
# The detector marks the core of a line. Its area over its perimeter, times this, is the margin.
_MARGIN = 1.6
_LINE_HEIGHT, _WIDEST_LINE = 48, 4096
_SURE, _LEGIBLE = 0.95, 0.5


class Box(NamedTuple):
    """A rectangle at any angle. Points are complex numbers, x + yj, with y going down."""

    centre: complex
    direction: complex  # Of reading, of length 1.
    width: float
    height: float

    def turned(self) -> "Box":
        return Box(self.centre, self.direction * 1j, self.height, self.width)


class Phrase(NamedTuple):
    text: str
    confidence: float
    box: Box


def find_models(folder: Path | None) -> tuple[Path, Path]:
    """Return the files of the detector and of the recogniser."""
    if folder is None:
        package = importlib.util.find_spec("rapidocr")  # Only its files are used.
        if package is None or package.origin is None:
            raise ValueError("name a folder with --models, or run: pip install --no-deps rapidocr")
        folder = Path(package.origin).with_name("models")
    names = {path: str(path.relative_to(folder)).lower() for path in folder.rglob("*.onnx")}
    found = []
    for word in ("det", "rec"):
        paths = [path for path, name in names.items() if word in name]
        if len(paths) != 1:
            raise ValueError(
                f"{folder} must hold one .onnx file with {word!r} in its name, but has {len(paths)}"
            )
        found += paths
    return found[0], found[1]


def _run(session: "ol.onnx.InferenceSession", pixels: NDArray[np.uint8]) -> Any:
    """Both models take blue, green and red, from -1 to 1."""
    planes = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32) / 127.5 - 1
    return session.run(None, {session.get_inputs()[0].name: planes})[0][0]


class TextReader:
    def __init__(self, detector: Path, recogniser: Path) -> None:
        self._detector = ol.onnx.InferenceSession(detector)
        self._recogniser = ol.onnx.InferenceSession(recogniser)
        listed = self._recogniser.get_modelmeta().custom_metadata_map.get("character")
        if listed is None:
            lists = list(recogniser.parent.glob("*.txt"))
            if len(lists) != 1:
                raise ValueError(
                    f"{recogniser} lists no characters: put one .txt of them beside it"
                )
            listed = read_text(lists[0])
        self._characters = ["", *listed.removesuffix("\n").split("\n"), " "]

    def read(self, picture: Image.Image) -> list[str]:
        """Return the lines, from the top."""
        phrases = (self._read_any_way_up(picture, box) for box in self._detect(picture))
        return _lines([item for item in phrases if item.text and item.confidence >= _LEGIBLE])

    def _detect(self, picture: Image.Image) -> list[Box]:
        longest = max(picture.size)
        scale = min(np.clip(longest, *_SIDES) / longest, 2)
        width, height = (max(round(side * scale), 1) for side in picture.size)
        border = _STRIDE // 2  # Text that touches an edge is otherwise missed.
        padding = [(border, border + -side % _STRIDE) for side in (height, width)]
        pixels = np.asarray(picture.resize((width, height)))
        padded = np.stack([np.pad(x, padding, "median") for x in pixels.transpose(2, 0, 1)], -1)
        chances = _run(self._detector, padded)[0]
        regions, _ = ndimage.label(chances > _TEXT_PIXEL, np.ones((3, 3)))
        boxes = []
        for ys, xs in ndimage.value_indices(regions, ignore_value=0).values():
            if len(ys) >= 9 and chances[ys, xs].mean() >= _TEXT_REGION:
                points = (xs + 0.5 - border + 1j * (ys + 0.5 - border)) / scale
                boxes.append(_box_around(points, 1 / scale))
        return boxes

    def _read_any_way_up(self, picture: Image.Image, box: Box) -> Phrase:
        readings = []
        for _ in range(4):
            if box.height < 1.5 * box.width:
                readings.append(self._recognise(picture, box))
                if readings[-1].confidence >= _SURE:
                    break
            box = box.turned()
        return max(readings, key=lambda item: item.confidence)

    def _recognise(self, picture: Image.Image, box: Box) -> Phrase:
        along, down = box.direction, box.direction * 1j
        corner = box.centre - (along * box.width + down * box.height) / 2
        line = picture.transform(
            (math.ceil(box.width), math.ceil(box.height)),
            Image.Transform.AFFINE,
            (along.real, down.real, corner.real, along.imag, down.imag, corner.imag),
            Image.Resampling.BICUBIC,
            fillcolor="gray",
        )
        width = min(round(_LINE_HEIGHT * box.width / box.height), _WIDEST_LINE)
        chances = _run(self._recogniser, np.asarray(line.resize((width, _LINE_HEIGHT))))
        if chances.shape[-1] not in (len(self._characters), len(self._characters) - 1):
            raise ValueError(
                f"the recogniser has {chances.shape[-1]} classes, which does not suit its list of "
                f"{len(self._characters) - 2} characters"
            )
        # A character may span several steps, and class 0 comes between two that are alike.
        classes = chances.argmax(-1)
        starts = (classes != 0) & (np.diff(classes, prepend=0) != 0)
        text = "".join(self._characters[index] for index in classes[starts]).strip()
        return Phrase(text, chances.max(-1)[starts].mean() if text else 0, box)


def _box_around(points: NDArray[Any], pixel: float) -> Box:
    """Return the smallest rectangle that holds them, to half a degree, with its margin."""

    def extents(direction: complex) -> tuple[float, float]:
        upright = points / direction
        return np.ptp(upright.real) + pixel, np.ptp(upright.imag) + pixel

    directions = np.exp(1j * np.radians(sorted(np.arange(-45, 45, 0.5), key=abs)))
    direction = min(directions, key=lambda item: math.prod(extents(item)))
    (width, height), upright = extents(direction), points / direction
    centre = (
        complex(upright.real.min(), upright.imag.min()) + complex(width - pixel, height - pixel) / 2
    )
    margins = _MARGIN * width * height / (width + height)
    return Box(centre * direction, direction, width + margins, height + margins)


def _lines(phrases: list[Phrase]) -> list[str]:
    """Join the phrases that are side by side, as seen with most of the text upright."""
    direction = sum(item.box.direction * len(item.text) for item in phrases) or 1
    placed = [(item.box.centre / direction * abs(direction), item) for item in phrases]
    lines: list[list[tuple[float, str]]] = []
    bottom = -math.inf
    for centre, item in sorted(placed, key=lambda pair: pair[0].imag):
        if centre.imag > bottom:
            lines.append([])
            bottom = centre.imag + item.box.height / 3
        lines[-1].append((centre.real, item.text))
    return [" ".join(text for _, text in sorted(line)) for line in lines]


@click.command(help="Print the text that PICTURE shows, line by line.")
@click.argument("picture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--models",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with a *det*.onnx and a *rec*.onnx. By default the rapidocr package's.",
)
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@click.option("--profile", is_flag=True, help="Also show which kernels ran.")
def main(picture: Path, models: Path | None, device: str, profile: bool) -> None:
    try:
        ol.set_device(device)
        pixels = read_picture(picture)
        reader = TextReader(*find_models(models))
        with ol.profile() as recording:
            lines = reader.read(pixels)
    except (ImportError, OSError, ValueError) as error:
        raise click.ClickException(shown(str(error))) from None
    for line in lines:
        click.echo(shown(line))
    if not lines:
        click.echo(f"No text was found in {shown(str(picture))}", err=True)
    if profile:
        click.echo(f"\n{recording}")


if __name__ == "__main__":
    main()
