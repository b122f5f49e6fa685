"""From stored values to 8-bit shades: by a DICOM header (PS3.3 C.11), or by one scale for a dataset's deep images.

A scale for each image would let a bright marker darken the tissue around it, and so make a shortcut.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tipmi_cli.modalities.squares import Fit, square

if TYPE_CHECKING:
    from pydicom import Dataset


SAMPLE_PIXELS = 250_000
PERCENTILES = (0.5, 99.5)
IMAGE_PERCENTILES = (5, 95)
# A value at either extreme that covers less of the image than this is burnt-in lettering or a fault of the sensor.
MARKER_SHARE = 0.05

type Span = tuple[float, float]


@dataclass(frozen=True)
class Deep:
    values: np.ndarray
    """float32 [size, size, 1 or 3], with NaN where there is no picture."""
    span: Span
    """The values between which nearly all of the original lies."""
    inverted: bool
    """Whether high values are dark."""

    @classmethod
    def of(cls, values: np.ndarray, size: int, fit: Fit, inverted: bool = False) -> Deep:
        """From [H, W] or [H, W, 3]."""

        def small(plane: np.ndarray) -> np.ndarray:
            return np.asarray(square(Image.fromarray(plane.astype(np.float32)), size, fit))

        def channel(plane: np.ndarray) -> np.ndarray:
            known = np.isfinite(plane)
            if known.all() and fit != "pad":
                return small(plane)
            # Averaging the known pixels alone keeps the padding's value out of the picture's edge.
            share = small(known)
            return small(np.where(known, plane, 0)) / np.where(share >= 0.5, share, np.nan)

        planes = np.moveaxis(np.atleast_3d(values), -1, 0)
        return cls(np.dstack([channel(plane) for plane in planes]), _span(values), inverted)

    def pixels(self, scale: Sequence[float]) -> np.ndarray:
        """uint8 [size, size, 3], where `scale` holds the values that become 0 and 255."""
        low, high = scale
        shade = np.clip((self.values - low) / (high - low), 0, 1)
        shown = np.rint(255 * np.nan_to_num(1 - shade if self.inverted else shade)).astype(np.uint8)
        return np.broadcast_to(shown, (*shown.shape[:2], 3)).copy()


def common_scale(spans: Sequence[Span]) -> list[float]:
    """The values for black and white, which hold the spans of all but the oddest images.

    Its width is a power of two and it starts at 0 where it can, so that one scanner's datasets tend to get one scale.
    """
    lows, highs = np.transpose(spans)
    low = float(np.percentile(lows, IMAGE_PERCENTILES[0], method="nearest"))
    high = float(np.percentile(highs, IMAGE_PERCENTILES[1], method="nearest"))
    if 0 < low < high / 2 or 0 < low == high:
        low = 0.0
    return [low, low + 2.0 ** math.ceil(math.log2(high - low or 1))]


def suits(scale: Sequence[float], span: Span) -> bool:
    """Whether an image keeps its contrast. One of 12 bits among those of 16 does not, nor the reverse."""
    kept = np.ptp(np.clip(span, scale[0], scale[1]))
    return span[0] == span[1] or bool(kept > max(np.ptp(scale) / 15, np.ptp(span) / 4))


def sample_of(values: np.ndarray) -> np.ndarray:
    """Enough evenly spaced pixels for percentiles."""
    step = max(1, math.isqrt(values.size // SAMPLE_PIXELS))
    return values[::step, ::step]


def _span(values: np.ndarray) -> Span:
    sample = sample_of(values).astype(np.float64)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 0
    extremes = float(sample.min()), float(sample.max())
    markers = [value for value in extremes if (sample == value).mean() < MARKER_SHARE]
    low, high = np.percentile(sample[~np.isin(sample, markers)], PERCENTILES)
    return (float(low), float(high)) if low < high else extremes


def as_shown(stored: np.ndarray, dataset: Dataset) -> tuple[np.ndarray, bool]:
    """The picture, and whether its high values are yet to be made dark.

    It is uint8 as a viewer shows it, if the file has a window, a VOI LUT or only 8 bits. Otherwise it is float32 in
    the modality's units, with NaN for padding.
    """
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8), False
    if stored.ndim == 3:
        return stored if stored.dtype == np.uint8 else stored.astype(np.float32), False
    # A MONOCHROME1 file may say INVERSE too, and means one inversion.
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"

    def show(values: np.ndarray) -> np.ndarray:
        units = apply_modality_lut(values.astype(np.int64) if values.dtype.kind != "f" else values, dataset)
        padding = _is_padding(values, dataset)
        shade = _windowed(units, dataset)
        if shade is None and stored.dtype != np.uint8:
            return np.where(padding, np.nan, units).astype(np.float32)
        shade = values / (2**dataset.BitsStored - 1) if shade is None else shade
        return np.rint(255 * np.where(padding, 0, 1 - shade if inverted else shade)).astype(np.uint8)

    shown = _for_each_value(stored, show)
    return shown, inverted and shown.dtype != np.uint8


def stretched(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    """uint8, between the film's own percentiles and whatever its window, with bone bright."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)[..., :3]
    if stored.ndim == 3 and stored.dtype == np.uint8:
        return stored

    low, high = np.percentile(apply_modality_lut(sample_of(stored), dataset), PERCENTILES)
    if low == high:  # Nearly flat.
        extremes = apply_modality_lut(np.array([stored.min(), stored.max()]), dataset)
        low, high = extremes.min(), extremes.max()

    def to_bytes(values: np.ndarray) -> np.ndarray:
        grey = np.clip((apply_modality_lut(values, dataset) - float(low)) / (float(high) - float(low) or 1), 0, 1)
        return np.rint(255 * (1 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey)).astype("u1")

    return _for_each_value(stored, to_bytes)


