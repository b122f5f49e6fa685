"""Mask files as square uint8 arrays: 255 on the object, 0 off it, and between on its edge or where it is graded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.dicom import is_dicom_file, stored_values
from tipmi_cli.modalities.image_files import (
    DEEP_MODES,
    UPRIGHT,
    deep_colour,
    has_deep_colour,
    opened,
    turn_upright,
)
from tipmi_cli.modalities.squares import Fit, square

# Grey levels below this are too dark to be meant as shades, so they number regions.
LABELS_BELOW = 64
# A mask with more levels than this has soft edges, smooth grades or noise.
MOST_LABELS = 32
# How far JPEG moves the level of a flat region.
JPEG_DRIFT = 12


@dataclass(frozen=True)
class Mask:
    pixels: np.ndarray
    shape: tuple[int, int]
    """The width and height of the upright original."""
    orientation: int
    rim: float
    """The share of the original's outermost pixels that the object covers; NaN if it is all object or has none."""
    values: tuple[int, int]
    """What `--mask-values` calls the object and the rest."""


@dataclass(frozen=True)
class _Drawing:
    levels: np.ndarray
    """[H, W], 0 off the object."""
    values: np.ndarray
    """[H, W], what `--mask-values` refers to."""
    indexed: bool = False
    lossy: bool = False


def read_mask(path: Path, size: int, values: Sequence[int] | None = None, fit: Fit = "stretch") -> Mask:
    """`values` are the grey levels or palette indices that count as the object in a label map."""
    drawing, orientation = _drawing(path)
    mask = _shades(path, drawing) if values is None else _chosen(drawing, values) * np.uint8(255)
    inside = mask > 127
    rim = np.concatenate([inside[0], inside[-1], inside[1:-1, 0], inside[1:-1, -1]]).mean()
    on, off = np.nan_to_num(drawing.values.flat[[int(mask.argmax()), int(mask.argmin())]])
    return Mask(
        np.asarray(square(Image.fromarray(mask), size, fit)),
        (mask.shape[1], mask.shape[0]),
        orientation,
        float(rim) if inside.any() and not inside.all() else np.nan,
        (int(on), int(off)),
    )


def looks_like_mask(path: Path) -> bool:
    """Whether nearly all of the picture is a few flat colours, as no photograph or scan is."""
    if is_dicom_file(path):
        values = stored_values(path)
        pixels = values[np.ix_(*(np.linspace(0, side - 1, 64, dtype=int) for side in values.shape[:2]))]
    else:
        with opened(path) as image:
            deep = has_deep_colour(image)
            whole = Image.fromarray(deep_colour(path)[..., :3].max(axis=2)) if deep else image
            small = whole.resize((64, 64), Image.Resampling.NEAREST)
            pixels = np.asarray(small if small.mode in DEEP_MODES else small.convert("RGB"))
            if image.format == "JPEG":
                pixels = pixels // 16
    counts = np.sort(np.unique(pixels.reshape(64 * 64, -1), axis=0, return_counts=True)[1])[::-1]
    return bool(len(counts) <= 6 or counts[:2].sum() >= 0.9 * counts.sum())


def _drawing(path: Path) -> tuple[_Drawing, int]:
    """The upright mask and its EXIF orientation."""
    if is_dicom_file(path):
        stored = stored_values(path)
        return _Drawing(stored, stored) if stored.ndim == 2 else _coloured(path, stored), UPRIGHT
    with opened(path) as image:
        deep = has_deep_colour(image)
        orientation = turn_upright(image)
        if deep:
            drawing = _coloured(path, deep_colour(path))
        elif image.format == "JPEG":
            drawing = _from_jpeg(path, image)
        elif image.mode == "P":
            drawing = _from_palette(image)
        elif image.mode in ("1", "L", *DEEP_MODES):
            levels = np.asarray(image).astype(np.uint8) if image.mode == "1" else np.asarray(image)
            drawing = _Drawing(levels, levels)
        else:
            drawing = _coloured(path, np.asarray(image.convert("RGBA")))
    return drawing, orientation


def _from_palette(image: Image.Image) -> _Drawing:
    """The background is the entry that shows as black or clear, and only failing that the first."""
    indices = np.asarray(image)
    used, first = np.unique(indices, return_index=True)
    colours = np.asarray(image.convert("RGBA")).reshape(-1, 4)[first].astype(int)
    clear = colours[:, 3] == 0
    shown = np.zeros(256, np.uint8)
    if not np.ptp(colours[:, :3], axis=1).any():
        drawn_in_alpha = np.ptp(colours[:, 3]) and not np.ptp(colours[~clear, 0])
        shown[used] = colours[:, 3] if drawn_in_alpha else colours[:, 0] * ~clear
        return _Drawing(shown[indices], indices)
    blank = clear if clear.any() else ~colours[:, :3].any(axis=1)
    shown[used] = 255 * (~blank if blank.any() else used > 0)
    # Several colours are several labels, which the message names by index.
    return _Drawing(shown[indices], indices, indexed=bool(np.count_nonzero(shown) > 1))


