"""Where each row's image shortcuts go, drawn once for both values so that any setting can be painted later."""

from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError

SQUARES = 4
BOX_GRID = 8
BOX_BANDS = {"black-box": (0, 1), "white-box": (BOX_GRID - 2, BOX_GRID - 1)}
"""Grid rows: the top and bottom quarters, clear of a centred joint and of each other."""
GOOD_CONTRAST = 0.7
CHUNK_BYTES = 1 << 26


def mark_side(name: str, size: int) -> int:
    return max(2, size // 10) if name == "squares" else size // BOX_GRID


def place(name: str, rows: pd.DataFrame, source: Path, random: np.random.Generator) -> np.ndarray:
    """For `background`, [N, 2] indices of backgrounds; for marks, [N, marks, 2] top left corners."""
    if name == "background":
        return _pick_backgrounds(rows["split"].to_numpy(), pd.read_parquet(source / "backgrounds.parquet"), random)
    images = np.load(source / "input.npy", "r")
    size = images.shape[1]
    if name == "squares":
        return random.integers(0, size - mark_side(name, size) + 1, (len(rows), SQUARES, 2))
    chunks = np.array_split(rows["example"].to_numpy(), 1 + len(rows) * images[0].nbytes // CHUNK_BYTES)
    return np.concatenate([_place_boxes(name, images[chunk], random) for chunk in chunks])


def _place_boxes(name: str, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random cell of the box's band among those where it stands out: black on black would be no shortcut."""
    side = mark_side(name, images.shape[1])
    corners = np.array([(row * side, column * side) for row in BOX_BANDS[name] for column in range(BOX_GRID)])
    brightness = np.stack([images[:, y : y + side, x : x + side].mean(axis=(1, 2, 3)) for y, x in corners], axis=1)
    contrast = brightness if name == "black-box" else 255 - brightness
    good = contrast >= GOOD_CONTRAST * contrast.max(axis=1, keepdims=True)
    return corners[(good + random.random(good.shape)).argmax(axis=1)][:, None]


def _pick_backgrounds(splits: np.ndarray, backgrounds: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
    """Each split has backgrounds of its own, and repeats them only when it has too few."""
    distinct = backgrounds.drop_duplicates("digest")
    names, sizes = np.unique(splits, return_counts=True)
    picks = np.zeros((len(splits), 2), int)
    for value in (0, 1):
        pool = random.permutation(distinct.index[distinct["value"] == value])
        if len(pool) < len(names):
            raise UserError(f"Each kind of background needs at least {len(names)} different images, one per split.")
        ends = np.arange(1, len(names) + 1) + (len(pool) - len(names)) * sizes.cumsum() // len(splits)
        for name, size, share in zip(names, sizes, np.split(pool, ends[:-1]), strict=True):
            picks[splits == name, value] = random.permutation(np.resize(share, size))
    return picks
