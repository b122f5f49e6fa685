"""Paints shortcuts on whole batches, on the training device."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.data.placements import mark_side
from tipmi_cli.data.shortcuts import INJECTED
from tipmi_cli.data.values import Images, Store, blend

TINT = (48, 0, -48)


class Painter:
    """Holds a source's arrays, so that all views of a dataset share one copy of them on the GPU."""

    def __init__(self, source: Path) -> None:
        self.arrays = {path.stem: Images.of(np.load(path, "r")) for path in source.glob("*.npy") if _is_images(path)}

    def paint(self, examples: np.ndarray, values: dict[str, np.ndarray], places: Mapping[str, np.ndarray]) -> Images:
        """`values` and `places` are by shortcut, with a row for each of `examples`."""
        chosen = torch.tensor(examples)
        switches = {name: Store(values[name] == 1) for name in INJECTED if name in values}
        corners = {name: Store(places[name]) for name in places if name != "background"}
        if "background" in values:
            backgrounds = torch.tensor(places["background"][np.arange(len(examples)), values["background"]])

        def load(rows: Tensor, device: torch.device) -> Tensor:
            images = self.arrays["input"].load(chosen[rows], device)
            for name, switch in switches.items():
                on = switch.take(rows, device)[:, None, None, None]
                if name == "background":
                    behind = self.arrays["backgrounds"].load(backgrounds[rows], device)
                    images = blend(images, behind, self.arrays["mediator"].load(chosen[rows], device))
                elif name == "tint":
                    tinted = (images + torch.tensor(TINT).to(device, non_blocking=True)[:, None, None]).clamp(0, 255)
                    images = blend(tinted, images, self.arrays["mediator"].load(chosen[rows], device) * on)
                else:
                    covered = _cover(corners[name].take(rows, device), mark_side(name, images.shape[-1]), images)
                    images = images.masked_fill_(covered & on, 255 if name == "white-box" else 0)
            return images

        return Images(len(examples), self.arrays["input"].size, load)


def _is_images(path: Path) -> bool:
    return np.load(path, "r").ndim == 4


def _cover(corners: Tensor, side: int, images: Tensor) -> Tensor:
    """From top left corners [B, marks, 2] to the pixels under the marks, [B, 1, size, size]."""
    offsets = torch.arange(images.shape[-1], device=images.device) - corners[..., None]
    inside = ((offsets >= 0) & (offsets < side)).float()  # [B, marks, 2, size]
    return (inside[:, :, 0].mT @ inside[:, :, 1] > 0)[:, None]
