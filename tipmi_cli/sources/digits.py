"""scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), 5-9 against 0-4, with the stroke as the mask."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.pictures import ImageWriter
from tipmi_cli.sources.specs import DigitsSpec
from tipmi_cli.targets.classes import classes_of

DEFAULT_SIZE = 32
BACKGROUNDS = 600
GROUND_COLOURS = ((70, 125, 60), (60, 95, 160))
"""Grass and water."""
PAPER_GREY = 96


def digits_source(spec: DigitsSpec) -> Source:
    side = spec.size or DEFAULT_SIZE
    return Source(
        "digits",
        {"size": side},
        files=[],
        decode=lambda folder, _: _decode(folder, side),
        shortcuts=("background", "squares"),
        public=True,
    )


def _decode(folder: Path, size: int) -> Examples:
    from sklearn.datasets import load_digits

    digits = load_digits()
    with ImageWriter(folder / "input.npy", size, 3) as inputs, ImageWriter(folder / "mediator.npy", size, 1) as masks:
        for coarse in digits.images:
            ink = _enlarged(coarse / 16, size).clip(0, 1)
            inputs.append(np.repeat((PAPER_GREY + (255 - PAPER_GREY) * ink).astype(np.uint8)[..., None], 3, axis=2))
            masks.append(np.where(ink > 0.35, 255, 0).astype(np.uint8))
    random = np.random.default_rng(0)
    kinds = [index % 2 for index in range(BACKGROUNDS)]
    with ImageWriter(folder / "backgrounds.npy", size, 3) as backgrounds:
        for kind in kinds:
            mottle = np.stack([_enlarged(random.normal(0, 18, (6, 6)), size) for _ in range(3)], axis=2)
            backgrounds.append((mottle + GROUND_COLOURS[kind]).clip(0, 255).astype(np.uint8))
    ids = [f"digit-{index:04d}" for index in range(len(digits.target))]
    return Examples(
        pd.DataFrame({"id": ids, "label": (digits.target >= 5).astype(int)}),
        target=classes_of(["0-4", "5-9"]),
        input=Column("image", preprocessing={"reader": "image", "size": size}),
        mediator=Column("mask"),
        spare={"digit": [str(digit) for digit in digits.target]},
        backgrounds=kinds,
    )


def _enlarged(coarse: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(coarse.astype(np.float32)).resize((size, size), Image.Resampling.BICUBIC))
