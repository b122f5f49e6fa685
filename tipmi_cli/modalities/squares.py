"""How a picture of any shape becomes the square that is stored. Images and their masks go the same way."""

from typing import Literal

from PIL import Image

Fit = Literal["pad", "crop", "stretch"]
IN_WORDS = {
    "pad": "scaled to fit the square and centred on black",
    "crop": "cropped to its central square",
    "stretch": "stretched to the square",
}


def fit_of(preprocessing: dict) -> Fit:
    return preprocessing.get("fit", "stretch")


def square(image: Image.Image, size: int, fit: Fit = "stretch") -> Image.Image:
    width, height = image.size
    sides, box = (size, size), None
    if fit == "crop":
        side = min(width, height)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    elif fit == "pad":
        # The margins are equal, so that turning a picture before or after gives the same square.
        margins = [min(round(size * (1 - it / max(width, height)) / 2), (size - 1) // 2) for it in (width, height)]
        sides = size - 2 * margins[0], size - 2 * margins[1]
    small = image.resize(sides, Image.Resampling.BILINEAR, box, reducing_gap=3)
    left, top = ((it - size) // 2 for it in sides)
    return small.crop((left, top, left + size, top + size))
