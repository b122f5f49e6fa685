"""Suspect swap for the tone of a whole image or object, which is what often tells scanners and sites apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import compress

import torch
from torch import Tensor

from tipmi_cli.methods.method import TrainingData
from tipmi_cli.methods.plus.suspects import confirmed_suspects
from tipmi_cli.modalities.values import Images, blend
from tipmi_cli.progress import track
from tipmi_cli.training.altered import Swap

TONES = ("brightness", "contrast", "warmth", "greenness")
LEAST_CONTRAST = 4
"""Grey levels added to an image's spread, so that a flat one has a logarithm."""
MEASURING_BATCH = 64


def measure(images: Tensor, masks: Tensor) -> Tensor:
    """The `TONES` under `masks`, [B, 4]. Contrast is a logarithm, and a grey image's colours are exactly 0."""
    weights = masks[:, 0] / masks.sum((2, 3)).clamp(min=1)[..., None]
    red, green, blue = images.float().expand(-1, 3, -1, -1).unbind(1)
    grey = (red + green + blue) / 3
    parts = grey, red - blue, 2 * green - red - blue
    brightness, warmth, greenness = ((part * weights).sum((1, 2)) for part in parts)
    spread = ((grey - brightness[:, None, None]).square() * weights).sum((1, 2)).sqrt()
    return torch.stack([brightness, (spread + LEAST_CONTRAST).log(), warmth, greenness], 1)


def histograms(images: Tensor, masks: Tensor) -> Tensor:
    """Each channel's share of every level under `masks`, [B, channels, 256]; flat for an empty mask."""
    levels = images.flatten(2).long()
    counts = torch.full((*levels.shape[:2], 256), 1e-3, device=images.device)
    counts.scatter_add_(2, levels, (masks.flatten(2) / 255).expand_as(levels))
    return counts / counts.sum(2, keepdim=True)


def matched(images: Tensor, masks: Tensor, wanted: Callable[[Tensor], Tensor]) -> Tensor:
    """`images` with each channel's levels under `masks` mapped, in order, onto `wanted(their histograms)`."""
    own = histograms(images, masks)
    curves = torch.searchsorted(wanted(own).cumsum(2), own.cumsum(2) - own / 2).clamp(max=255)
    toned = curves.gather(2, images.flatten(2).long()).view(images.shape)
    return blend(toned, images, masks).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class SuspectTones:
    names: list[str]
    swap: Swap
    levelled: Images
    """The images, all with the mean histogram, so that a scout finds what the swap would leave."""


def suspect_tones(
    images: Images, masks: Images | None, data: TrainingData, device: torch.device
) -> SuspectTones | None:
    """Of each object if there are `masks`, or else of each whole image."""

    def under(batch: Tensor, rows: Tensor) -> Tensor:
        return torch.full_like(batch[:, :1], 255) if masks is None else masks.load(rows, batch.device)

    def over_batches(step: Callable[[Tensor, Tensor], Tensor], title: str) -> Iterator[Tensor]:
        batches = torch.arange(len(images)).split(MEASURING_BATCH)
        for rows in track(batches, title, len(batches)):
            batch = images.load(rows, device)
            yield step(batch, under(batch, rows))

    tones = torch.cat(list(over_batches(measure, "Measuring tones")))
    suspects = confirmed_suspects(tones.cpu().double().numpy(), data)
    if not suspects.any():
        return None
    totals = [shares.sum(0) for shares in over_batches(histograms, "Averaging tones")]
    mean = reduce(torch.add, totals) / len(images)

    def swap(batch: Tensor, rows: Tensor) -> Tensor:
        return matched(batch, under(batch, rows), lambda own: own.roll(1, 0))

    def levelled(rows: Tensor, on: torch.device) -> Tensor:
        batch = images.load(rows, on)
        return matched(batch, under(batch, rows), mean.to(on).expand_as)

    return SuspectTones(list(compress(TONES, suspects)), swap, Images(len(images), images.size, levelled))
