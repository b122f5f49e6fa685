"""Image files as square uint8 arrays, turned upright and stretched, so that nothing is cropped away."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tipmi_cli.progress import track
from tipmi_cli.sources.deep_images import Deep, common_scale
from tipmi_cli.sources.dicom import is_dicom, is_dicom_file, read_dicom, shown_values
from tipmi_cli.sources.image_files import (
    DEEP_MODES,
    FORMATS,
    UPRIGHT,
    deep_colour,
    has_deep_colour,
    opened,
    square,
    turn_upright,
)

SUFFIXES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
    ".jp2",
    ".dcm",
)
# Not read, but listed so that a folder of them is refused rather than passed over.
SUFFIXES += (".heic", ".heif", ".avif")
NO_SCALE = {"scale": None}
"""The preprocessing of a dataset without deep images. A deep one then gets the scale that it would have alone."""


class Picture(NamedTuple):
    pixels: np.ndarray | Deep
    """uint8 [size, size, 3], or values that wait for the dataset's scale."""
    shape: tuple[int, int]
    """The width and height of the upright original."""
    orientation: int = UPRIGHT
    """The EXIF tag by which it was turned."""


def read_image(path: Path, size: int, preprocessing: Mapping[str, Any] | None = None) -> np.ndarray:
    """uint8 [size, size, 3], as the dataset or run with this `preprocessing` reads the file."""
    if preprocessing is None or "scale" not in preprocessing:
        return _read_unscaled(path, size)
    pixels = image_picture(path, size).pixels
    return pixels.pixels(preprocessing["scale"] or common_scale([pixels.span])) if isinstance(pixels, Deep) else pixels


def image_reader(preprocessing: dict[str, Any]) -> Callable[[Path], np.ndarray]:
    """Reads files as a dataset's images were read."""
    return partial(read_image, size=preprocessing["size"], preprocessing=preprocessing)


def image_picture(path: Path, size: int) -> Picture:
    """The format is told from the content, not from the name."""
    if is_dicom_file(path):
        values, inverted = shown_values(path)
        pixels = _rgb(Image.fromarray(values), size) if values.dtype == np.uint8 else Deep.of(values, size, inverted)
        return Picture(pixels, (values.shape[1], values.shape[0]))
    with opened(path) as image:
        shape, in_deep_colour = image.size, has_deep_colour(image)
        # A JPEG can be decoded at a half, a quarter or an eighth of its size for much less work.
        image.draft(None, (size, size))
        drafted = image.size
        orientation = turn_upright(image)
        if in_deep_colour:
            colours = deep_colour(path).astype(np.float32)
            colours[(colours[..., 3:] == 0).any(axis=2)] = np.nan
            pixels = Deep.of(colours[..., :3], size)
        else:
            pixels = Deep.of(np.asarray(image), size) if image.mode in DEEP_MODES else _rgb(image, size)
        return Picture(pixels, shape if image.size == drafted else shape[::-1], orientation)


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, in name order, without the hidden ones that file managers leave."""
    files = []
    for parent, folders, names in track(os.walk(folder), "Listing folders"):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files, key=lambda path: path.parts)


def images_in(folder: Path) -> list[Path]:
    """The files that are images by name or by content."""
    files = files_in(folder)
    return [path for path in track(files, "Finding images", len(files)) if _is_image(path)]


def _is_image(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in SUFFIXES and suffix != ".dcm":
        return True
    if is_dicom_file(path):
        return is_dicom(path)
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return False


def _rgb(image: Image.Image, size: int) -> np.ndarray:
    """An 8-bit image as uint8 [size, size, 3], with white behind anything transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    small = square(image if image.mode in ("L", "RGB") else image.convert("RGB"), size)
    return np.asarray(small if small.mode == "RGB" else small.convert("RGB"))


def _read_unscaled(path: Path, size: int) -> np.ndarray:
    """A run that records no scale was trained on deep images and DICOM files that each set their own."""
    if is_dicom_file(path):
        return _rgb(Image.fromarray(read_dicom(path).pixels), size)
    with opened(path) as image:
        image.draft(None, (size, size))
        turn_upright(image)
        return _rgb(Image.fromarray(_eight_bits(np.asarray(image))) if image.mode in DEEP_MODES else image, size)


def _eight_bits(deep: np.ndarray) -> np.ndarray:
    """Scanners put 10, 12 or 14 bits in a 16-bit file: scale by the depth in use, where Pillow would clip."""
    pixels = np.nan_to_num(deep.astype(np.float32), copy=False, posinf=0, neginf=0)
    pixels -= min(float(pixels.min()), 0)
    top = float(pixels.max())
    ranges = [1] * (deep.dtype.kind == "f") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    pixels *= 255 / next((full for full in ranges if top <= full), top)
    return np.rint(pixels).astype(np.uint8)
