"""Decoding a table's columns of images and masks, a row at a time, into `input.npy` and `mediator.npy`."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tipmi_cli.data.image_writer import ImageWriter
from tipmi_cli.errors import UserError
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import say, track
from tipmi_cli.sources.images import Picture, image_picture, mask_picture
from tipmi_cli.sources.problems import Problems, attempt, spans


@dataclass(frozen=True)
class PictureColumn:
    role: str
    is_mask: bool
    paths: Sequence[Path | None]

    @property
    def channels(self) -> int:
        return 1 if self.is_mask else 3


@dataclass(frozen=True)
class Stored:
    preprocessing: dict[str, dict[str, Any]]
    """By role: what `image_reader` needs to read further files alike."""
    notes: dict[str, Any]


@dataclass(frozen=True)
class Pictures:
    """The input's column comes before the mediator's."""

    columns: Sequence[PictureColumn]
    rows: Sequence[int]
    size: int
    mask_values: Sequence[int] | None

    def files(self) -> list[Path]:
        return [path for column in self.columns for path in column.paths if path is not None]

    def all_exist(self) -> bool:
        return all(map(os.path.isfile, self.files()))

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
        empty = []
        with ExitStack() as stack:
            writers = [
                stack.enter_context(ImageWriter(folder / f"{column.role}.npy", self.size, column.channels))
                for column in self.columns
            ]
            for row, pictures in self._decoded(problems):
                for column, writer, picture in zip(self.columns, writers, pictures, strict=True):
                    writer.append(picture.pixels if picture else np.zeros(writer.shape, np.uint8))
                    if column.is_mask and picture and not picture.pixels.any():
                        empty.append(row)
        problems.refuse()
        if empty:
            if len(empty) == sum(path is not None for path in self.columns[-1].paths):
                remedy = (
                    "Check --mask-values against the values in the files" if self.mask_values else "Check the files"
                )
                raise UserError(f"Every mask in --mediator is empty. {remedy}.")
            say(f"{len(empty):,} masks are empty, and are taken to mean that there is no object: {spans(empty)[:200]}")
        readers = {it.role: {"reader": "mask" if it.is_mask else "image", "size": self.size} for it in self.columns}
        return Stored(readers, {"empty_masks": len(empty)} if empty else {})

    def _decoded(self, problems: Problems) -> Iterator[tuple[int, list[Picture | None]]]:
        if not self.columns:
            return
        results = in_threads(
            lambda at: [attempt(self._read, column, at) for column in self.columns], range(len(self.rows))
        )
        for at, found in enumerate(track(results, "Reading images", len(self.rows))):
            row = self.rows[at]
            for error in found:
                if isinstance(error, UserError):
                    problems.add(row, str(error))
            pictures = [picture if isinstance(picture, Picture) else None for picture in found]
            image, mask = pictures[0], pictures[-1]
            if self.columns[-1].is_mask and image and mask and not _same_proportions(image.shape, mask.shape):
                problems.add(
                    row,
                    f"the mask {self.columns[-1].paths[at]} is {mask.shape[0]} x {mask.shape[1]}, but its image, "
                    f"turned upright, is {image.shape[0]} x {image.shape[1]}. Give a mask of the same proportions.",
                )
            yield row, pictures

    def _read(self, column: PictureColumn, at: int) -> Picture | None:
        path = column.paths[at]
        if path is None:
            return None
        return mask_picture(path, self.size, self.mask_values) if column.is_mask else image_picture(path, self.size)


def _same_proportions(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Within 2%, and the rounding of a side to whole pixels."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= 0.02 + 1 / min(*first, *second)
