"""Images, stored as uint8 [N, size, size, 1 or 3], and masks, as [N, size, size, 1] with 255 on the object."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.base import Column, Inputs, Interface, Kind, Modality, Preprocessing
from tipmi_cli.modalities.image_files import image_picture, images_in, read_unscaled
from tipmi_cli.modalities.near_duplicates import straddling_pairs
from tipmi_cli.modalities.outlines import Outline, outline_in
from tipmi_cli.modalities.shades import Deep, common_scale
from tipmi_cli.modalities.squares import IN_WORDS, fit_of
from tipmi_cli.modalities.values import SCORING_PIXELS, Images, Values
from tipmi_cli.tables.cells import Reading, is_gap
from tipmi_cli.tables.files import locate
from tipmi_cli.tables.problems import Problems, attempt
from tipmi_cli.tables.records import find_column

CHUNK_PIXELS = 1 << 21


class ImageModality(Modality):
    read_as = "image"
    channels = 3
    kind: Kind = "image"
    steps = "RGB, upright, {fit}, with antialiased bilinear resampling"

    def read(
        self, table: pd.DataFrame, names: Sequence[str], reading: Reading, problems: Problems
    ) -> tuple[Column, np.ndarray]:
        present = ~is_gap(table[names[0]]).to_numpy()
        files = iter(locate(table[names[0]][present], table.attrs["folder"]))
        return Column(self.kind, files=[next(files) if it else None for it in present]), present

    def load(self, role: str, source: Path, examples: pd.DataFrame) -> Images:
        return Images.of(np.load(source / f"{role}.npy", "r"))

    def near_copies(self, source: Path, rows: np.ndarray, splits: np.ndarray) -> list[tuple[int, int]]:
        return straddling_pairs(np.load(source / "input.npy", "r"), rows, splits)

    def row_bytes(self, size: int | None) -> int:
        return self.channels * (size or 0) ** 2

    def show(self, values: Images, preprocessing: Preprocessing) -> list[np.ndarray]:
        import torch

        images = values.load(torch.arange(len(values)), torch.device("cpu"))
        return [image.permute(1, 2, 0).squeeze(2).numpy() for image in images]

    def files_in(self, folder: Path) -> tuple[str, list[Path]]:
        return "images", images_in(folder)

    def from_table(self, table: pd.DataFrame, names: Sequence[str], preprocessing: Preprocessing) -> Inputs:
        if len(names) != 1:
            raise UserError(f"Pass --input with the table's one column of images: {some(table.columns, 20)}.")
        cells, empty = table[find_column(table, names[0])], UserError(f"there is no input in {names[0]!r}.")
        paths = locate(cells, table.attrs["folder"])
        raw = [empty if gap else path for gap, path in zip(is_gap(cells), paths, strict=True)]
        return Inputs(cells.tolist(), raw, table.index.tolist())

    def decode(self, raw: Path, preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        """Without deep images a dataset's `scale` is None, and a deep one gets the scale that it would have alone."""
        if "scale" not in preprocessing:
            return {"": read_unscaled(raw, preprocessing["size"])}
        pixels = image_picture(raw, preprocessing["size"], fit_of(preprocessing)).pixels
        if isinstance(pixels, Deep):
            pixels = pixels.pixels(preprocessing["scale"] or common_scale([pixels.span]))
        return {"": pixels}

    def chunk_length(self, preprocessing: Preprocessing, device: str) -> int:
        """A whole number of scoring batches, so that the network meets few shapes."""
        pixels = SCORING_PIXELS[device]
        return max(2, pixels // preprocessing["size"] ** 2) * max(1, CHUNK_PIXELS // pixels)

    def stack(self, decoded: list[np.ndarray]) -> Images:
        return Images.of(np.stack(decoded))

    def interface(self, body: Any, preprocessing: Preprocessing) -> Interface:
        size = preprocessing["size"]

        def probe(count: int) -> tuple[Values, dict[str, np.ndarray]]:
            pixels = np.random.default_rng(count).integers(0, 256, (count, size, size, self.channels), np.uint8)
            return Images.of(pixels), {"image": pixels}

        steps = self.steps.format(fit=IN_WORDS[fit_of(preprocessing)])
        description = f"`image`: uint8 [batch, {size}, {size}, {self.channels}], {steps}"
        if scale := preprocessing.get("scale"):
            description += f", with the values {scale[0]:g} to {scale[1]:g} of a deep image scaled to 0 to 255"
        return Interface(description, lambda image: image.permute(0, 3, 1, 2), probe)


class MaskModality(ImageModality):
    channels = 1
    kind = "mask"

    def read(
        self, table: pd.DataFrame, names: Sequence[str], reading: Reading, problems: Problems
    ) -> tuple[Column, np.ndarray]:
        """A cell names a file, or holds run lengths."""
        drawn = [attempt(outline_in, cell, reading.run_order) for cell in table[names[0]].tolist()]
        paths = table.assign(**{names[0]: table[names[0]].mask([it is not None for it in drawn], "")})
        files = super().read(paths, names, reading, problems)[0].files or ()
        for row, found in zip(table.index, drawn, strict=True):
            if isinstance(found, UserError):
                problems.add(row, str(found))
        masks = [own if isinstance(own, Outline) else file for own, file in zip(drawn, files, strict=True)]
        return Column("mask", files=masks), np.array([mask is not None for mask in masks])
