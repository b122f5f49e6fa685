"""Objects as annotation tools save them, drawn into one mask. The centre of the first pixel is (0.5, 0.5)."""

import base64
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from PIL import Image

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.image_files import MAX_PIXELS

RunOrder = Literal["columns", "rows"]
RUNS = re.compile(r"\d+\s+\d+(?:\s+\d+\s+\d+)*")
OVERHANG = 0.25
"""Of a side. A hand may slip past the edge, but a corner further out belongs to another image."""


@dataclass(frozen=True, slots=True)
class Shape:
    name: str
    kind: str
    """polygon: x, y, x, y, ...; rle: COCO's; columns or rows: a cell of runs; patch: a corner and a PNG."""
    content: Any
    is_hole: bool = False


@dataclass(frozen=True, slots=True)
class Outline:
    origin: str
    """For messages."""
    shapes: Sequence[Shape]
    size: tuple[int, int] | None = None
    """The width and height that it was drawn at, if its format says."""
    relative: bool = False
    """Whether its corners are shares of the sides."""
    upright: bool = False
    """Whether its tool is known to turn a photo as viewers do."""

    def __str__(self) -> str:
        return self.origin

    def drawn(self, size: tuple[int, int]) -> np.ndarray:
        """bool [height, width]."""
        if not (min(size) > 0 and size[0] * size[1] <= MAX_PIXELS):
            raise UserError(f"{self} is {size[0]:,} x {size[1]:,}, and a mask has 1 to {MAX_PIXELS:,} pixels.")
        mask = np.zeros(size[::-1], bool, "F")
        for shape in self.shapes:
            try:
                own = self._shape(shape, *size)
            except (TypeError, ValueError, KeyError, OSError, OverflowError, Image.DecompressionBombError) as error:
                raise UserError(f"{self} has a bad object{f' {shape.name!r}' * bool(shape.name)}: {error}.") from None
            mask = mask & ~own if shape.is_hole else mask | own
        return mask

    def _shape(self, shape: Shape, width: int, height: int) -> np.ndarray:
        from pycocotools import mask as coco

        if shape.kind == "polygon":
            corners = np.asarray(shape.content, float).reshape(-1, 2) * ((width, height) if self.relative else 1)
            if len(corners) < 3:
                raise ValueError("it has under three corners")
            if not (abs(corners / (width, height) - 0.5) <= 0.5 + OVERHANG).all():
                raise ValueError(f"it reaches far outside the {width} x {height} pixels of its image")
            (rle,) = coco.frPyObjects([corners.ravel().tolist()], height, width)
            return _from_coco(rle | {"counts": rle["counts"].decode()}, width, height)
        if shape.kind == "rle":
            return _from_coco(shape.content, width, height)
        if shape.kind in ("columns", "rows"):
            return _from_runs(shape.content, width, height, shape.kind)
        if shape.kind == "patch":
            (left, top), content = shape.content
            patch = Image.open(io.BytesIO(base64.b64decode(content)), formats=["PNG"])
            whole = Image.new("L", (width, height))
            whole.paste(patch.convert("L"), (int(left), int(top)))
            return np.asarray(whole) > 0
        raise ValueError(f"a {shape.kind} has no area. Choose the others with --objects")


def _from_coco(rle: dict[str, Any], width: int, height: int) -> np.ndarray:
    if list(rle["size"]) != [height, width]:
        raise ValueError(f"its run lengths have the size {rle['size']}, and its image [{height}, {width}]")
    counts = _unpacked(rle["counts"]) if isinstance(rle["counts"], str) else np.array(rle["counts"], np.int64)
    if counts.min() < 0 or counts.sum(dtype=float) != width * height:
        raise ValueError("its run lengths do not add up to its image")
    return _alternating(counts).reshape((height, width), order="F")


def _unpacked(text: str) -> np.ndarray:
    """pycocotools does not check the lengths: given a text that was cut off, it returns stray memory or hangs.

    A number takes five bits from each letter, the lowest first, until a letter lacks the sixth. It is signed, and from
    the fourth on it is a change from the number two before.
    """
    letters = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    lasts = np.flatnonzero((letters & 32) == 0)
    sizes = np.diff(lasts, prepend=-1)
    if not text or sizes.sum() != len(letters):
        raise ValueError("its run lengths are cut off")
    firsts = lasts + 1 - sizes
    counts = np.add.reduceat((letters & 31) << 5 * (np.arange(len(letters)) - firsts.repeat(sizes)), firsts)
    counts -= (letters[lasts] >> 4 & 1) << 5 * sizes
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def _from_runs(cell: str, width: int, height: int, order: str) -> np.ndarray:
    starts, lengths = np.array(cell.split(), np.int64).reshape(-1, 2).T
    counts = np.diff(np.column_stack([starts, starts + lengths]).ravel(), prepend=1, append=width * height + 1)
    if counts.min() < 0:
        raise ValueError(f"its starts must count up from 1, and its runs lie apart within {width} x {height} pixels")
    return _alternating(counts).reshape((height, width), order="F" if order == "columns" else "C")


def _alternating(counts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts)


def holds_runs(cell: str) -> bool:
    """For guessing: COCO's run lengths, or several pairs whose starts rise."""
    if cell.startswith("{"):
        return "counts" in cell
    starts = list(map(float, cell.split()[::2])) if RUNS.fullmatch(cell) else []
    return len(starts) > 2 and bool((np.diff(starts) > 0).all())


def outline_in(cell: str, order: RunOrder | None) -> Outline | None:
    """None if the cell holds something else, such as a path."""
    if RUNS.fullmatch(cell):
        if order is None:
            raise UserError(
                "run lengths do not say how the pixels are numbered. Pass --run-order columns if down each column, "
                "as in most Kaggle contests, or --run-order rows if along each row."
            )
        return Outline("the cell of run lengths", [Shape("", order, cell)])
    if not cell.startswith("{"):
        return None
    try:
        # As JSON, or as Python prints it.
        rle = json.loads(re.sub(r"b?'", '"', cell) if cell.startswith("{'") else cell)
        height, width = map(int, rle["size"])
    except ValueError, TypeError, KeyError, OverflowError, RecursionError:
        raise UserError('run lengths in COCO\'s form look like {"size": [height, width], "counts": ...}.') from None
    return Outline("the cell of run lengths", [Shape("", "rle", rle)], (width, height))
