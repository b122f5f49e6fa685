"""Image and mask files as square uint8 arrays.

Both are turned upright and stretched to the square, so nothing is cropped away and a mask stays on its object.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tipmi_cli.errors import UserError, some
from tipmi_cli.sources.dicom import is_dicom, read_dicom

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000")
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
DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# Grey levels below this are too dark to be meant as shades, so they number regions.
LABELS_BELOW = 64


class Picture(NamedTuple):
    pixels: np.ndarray
    shape: tuple[int, int]
    """The width and height of the upright original."""


def read_image(path: Path, size: int) -> np.ndarray:
    """uint8 [size, size, 3]. The format is told from the content, not from the name."""
    return image_picture(path, size).pixels


def image_reader(preprocessing: dict[str, Any]) -> Callable[[Path], np.ndarray]:
    """Reads files as a dataset's images were read."""
    return partial(read_image, size=preprocessing["size"])


def read_mask(path: Path, size: int, values: Sequence[int] | None = None) -> np.ndarray:
    """uint8 [size, size]: 255 on the object, 0 off it, and between on its edge or where the mask is graded.

    `values` are the grey levels or palette indices that count as the object in a label map.
    """
    return mask_picture(path, size, values, fewest_grades=2).pixels


def image_picture(path: Path, size: int) -> Picture:
    with _opened(path) as image:
        shape = image.size
        # A JPEG can be decoded at a half, a quarter or an eighth of its size for much less work.
        image.draft(None, (size, size))
        drafted = image.size
        ImageOps.exif_transpose(image, in_place=True)
        square = _square(_visible(image), size)
        pixels = np.asarray(square if square.mode == "RGB" else square.convert("RGB"))
        return Picture(pixels, shape if image.size == drafted else shape[::-1])


def mask_picture(path: Path, size: int, values: Sequence[int] | None = None, fewest_grades: int = 3) -> Picture:
    """A user's 0, 128, 255 is as likely two regions as two grades, so it takes `fewest_grades` to count as graded."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        levels, indexed = _levels(path, image, by_value=values is not None)
    if values is not None:
        mask = np.isin(levels, values) * np.uint8(255)
    else:
        if levels.dtype == np.uint8:
            found = np.flatnonzero(Image.fromarray(levels).histogram()[1:]) + 1
        else:
            found = np.unique(levels[levels > 0])
        numbered = len(found) > 1 and levels.dtype.kind != "f" and found[-2] < LABELS_BELOW
        if numbered or (len(found) > 1 and (indexed or len(found) < fewest_grades)):
            raise UserError(
                f"{path} is a label map, with the values {some(found, 8)}. Say which are the object with --mask-values."
            )
        scale = np.float32(255 / found[-1] if len(found) else 0)
        mask = np.rint(levels.clip(0) * scale).astype(np.uint8)
    return Picture(np.asarray(_square(Image.fromarray(mask), size)), (mask.shape[1], mask.shape[0]))


def looks_like_mask(path: Path) -> bool:
    """Whether nearly all of the picture is a few flat colours, as no photograph or scan is."""
    with _opened(path) as image:
        small = image.resize((64, 64), Image.Resampling.NEAREST)
        pixels = np.asarray(small if small.mode in DEEP_MODES else small.convert("RGB")).reshape(64 * 64, -1)
        if image.format == "JPEG":
            pixels = pixels // 16
    counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])[::-1]
    return bool(len(counts) <= 6 or counts[:2].sum() >= 0.9 * counts.sum())


def files_in(folder: Path) -> list[Path]:
    """The files at any depth, in name order, without the hidden ones that file managers leave."""
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files, key=lambda path: path.parts)


def images_in(folder: Path) -> list[Path]:
    """The files that are images by name or by content."""
    return [path for path in files_in(folder) if path.suffix.lower() in SUFFIXES or _is_image(path)]


def _is_image(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return is_dicom(path)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Pillow decodes lazily, so damage surfaces inside the caller's block."""
    try:
        if not path.is_file():
            raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is not a file.")
        if is_dicom(path):
            yield Image.fromarray(read_dicom(path).pixels)
            return
        # Given a name, Pillow maps an uncompressed TIFF into memory and garbles it if it is turned.
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # A phone's JPEG (MPO) carries previews as further frames.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise UserError(f"{path} holds several frames. Save the one that is meant as an image of its own.")
            yield image
    except Image.DecompressionBombError:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels, which is the limit. Scale it down.") from None
    except UnidentifiedImageError:
        raise UserError(f"{path} is not an image in a known format ({', '.join(FORMATS)}, DICOM).") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UserError(f"{path} cannot be read: {error}. Replace the file.") from error


def _square(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)


def _visible(image: Image.Image) -> Image.Image:
    """Eight-bit grey or RGB, with white behind anything transparent."""
    if image.mode in DEEP_MODES:
        return Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _eight_bits(deep: np.ndarray) -> np.ndarray:
    """Scanners put 10, 12 or 14 bits in a 16-bit file: scale by the depth in use, where Pillow would clip."""
    pixels = np.nan_to_num(deep.astype(np.float32), copy=False, posinf=0, neginf=0)
    pixels -= min(float(pixels.min()), 0)
    top = float(pixels.max())
    ranges = [1] * (deep.dtype.kind == "f") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    pixels *= 255 / next((full for full in ranges if top <= full), top)
    return np.rint(pixels).astype(np.uint8)


def _levels(path: Path, image: Image.Image, by_value: bool) -> tuple[np.ndarray, bool]:
    """A number for each pixel of a mask, and whether it is a palette index rather than a shade."""
    if image.mode in ("L", *DEEP_MODES):
        return np.asarray(image), False
    if image.mode == "1":
        return np.asarray(image).astype(np.uint8), False
    colours = np.asarray(image.convert("RGBA"))
    red, green, blue, alpha = np.moveaxis(colours, -1, 0)
    grey = bool((red == green).all() and (green == blue).all())
    if image.mode == "P" and (by_value or not grey):
        return np.asarray(image), True
    if alpha.min() < alpha.max() and (colours[alpha > 0, :3] == colours[alpha > 0, :3][0]).all():
        return alpha, False
    brightest = np.maximum(np.maximum(red, green), blue)
    if not grey and (by_value or _several_hues(colours[brightest >= LABELS_BELOW, :3])):
        raise UserError(f"{path} is in colour, so its object is unclear. Save masks as greyscale or palette PNGs.")
    return brightest, False


def _several_hues(colours: np.ndarray) -> bool:
    """uint8 [N, 3]. Shades of one colour, such as a red object with a soft edge, have one hue."""
    hues = colours / colours.max(axis=1, keepdims=True)
    return bool(len(hues) and np.ptp(hues, axis=0).max() > 0.4)
