"""Image files as square uint8 arrays, turned upright."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.dicom import device_fields, is_dicom, is_dicom_file, read_dicom, shown_values
from tipmi_cli.modalities.shades import Deep
from tipmi_cli.modalities.squares import Fit, square
from tipmi_cli.progress import track

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000")
DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
UPRIGHT = 1
OTHER_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Any format but DICOM. Pillow decodes lazily, so damage surfaces inside the caller's block."""
    try:
        if not path.is_file():
            raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is not a file.")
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


def turn_upright(image: Image.Image) -> int:
    """Turn the image by its EXIF orientation, from 1 to 8, and return that."""
    orientation = image.getexif().get(ExifTags.Base.Orientation, UPRIGHT)
    ImageOps.exif_transpose(image, in_place=True)
    return orientation if orientation in range(1, 9) else UPRIGHT


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether a PNG or TIFF, not yet decoded, has 16 bits a colour. Pillow's mode for it says 8."""
    layouts = [tile.args[0] if isinstance(tile.args, tuple) else tile.args for tile in image.tile[:1]]
    return any(str(layout).startswith("R") and str(layout)[-4:] in OTHER_BYTE_ORDER for layout in layouts)


def deep_colour(path: Path) -> np.ndarray:
    """uint16 [H, W, 3 or 4], upright. Pillow keeps only high bytes, so the low ones are read in the other order."""

    def swapped(layout: str) -> str:
        return layout[:-4] + OTHER_BYTE_ORDER[layout[-4:]]

    with opened(path) as high, opened(path) as low:
        low.tile = [
            tile._replace(
                args=(swapped(tile.args[0]), *tile.args[1:])
                if isinstance(tile.args, tuple)
                else swapped(str(tile.args))
            )
            for tile in low.tile
        ]
        turn_upright(high)
        turn_upright(low)
        return np.asarray(high, np.uint16) << 8 | np.asarray(low)


# HEIF and AVIF are not read, but listed so that a folder of them is refused rather than passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".jp2", ".dcm"),
    *(".heic", ".heif", ".avif"),
)


class Picture(NamedTuple):
    pixels: np.ndarray | Deep
    """uint8 [size, size, 3], or values that wait for the dataset's scale."""
    shape: tuple[int, int]
    """The width and height of the upright original."""
    orientation: int = UPRIGHT
    """The EXIF tag by which it was turned."""
    device: dict[str, str] | None = None
    """What a DICOM header says of the machine."""


def image_picture(path: Path, size: int, fit: Fit = "stretch") -> Picture:
    """The format is told from the content, not from the name."""
    if is_dicom_file(path):
        values, inverted = shown_values(path)
        is_shown = values.dtype == np.uint8
        pixels = _rgb(Image.fromarray(values), size, fit) if is_shown else Deep.of(values, size, fit, inverted)
        return Picture(pixels, (values.shape[1], values.shape[0]), device=device_fields(path))
    with opened(path) as image:
        shape, in_deep_colour = image.size, has_deep_colour(image)
        # A JPEG can be decoded at a half, a quarter or an eighth of its size for much less work.
        image.draft(None, (size, size))
        drafted = image.size
        orientation = turn_upright(image)
        if in_deep_colour:
            colours = deep_colour(path).astype(np.float32)
            colours[(colours[..., 3:] == 0).any(axis=2)] = np.nan
            pixels = Deep.of(colours[..., :3], size, fit)
        else:
            pixels = Deep.of(np.asarray(image), size, fit) if image.mode in DEEP_MODES else _rgb(image, size, fit)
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


def whole_picture(path: Path) -> Image.Image:
    """An image of 8 bits as RGB, upright and at its own size."""
    if is_dicom_file(path):
        return Image.fromarray(shown_values(path)[0]).convert("RGB")
    with opened(path) as image:
        turn_upright(image)
        return _opaque(image).convert("RGB")


def _opaque(image: Image.Image) -> Image.Image:
    """Grey or RGB, with white behind anything transparent."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _rgb(image: Image.Image, size: int, fit: Fit = "stretch") -> np.ndarray:
    """An 8-bit image as uint8 [size, size, 3]."""
    small = square(_opaque(image), size, fit)
    return np.asarray(small if small.mode == "RGB" else small.convert("RGB"))


def read_unscaled(path: Path, size: int) -> np.ndarray:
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
