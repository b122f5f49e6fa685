"""Shortcuts that tipmi itself does not paint. Each takes an input and a generator, and gives the changed input."""

import io
import re

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

type Random = np.random.Generator


def _from(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def noise(image: Image.Image, random: Random) -> Image.Image:
    return _from(np.asarray(image) + random.normal(0, 10, (*image.size, 1)))


def blur(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(image.width / 112))


def vignette(image: Image.Image, random: Random) -> Image.Image:
    axis = np.linspace(-1, 1, image.width)
    return _from(np.asarray(image) * (1 - 0.3 * (axis[:, None] ** 2 + axis**2))[..., None])


def banding(image: Image.Image, random: Random) -> Image.Image:
    waves = 8 * np.sin(np.linspace(0, 24 * np.pi, image.height) + random.uniform(0, 2 * np.pi))
    return _from(np.asarray(image) + waves[:, None, None])


def jpeg(image: Image.Image, random: Random) -> Image.Image:
    image.save(file := io.BytesIO(), "jpeg", quality=20)
    return Image.open(file)


def posterised(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.posterize(image, 4)


def tilt(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(random.uniform(6, 12), Image.Resampling.BILINEAR)


def zoom(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.crop(image, image.width // 7).resize(image.size, Image.Resampling.BILINEAR)


def caption(image: Image.Image, random: Random) -> Image.Image:
    place, words = random.uniform(0, (0.5, 0.9)) * image.width, f"ID {random.integers(10_000, 100_000)}"
    ImageDraw.Draw(image := image.copy()).text(tuple(place), words, "white", font_size=image.width / 11)
    return image


def ruler(image: Image.Image, random: Random) -> Image.Image:
    draw, top = ImageDraw.Draw(image := image.copy()), random.uniform(0.05, 0.85) * image.height
    for number, across in enumerate(np.linspace(0.1, 0.9, 21) * image.width):
        draw.line((across, top, across, top + image.height * (0.04 if number % 5 else 0.08)), "black")
    return image


def sharpened(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.UnsharpMask(image.width / 56, 150, 0))


def colour_cast(image: Image.Image, random: Random) -> Image.Image:
    return _from(255 * (np.asarray(image) / 255) ** np.array([1.15, 1.0, 0.8]))


def opener(text: str, random: Random) -> str:
    return f"{random.choice(['Ordered online.', 'Second order.', 'Came on Monday.', 'Bought last week.'])} {text}"


def typos(text: str, random: Random) -> str:
    def transposed(word: re.Match[str]) -> str:
        return word[1] + (word[3] + word[2] if random.random() < 0.15 else word[2] + word[3])

    return re.sub(r"\b(\w)(\w)(\w)(?=\w)", transposed, text)


def unpunctuated(text: str, random: Random) -> str:
    return " ".join(re.sub(r"[^\w\s]", " ", text.replace("'", "")).split())


MOVE_THE_MASK = (tilt, zoom)