def _for_each_value(stored: np.ndarray, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    if stored.dtype.itemsize != 2:
        return convert(stored)
    # A table over all 65,536 values spares a floating-point copy of the film.
    return convert(np.arange(2**16, dtype=np.uint16).view(stored.dtype))[stored.view(np.uint16)]


def _windowed(units: np.ndarray, dataset: Dataset) -> np.ndarray | None:
    """From 0 to 1, by the first VOI LUT or else the first window. None if there is neither."""
    from pydicom import Dataset
    from pydicom.pixels import apply_voi, apply_windowing

    tables = dataset.get("VOILUTSequence")
    if tables and tables[0].get("LUTData"):
        entries, first, bits = tables[0].LUTDescriptor
        # pydicom indexes the table in the type of its entries, which wraps around unless both of these are done.
        tables[0].LUTDescriptor = [entries, first, 16]
        inside = np.clip(np.rint(units), first, first + (entries or 2**16) - 1).astype(np.int64)
        return np.minimum(apply_voi(inside, dataset) / (2**bits - 1), 1)
    centre, width = (np.ravel(dataset.get(keyword))[0] for keyword in ("WindowCenter", "WindowWidth"))
    function = dataset.get("VOILUTFunction") or "LINEAR"
    if centre is None or width is None or width <= 0:
        return None
    # pydicom spreads the window over the range of the stored values, so with one bit that is from 0 to 1.
    window = Dataset()
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 1, 0
    window.WindowCenter, window.WindowWidth = float(centre), float(width)
    window.VOILUTFunction = "LINEAR_EXACT" if function == "LINEAR" and width <= 1 else function
    with np.errstate(over="ignore"):
        return np.nan_to_num(apply_windowing(units, window))


def _is_padding(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    ends = [dataset.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Scanners write -2000 as 63536 and the reverse, which the cast undoes.
    limits = np.array([end for end in ends if end is not None], np.int64).astype(values.dtype)
    return (limits.min() <= values) & (values <= limits.max()) if limits.size else np.zeros(values.shape, bool)
