"""Decoding a table's columns of images and masks, a row at a time, into `input.npy` and `mediator.npy`."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from PIL import ExifTags, Image

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.image_files import UPRIGHT, Picture, image_picture, turn_upright
from tipmi_cli.modalities.mask_files import Mask, read_mask
from tipmi_cli.modalities.outlines import Outline
from tipmi_cli.modalities.shades import Deep, Span, common_scale, suits
from tipmi_cli.modalities.squares import Fit, square
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import say, track, warn
from tipmi_cli.tables.problems import Problems, attempt, spans

MaskOrientation = Literal["upright", "stored"]

# Objects seldom cover this much of the picture's rim, and backgrounds nearly always do.
BACKGROUND_RIM = 0.7
WHICH_WAY = (
    "the image has an EXIF orientation and its mask has none. Pass --mask-orientation upright if masks were drawn on "
    "the image as viewers turn it, or --mask-orientation stored if on its stored pixels."
)


@dataclass(frozen=True)
class PictureColumn:
    role: str
    is_mask: bool
    paths: Sequence[Path | Outline | None]

    @property
    def channels(self) -> int:
        return 1 if self.is_mask else 3


@dataclass(frozen=True)
class Stored:
    preprocessing: dict[str, dict[str, Any]]
    """By role: what `predict` needs to read further files alike."""
    notes: dict[str, Any]
    originals: list[dict[str, Any]]
    """Of each input image: what storing it loses."""


@dataclass(frozen=True)
class Pictures:
    """The input's column comes before the mediator's."""

    columns: Sequence[PictureColumn]
    rows: Sequence[int]
    size: int
    mask_values: Sequence[int] | None
    mask_orientation: MaskOrientation | None = None
    """What masks were drawn on, where an image has an EXIF orientation."""
    scale: list[float] | None = None
    """Of the input's deep images, if it is not theirs to set."""
    fit: Fit = "stretch"

    def files(self) -> list[Path]:
        return [path for column in self.columns for path in column.paths if isinstance(path, Path)]

    def all_exist(self) -> bool:
        files = self.files()
        return all(path.is_file() for path in track(files, "Finding files", len(files)))

    def check(self, problems: Problems) -> None:
        """Read every file and keep none, so that one report covers them all."""
        for _ in self._decoded(problems):
            pass

    def store(self, folder: Path, problems: Problems) -> Stored:
        """Write the arrays, or refuse every bad row."""
        needed = len(self.rows) * self.size**2 * sum(column.channels for column in self.columns)
        if needed > (free := shutil.disk_usage(folder).free):
            raise UserError(
                f"{len(self.rows):,} rows at --size {self.size} need {needed / 2**30:,.1f} GB, and "
                f"{free / 2**30:,.1f} GB is free. Pass a smaller --size, or a --work on another disk."
            )
        empty, originals = [], []
        readers: dict[str, dict[str, Any]] = {}
        with ExitStack() as stack:
            arrays = [
                _Array(
                    stack.enter_context(ImageWriter(folder / f"{column.role}.npy", self.size, column.channels)),
                    stack.enter_context(tempfile.TemporaryFile(dir=folder)),
                )
                for column in self.columns
            ]
            for row, pictures in self._decoded(problems):
                if isinstance(first := pictures[0], Picture) and self.columns[0].role == "input":
                    width, height = first.shape
                    sizes = {"original size": (width * height) ** 0.5, "original shape": width / height}
                    originals.append(sizes | (first.device or {}))
                for array, picture in zip(arrays, pictures, strict=True):
                    array.append(row, picture.pixels if picture else None)
                    if isinstance(picture, Mask) and not picture.pixels.any():
                        empty.append(row)
            problems.refuse()
            for column, array in zip(self.columns, arrays, strict=True):
                readers[column.role] = {"reader": "mask" if column.is_mask else "image", "size": self.size}
                readers[column.role]["fit"] = self.fit
                if not column.is_mask:
                    readers[column.role]["scale"] = array.scale_deep_images(
                        self.scale if column.role == "input" else None
                    )
        if empty:
            if len(empty) == sum(path is not None for path in self.columns[-1].paths):
                remedy = (
                    "Check --mask-values against the values in the files" if self.mask_values else "Check the files"
                )
                raise UserError(f"Every mask in --mediator is empty. {remedy}.")
            say(f"{len(empty):,} masks are empty, and are taken to mean that there is no object: {spans(empty)[:200]}")
        return Stored(readers, {"empty_masks": len(empty)} if empty else {}, originals)

    def _decoded(self, problems: Problems) -> Iterator[tuple[int, list[Picture | Mask | None]]]:
        if not self.columns:
            return
        results = in_threads(self._row, range(len(self.rows)))
        rims: dict[int, tuple[float, tuple[int, int]]] = {}
        for at, found in enumerate(track(results, "Reading images", len(self.rows))):
            row, image, mask = self.rows[at], found[0], found[-1]
            if isinstance(mask, Mask) and not np.isnan(mask.rim):
                rims[row] = mask.rim, mask.values
            if isinstance(image, Picture) and isinstance(mask, Mask):
                found[-1] = attempt(self._aligned, mask, image, at)
            for error in found:
                if isinstance(error, UserError):
                    problems.add(row, str(error))
            yield row, [None if isinstance(picture, UserError) else picture for picture in found]
        if not self.mask_values:
            _question_inverted(rims, problems)

    def _row(self, at: int) -> list[Picture | Mask | UserError | None]:
        found: list[Picture | Mask | UserError | None] = []
        for column in self.columns:
            found.append(attempt(self._read, column, at, found[0] if found else None))
        return found

    def _read(self, column: PictureColumn, at: int, image: object) -> Picture | Mask | None:
        path = column.paths[at]
        if isinstance(path, Outline):
            return self._drawn(path, image) if isinstance(image, Picture) else None
        if path is None:
            return None
        if column.is_mask:
            return read_mask(path, self.size, self.mask_values, self.fit)
        return image_picture(path, self.size, self.fit)

    def _drawn(self, outline: Outline, image: Picture) -> Mask:
        """It cannot be inverted, so its rim is not measured."""
        size = outline.size or image.shape
        if not (outline.size or outline.upright) and image.orientation != UPRIGHT and outline.shapes:
            if self.mask_orientation is None:
                raise UserError(WHICH_WAY)
            size = size[::-1] if self.mask_orientation == "stored" and image.orientation > 4 else size
        pixels = np.asarray(square(Image.fromarray(outline.drawn(size) * np.uint8(255)), self.size, self.fit))
        is_turned = outline.upright and self.mask_orientation != "stored" and _same_proportions(image.shape, size)
        return Mask(pixels, size, image.orientation if is_turned else UPRIGHT, np.nan, (1, 0))

    def _aligned(self, mask: Mask, image: Picture, at: int) -> Mask:
        """Some tools show a photo upright for drawing on, and some as it is stored. The mask does not record which."""
        fits = {"upright": _same_proportions(image.shape, mask.shape)}
        if image.orientation != UPRIGHT and mask.orientation == UPRIGHT:
            on_its_side = image.orientation > 4
            fits["stored"] = _same_proportions(image.shape[::-1] if on_its_side else image.shape, mask.shape)
        drawn_on = [way for way, fit in fits.items() if fit]
        if not drawn_on:
            raise UserError(
                f"the mask {self.columns[-1].paths[at]} is {mask.shape[0]} x {mask.shape[1]}, but its image, "
                f"turned upright, is {image.shape[0]} x {image.shape[1]}. Give a mask of the same proportions."
            )
        way = drawn_on[0] if len(drawn_on) == 1 else self.mask_orientation
        if way == "upright" or not mask.pixels.any():
            return mask
        if way is None:
            raise UserError(WHICH_WAY)
        turned = Image.fromarray(mask.pixels)
        turned.getexif()[ExifTags.Base.Orientation] = image.orientation
        turn_upright(turned)
        return replace(mask, pixels=np.asarray(turned))


