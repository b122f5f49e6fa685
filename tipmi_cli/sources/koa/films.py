"""From a film of both knees to one centred square for each (appendix D.3)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tipmi_cli.errors import UserError
from tipmi_cli.sources.deep_images import PERCENTILES
from tipmi_cli.sources.dicom import Film
from tipmi_cli.sources.koa.centring import Joint, find_joint
from tipmi_cli.sources.koa.series import FilmFile

SIDES = ("right", "left")
"""In the order of the film's halves and of the tables' SIDE codes, 1 and 2. The DICOM Laterality tag misleads."""

CROP_MM = 140
PLAUSIBLE_MM = (200, 600)
USUAL_WIDTH_MM = 400


@dataclass(frozen=True)
class Knee:
    pixels: np.ndarray
    """uint8 [size, size, 1]"""
    joint: Joint


def read_knees(path: Path, size: int) -> dict[str, np.ndarray]:
    """The patient's "right" and "left" knee, each uint8 [size, size, 1], from a DICOM file or its `.tar.gz`."""
    try:
        return {side: knee.pixels for side, knee in cut_knees(FilmFile(path).read(), size).items()}
    except UserError as error:
        raise type(error)(f"{path}: {error}") from None


def cut_knees(film: Film, size: int) -> dict[str, Knee]:
    image = Image.fromarray(film.pixels)
    image = image if image.mode == "L" else image.convert("L")
    if image.width < 2 or not 1 / 3 < image.height / image.width < 3 or film.pixels.min() == film.pixels.max():
        raise UserError("The image is blank or not shaped like a film of two knees.")
    width_mm, height_mm = film_millimetres(film)
    coarse = image.resize((round(width_mm), round(height_mm)), Image.Resampling.BILINEAR, reducing_gap=2)
    reach = (CROP_MM / 2 / width_mm * image.width, CROP_MM / 2 / height_mm * image.height)
    knees = {}
    for half, side in enumerate(SIDES):
        joint = find_joint(np.asarray(coarse, dtype=np.float32), side)
        knees[side] = Knee(_crop(image, half, joint, reach, size), joint)
    return knees


def film_millimetres(film: Film) -> tuple[float, float]:
    """Width and height. A spacing that is absent, or a placeholder such as 1.0, gives way to the usual width."""
    rows, columns = film.pixels.shape[:2]
    if film.spacing:
        extent = (columns * film.spacing[1], rows * film.spacing[0])
        if PLAUSIBLE_MM[0] <= extent[0] <= PLAUSIBLE_MM[1] and 1 / 3 < extent[1] / extent[0] < 3:
            return extent
    return USUAL_WIDTH_MM, USUAL_WIDTH_MM * rows / columns


def _crop(image: Image.Image, half: int, joint: Joint, reach: tuple[float, float], size: int) -> np.ndarray:
    """The square around the joint, stretched to full contrast. It is black beyond its own half of the film."""
    x, y, middle = joint.x * image.width, joint.y * image.height, image.width // 2
    left, top, right, bottom = round(x - reach[0]), round(y - reach[1]), round(x + reach[0]), round(y + reach[1])
    start, stop = (middle, image.width) if half else (0, middle)
    inside = (max(left, start), max(top, 0), min(right, stop), min(bottom, image.height))
    part = image.crop(inside)
    square = Image.new("L", (max(1, right - left), max(1, bottom - top)))
    square.paste(part, (inside[0] - left, inside[1] - top))

    shares = np.cumsum(part.histogram()) / max(1, part.width * part.height) * 100
    low, high = np.searchsorted(shares, PERCENTILES)
    # Shrinking in floating point keeps the grey levels that stretching a dim knee would leave empty.
    grey = np.asarray(square.convert("F").resize((size, size), Image.Resampling.BILINEAR, reducing_gap=2))
    return np.rint(255 * np.clip((grey - low) / max(1, high - low), 0, 1)).astype(np.uint8)[..., None]
