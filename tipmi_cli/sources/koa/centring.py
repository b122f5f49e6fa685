"""Finds the knee joint in half of a film: a dark band, bone on both sides, across a bright leg.

Everything here works on a copy of the film at one pixel per millimetre.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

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