class _Array:
    """One column's pixels. Deep images wait in `spool` until all are read and their scale is known."""

    def __init__(self, writer: ImageWriter, spool: IO[bytes]) -> None:
        self._writer, self._spool = writer, spool
        self._spans: dict[int, Span] = {}

    def append(self, row: int, pixels: np.ndarray | Deep | None) -> None:
        if isinstance(pixels, Deep):
            self._spans[row] = pixels.span
            pickle.dump((self._writer.count, pixels), self._spool)
        self._writer.append(pixels if isinstance(pixels, np.ndarray) else np.zeros(self._writer.shape, np.uint8))

    def scale_deep_images(self, given: list[float] | None) -> list[float] | None:
        """Write them in their places, and return their scale if there are any."""
        if not self._spans:
            if given:
                raise UserError("--scale is for images of more than 8 bits, and there are none. Leave it out.")
            return None
        scale = given or common_scale(list(self._spans.values()))
        self._spool.seek(0)
        for _ in track(self._spans, "Scaling images", len(self._spans)):
            at, deep = pickle.load(self._spool)
            self._writer.replace(at, deep.pixels(scale))
        say(f"{len(self._spans):,} images have more than 8 bits. They share one scale, {scale[0]:g} to {scale[1]:g}.")
        if odd := [row for row, span in self._spans.items() if not suits(scale, span)]:
            warn(
                f"{len(odd):,} deep images lose most of their contrast on the dataset's scale. If they have another "
                "bit depth or unit than the rest, convert them to the same.",
                f"They are in {spans(odd)[:200]}.",
            )
        return scale


