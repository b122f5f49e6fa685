"""Images of more than eight bits, and the one scale that brings a dataset's to eight.

A scale for each image would let a bright marker darken the tissue around it, and so make a shortcut.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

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
    def of(cls, values: np.ndarray, size: int, inverted: bool = False) -> Deep:
        """From [H, W] or [H, W, 3], stretched to the square."""

        def square(plane: np.ndarray) -> np.ndarray:
            image = Image.fromarray(plane.astype(np.float32))
            return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3))

        def channel(plane: np.ndarray) -> np.ndarray:
            known = np.isfinite(plane)
            if known.all():
                return square(plane)
            # Averaging the known pixels alone keeps the padding's value out of the picture's edge.
            share = square(known)
            return square(np.where(known, plane, 0)) / np.where(share >= 0.5, share, np.nan)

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
