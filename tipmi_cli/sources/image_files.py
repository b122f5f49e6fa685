"""Opening the file of an image or a mask, with a message for each way in which that fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from tipmi_cli.errors import UserError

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


def square(image: Image.Image, size: int) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)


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