def _question_inverted(rims: dict[int, tuple[float, tuple[int, int]]], problems: Problems) -> None:
    """`rims` has `Mask.rim` and `Mask.values` by row. A few objects may reach most of the rim, but none all of it."""
    rows = [row for row, (rim, _) in rims.items() if rim > BACKGROUND_RIM]
    if len(rows) < 0.1 * len(rims):
        rows = [row for row in rows if rims[row][0] == 1]
    if rows:
        outer, inner = rims[rows[0]][1]
        remedy = (
            f"Pass --mask-values {inner} if the object is the inner part"
            if len(rows) > len(rims) / 2
            else "Invert these files to match the other masks"
        )
        problems.add_rows(
            rows,
            f"the mask looks inverted, as with black on white: its object surrounds the rest. {remedy}, or pass "
            f"--mask-values {outer} if the object is the outer part.",
        )


def _same_proportions(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Within 2%, and the rounding of a side to whole pixels."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.02 + 1 / min(*first, *second)


class ImageWriter:
    """Appends with ordinary writes: a memory map would meet a full disk with SIGBUS instead of an error."""

    def __init__(self, path: Path, size: int, channels: int) -> None:
        self.shape = (size, size, channels)
        self.count = 0
        self._file = path.open("wb")
        self._write_header()

    def append(self, image: np.ndarray) -> None:
        """Add uint8 [size, size, channels], or [size, size] for one channel."""
        self._file.write(self._bytes(image))
        self.count += 1

    def replace(self, at: int, image: np.ndarray) -> None:
        """Write over an image that was appended."""
        content = self._bytes(image)
        self._file.seek((at - self.count) * len(content), os.SEEK_END)
        self._file.write(content)
        self._file.seek(0, os.SEEK_END)

    def __enter__(self) -> ImageWriter:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._file.seek(0)
            self._write_header()

    def _bytes(self, image: np.ndarray) -> bytes:
        return image.astype(np.uint8, casting="no", copy=False).reshape(self.shape).tobytes()

    def _write_header(self) -> None:
        # NumPy pads the header so that its length stays the same as the first axis grows.
        header = {"descr": "|u1", "fortran_order": False, "shape": (self.count, *self.shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
