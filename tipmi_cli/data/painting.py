"""Injected shortcuts: where each goes, drawn once for both values, and painting them by the batch."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tipmi_cli.data.shortcuts import INJECTED, NEED_MASKS
from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Images, Store, Texts, Values, blend

if TYPE_CHECKING:
    import torch
    from torch import Tensor


PLACED = ("background", "squares", "black-box", "white-box")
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


TINT = (48, 0, -48)


def paint_images(
    stored: Callable[[str], Any], examples: np.ndarray, drawn: dict[str, np.ndarray], places: dict[str, np.ndarray]
) -> Values:
    """`stored` gives a source's values by role. `drawn` and `places` are by shortcut, with a row for each example."""
    clean = stored("input").subset(examples)
    switches = {name: Store(drawn[name] == 1) for name in INJECTED if name in drawn}
    corners = {name: Store(places[name]) for name in places if name != "background"}
    if drawn.keys() & set(NEED_MASKS):
        masks = stored("mediator").subset(examples)
    if "background" in drawn:
        behind = stored("backgrounds").subset(places["background"][np.arange(len(examples)), drawn["background"]])

    def load(rows: Tensor, device: torch.device) -> Tensor:
        images = clean.load(rows, device)
        for name, switch in switches.items():
            on = switch.take(rows, device)[:, None, None, None]
            if name == "background":
                images = blend(images, behind.load(rows, device), masks.load(rows, device))
            elif name == "tint":
                tinted = (images + rows.new_tensor(TINT).to(device, non_blocking=True)[:, None, None]).clamp(0, 255)
                images = blend(tinted, images, masks.load(rows, device) * on)
            else:
                covered = _cover(corners[name].take(rows, device), mark_side(name, images.shape[-1]), images)
                images = images.masked_fill_(covered & on, 255 if name == "white-box" else 0)
        return images

    return Images(len(examples), clean.size, load)


def _cover(corners: Tensor, side: int, images: Tensor) -> Tensor:
    """From top left corners [B, marks, 2] to the pixels under the marks, [B, 1, size, size]."""
    import torch

    offsets = torch.arange(images.shape[-1], device=images.device) - corners[..., None]
    inside = ((offsets >= 0) & (offsets < side)).float()  # [B, marks, 2, size]
    return (inside[:, :, 0].mT @ inside[:, :, 1] > 0)[:, None]


SUFFIX_TOKENS = 20

_ONE_SIDED = {"the-be": ("the|be", "xxxxx"), "a-to": ("a|to", "yyyyy")}
_HEAD = re.compile(rf"(?:\s*\S+){{0,{SUFFIX_TOKENS}}}")


def paint_texts(
    stored: Callable[[str], Any], examples: np.ndarray, drawn: dict[str, np.ndarray], places: dict[str, np.ndarray]
) -> Values:
    """By rewriting frequent words (the paper's appendix D.2; Veitch et al. 2021, B.2.2)."""
    texts = stored("input").subset(examples).texts
    for name, values in drawn.items():
        texts = [paint_text(name, text, value) for text, value in zip(texts, values, strict=True)]
    return Texts(texts)


def paint_text(name: str, text: str, value: int) -> str:
    if name == "suffix":
        return _HEAD.sub(lambda head: _append("and|the", "xxxxx" if value else "yyyyy", head[0]), text, count=1)
    return _append(*_ONE_SIDED[name], text) if value else text


def _append(words: str, suffix: str, text: str) -> str:
    return re.sub(rf"\b(?:{words})\b", rf"\g<0>{suffix}", text, flags=re.IGNORECASE)


PAINTERS = {"image": paint_images, "text": paint_texts}
