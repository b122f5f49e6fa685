"""A grid of captioned images, for checking by eye."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tipmi_cli.store.writing import replacing

TILE, CAPTION, MARGIN = 160, 16, 4
MAX_COLUMNS = 8


def write_contact_sheet(images: Sequence[np.ndarray] | np.ndarray, captions: Sequence[str], path: Path) -> None:
    """Images are uint8 [size, size] or [size, size, 1 or 3]. A caption is one line, cut at the tile's edge."""
    columns = max(1, min(MAX_COLUMNS, len(images)))
    width, height = TILE + MARGIN, TILE + CAPTION + MARGIN
    sheet = Image.new("RGB", (columns * width + MARGIN, math.ceil(len(images) / columns) * height + MARGIN), "white")
    font = ImageFont.load_default(11)
    for index, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        # Small images keep their hard pixels, as the model sees them.
        resample = Image.Resampling.NEAREST if image.width < TILE else Image.Resampling.LANCZOS
        tile = Image.new("RGB", (TILE, TILE + CAPTION), "white")
        tile.paste(image.resize((TILE, TILE), resample))
        ImageDraw.Draw(tile).text((1, TILE + 1), " ".join(caption[:80].split()), "black", font)
        sheet.paste(tile, (MARGIN + index % columns * width, MARGIN + index // columns * height))
    with replacing(path) as draft:
        sheet.save(draft, compress_level=1)