def _coloured(path: Path, colours: np.ndarray) -> _Drawing:
    """From [H, W, 3 or 4]."""
    if colours.shape[2] == 4 and np.ptp(alpha := colours[..., 3]):
        if not np.ptp(colours[alpha > 0, :3], axis=0).any():
            return _Drawing(alpha, alpha)
        colours = colours * (alpha > 0)[..., None]
    red, green, blue = np.moveaxis(colours[..., :3], -1, 0)
    brightest = np.maximum(np.maximum(red, green), blue)
    if (red != green).any() or (green != blue).any():
        _require_one_hue(path, colours[brightest >= min(LABELS_BELOW, brightest.max()), :3])
    return _Drawing(brightest, brightest)


def _from_jpeg(path: Path, image: Image.Image) -> _Drawing:
    """By brightness, since JPEG smears colour over several pixels."""
    if image.mode != "L":
        colours = np.asarray(image.convert("RGB"))
        _require_one_hue(path, colours[_interior(colours.max(axis=2) >= LABELS_BELOW + 2 * JPEG_DRIFT, 6)])
    levels = np.asarray(image.convert("L"))
    if levels.max() > JPEG_DRIFT:
        regions = _regions(levels, noisy=True)
        if len(regions) > 1:
            kept = np.uint8([0, *regions])
            levels = kept[np.abs(np.arange(256)[:, None] - kept).argmin(axis=1)][levels]
        else:
            levels = _without_noise(levels, blur=1.5)
    return _Drawing(levels, levels, lossy=True)


def _require_one_hue(path: Path, colours: np.ndarray) -> None:
    """[N, 3]. Shades of one colour, such as a red object with a soft edge, have one hue."""
    if len(colours) and np.ptp(colours / colours.max(axis=1, keepdims=True), axis=0).max() > 0.4:
        raise UserError(f"{path} is in colour, so its object is unclear. Save masks as greyscale or palette PNGs.")


def _chosen(drawing: _Drawing, values: Sequence[int]) -> np.ndarray:
    drift = JPEG_DRIFT if drawing.lossy and drawing.values.max() > JPEG_DRIFT else 0
    return np.isin(drawing.values, np.add.outer(values, np.arange(-drift, drift + 1)))


def _shades(path: Path, drawing: _Drawing) -> np.ndarray:
    """uint8 [H, W], with the highest level as 255."""
    levels = drawing.levels
    found = _found(levels)
    if drawing.indexed or _is_label_map(levels, found):
        regions = _regions(levels, noisy=True) if len(found) > MOST_LABELS else []
        labels = regions if len(regions) > 1 else np.unique(drawing.values[levels > 0])
        raise UserError(
            f"{path} is a label map, with the values {some(labels, 8)}. Say which are the object with --mask-values."
        )
    scale = np.float32(255 / found[-1] if len(found) else 0)
    mask = np.rint(np.nan_to_num(levels.clip(0)) * scale).astype(np.uint8)
    # A PNG that was once a JPEG has the noise too, around an edge that is still sharp.
    return _without_noise(mask, blur=0.2) if len(found) > 1 else mask


def _found(levels: np.ndarray) -> np.ndarray:
    if levels.dtype == np.uint8:
        return np.flatnonzero(Image.fromarray(levels).histogram()[1:]) + 1
    return np.unique(levels[levels > 0])


def _is_label_map(levels: np.ndarray, found: np.ndarray) -> bool:
    """Grades run into each other or lie along an edge, where labels are few, small numbers, or fill flat regions."""
    if len(found) <= 3:
        return len(found) > 1
    if (found % 1).any():
        return False
    return found[-2] < LABELS_BELOW or len(_regions(levels, noisy=len(found) > MOST_LABELS)) > 1


def _regions(levels: np.ndarray, noisy: bool) -> list[int]:
    """The levels above 0 that fill flat regions. Among noise, those must be large and far apart."""
    across, down = levels[:, 1:] == levels[:, :-1], levels[1:] == levels[:-1]
    flat = _interior(across[1:] & down[:, 1:], 1)
    floor = JPEG_DRIFT if noisy else 0
    found, counts = np.unique(levels[1:, 1:][flat & (levels[1:, 1:] > floor)], return_counts=True)
    if noisy:
        large = counts > 0.01 * np.count_nonzero(levels > 2 * floor)
        found, counts = found[large], counts[large]
        if counts.sum() < 0.2 * np.count_nonzero(levels > 2 * floor):
            return []
    runs = np.split(np.arange(len(found)), np.flatnonzero(np.diff(found) > floor) + 1)
    return [int(found[run[counts[run].argmax()]]) for run in runs if len(run)]


def _without_noise(levels: np.ndarray, blur: float) -> np.ndarray:
    """Only 0 and the object's level, if the shades between make a band of at most `blur` pixels along its edge."""
    level = np.median(levels[levels > levels.max() / 2])
    inside = levels > level / 2
    between = (levels > level / 4) & (levels < level * 0.75)
    edge = inside & ~_interior(inside, 1)
    return inside * np.uint8(level) if between.sum() <= blur * edge.sum() else levels


def _interior(region: np.ndarray, depth: int) -> np.ndarray:
    """The pixels with nothing but the region within `depth` of them."""
    from scipy.ndimage import minimum_filter

    return minimum_filter(region, 2 * depth + 1)
