"""Random changes to a batch of images, on its own device. The loop seeds every step, so a resumed run repeats them."""

from dataclasses import dataclass
from math import radians

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


@dataclass(frozen=True)
class Strength:
    """The most of each change, either way. Shifts are shares of the side, and the factors are logarithms."""

    degrees: float
    shift: float
    brightness: float
    contrast: float
    zoom: float = 0.0
    saturation: float = 0.0
    mirror: bool = False


STRENGTHS = {
    # A lesion's size, its colour and the side that it lies on can all be evidence, so these are left alone.
    "light": Strength(degrees=10, shift=0.05, brightness=0.1, contrast=0.1),
    "strong": Strength(degrees=30, shift=0.1, brightness=0.3, contrast=0.3, zoom=0.25, saturation=0.3, mirror=True),
}


class Augmentation:
    """It takes and gives uint8 [B, channels, size, size]."""

    def __init__(self, strength: str) -> None:
        self.most = STRENGTHS[strength]

    def __call__(self, images: Tensor) -> Tensor:
        most = self.most
        turn, across, down, zoom, side, *tones = 2 * torch.rand(8, len(images), device=images.device) - 1
        scale, turn = (most.zoom * zoom).exp(), radians(most.degrees) * turn
        mirror = torch.where(side < 0, -1, 1) if most.mirror else 1
        cos, sin = scale * turn.cos(), scale * turn.sin()
        matrix = [cos * mirror, -sin, 2 * most.shift * across, sin * mirror, cos, 2 * most.shift * down]
        brightness, contrast, saturation = (
            (limit * tone).exp()[:, None, None, None]
            for limit, tone in zip((most.brightness, most.contrast, most.saturation), tones, strict=True)
        )
        # In bf16, coordinates would be off by a pixel.
        with torch.autocast(images.device.type, enabled=False):
            self._grid = affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        moved = self._moved(images)
        grey, mean = moved.mean(1, keepdim=True), moved.mean((1, 2, 3), keepdim=True)
        return _bytes(brightness * (mean + contrast * (grey - mean + saturation * (moved - grey))))

    def follow(self, masks: Tensor) -> Tensor:
        """Masks, moved as the last batch of images was."""
        return _bytes(self._moved(masks))

    def _moved(self, images: Tensor) -> Tensor:
        return grid_sample(images.float(), self._grid, padding_mode="border", align_corners=False)


def _bytes(images: Tensor) -> Tensor:
    return images.round_().clamp_(0, 255).byte().contiguous(memory_format=torch.channels_last)
