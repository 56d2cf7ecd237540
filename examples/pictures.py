"""Reading pictures as people save them."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError


def read_picture(path: Path) -> Image.Image:
    """Return it upright and in RGB, with white behind whatever is transparent."""
    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith(("I", "F")):  # Converting would clip it at 255.
                picture = Image.fromarray(_as_bytes(np.asarray(picture)))
            white = Image.new("RGBA", picture.size, "white")
            return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
    except UnidentifiedImageError:
        raise ValueError(
            f"{path} is not a picture in a known format, such as JPEG or PNG"
        ) from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the picture in {path}: {error}") from None


def _as_bytes(levels: NDArray[Any]) -> NDArray[np.uint8]:
    """32 bits say nothing of the range, so the brightest pixel chooses among the usual ones."""
    is_short, levels = levels.dtype.itemsize == 2, np.nan_to_num(levels).astype(np.float64)
    brightest = 65535 if is_short else levels.max()
    white = next((top for top in (1, 255, 65535) if brightest <= top), brightest)
    scaled: NDArray[np.uint8] = np.clip(levels * (256 / white), 0, 255).astype(np.uint8)
    return scaled
