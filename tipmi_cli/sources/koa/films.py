"""From a film of both knees to one centred square for each (appendix D.3)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Preprocessing
from tipmi_cli.modalities.dicom import Film, is_dicom
from tipmi_cli.modalities.image import ImageModality
from tipmi_cli.modalities.image_files import files_in
from tipmi_cli.modalities.shades import PERCENTILES
from tipmi_cli.progress import say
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


class KneeFilms(ImageModality):
    """How a run on OAI's knees reads new films."""

    channels = 1
    sided = True
    steps = "one knee each, as tipmi_cli.sources.koa.films.read_knees cuts it from a film"

    def decode(self, raw: Path, preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        return read_knees(raw, preprocessing["size"])

    def chunk_length(self, preprocessing: Preprocessing, device: str) -> int:
        return 8

    def files_in(self, folder: Path) -> tuple[str, list[Path]]:
        """OAI keeps hands, hips and MRI beside the knees, so headers decide if any names the knee view."""
        films = [path for path in files_in(folder) if path.name.lower().endswith(".tar.gz") or is_dicom(path)]
        knees = [path for path in films if FilmFile(path).is_bilateral_pa()]
        if knees and (others := sorted(set(films) - set(knees))):
            say(
                f"Passing over {len(others):,} files whose headers do not say bilateral PA knee: {some(others, 3)}. "
                "To score one, name the file itself."
            )
        return "DICOM films", knees or films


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


# The 1st, 50th and 99th percentiles of the joint's centre in 3,800 OAI films, as fractions of the whole film.
USUAL_X = {"right": (0.18, 0.285, 0.36), "left": (0.625, 0.71, 0.83)}
USUAL_Y = (0.35, 0.50, 0.71)
MARGIN = 0.03

WIDEST_GAP = 13
WIDEST_MARKER = 13
COMPARTMENT_WIDTH, COMPARTMENT_OFFSET = 25, 22
LEG_RADIUS = 75
SPINE_HEIGHT = 6
"""The centre is at the tibial spines, this far above the gaps."""
FAINTEST_BAND = 1.0
"""In grey levels out of 255."""


@dataclass(frozen=True)
class Joint:
    x: float
    y: float
    """Fractions of the film's width and height."""
    found: bool
    """False if no band stood out, so that this is the median position."""


def find_joint(film: np.ndarray, side: str) -> Joint:
    """`film` is float32 [H, W] from 0 to 255, with bone bright."""
    height, width = film.shape
    rows, columns = _search_range(USUAL_Y, height), _search_range(USUAL_X[side], width)
    # The gaps between a frame's beads and a lead marker's strokes would pass for a joint.
    film = ndimage.grey_opening(film, (1, WIDEST_MARKER))
    score = _compartments(_band(film))[rows, columns]
    y, x = np.unravel_index(score.argmax(), score.shape)
    if score[y, x] < FAINTEST_BAND:
        return Joint(USUAL_X[side][1], USUAL_Y[1], found=False)
    row = rows.start + int(y)
    column = np.clip(_middle(film, row, columns.start + int(x), side), columns.start, columns.stop - 1)
    return Joint(float(column + 0.5) / width, (row - SPINE_HEIGHT + 0.5) / height, found=True)


def _search_range(usual: tuple[float, float, float], length: int) -> slice:
    """An unbounded search lands on the shaft in hard films."""
    return slice(int((usual[0] - MARGIN) * length), int((usual[2] + MARGIN) * length) + 1)


def _band(film: np.ndarray) -> np.ndarray:
    """How much darker each pixel is than the bone above and below it. One edge alone, as at a collimator, gives 0."""
    smooth = ndimage.gaussian_filter(film, (0.6, 2))
    return ndimage.black_tophat(smooth, (WIDEST_GAP, 1))


def _compartments(band: np.ndarray) -> np.ndarray:
    """The evidence for a medial and a lateral gap on either side of each pixel, above that of the bone's texture."""
    gap = ndimage.uniform_filter(band, (5, COMPARTMENT_WIDTH))
    gap = np.maximum(gap - ndimage.uniform_filter1d(gap, 41, axis=0), 0)
    one, other = (np.roll(gap, shift, axis=1) for shift in (COMPARTMENT_OFFSET, -COMPARTMENT_OFFSET))
    # The product asks for both gaps, and the sum keeps a knee in which one has closed.
    return (np.sqrt(one * other) + (one + other) / 2) / 2


def _middle(film: np.ndarray, row: int, column: int, side: str) -> float:
    """The middle of the bone around the joint. The band's darkest part lies off centre where one gap has narrowed."""
    profile = film[max(0, row - 30) : row + 25].mean(axis=0)
    positions = np.arange(len(profile))
    own_half = (positions < len(profile) / 2) == (side == "right")
    middle = float(column)
    for _ in range(6):
        near = own_half & (np.abs(positions - middle) <= LEG_RADIUS)
        air, bone = np.percentile(profile[near], (2, 85))
        weights = np.clip((profile[near] - air) / max(bone - air, 1), 0.4, 0.8) - 0.4
        middle = float(np.average(positions[near], weights=weights + 1e-6))
    return middle
