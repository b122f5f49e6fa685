"""Swaps of places in images: suspect patches, which a scout finds, and the context of a mask."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d

from tipmi_cli.methods.losses import LabelLoss
from tipmi_cli.methods.method import NO_ROWS, TrainingData
from tipmi_cli.methods.plus.suspects import MOST_EXPLAINED, confirmed_suspects, strongest_gaps
from tipmi_cli.modalities.values import Images, Store, blend
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.image import ImageBody
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.training.altered import Swap
from tipmi_cli.training.trainer import Trainer

SCOUT_SIZE = 48
POOLING_BATCH = 64
DETECTORS = 16
SCOUT_EXAMPLES = 12_000
SCOUT_SETTINGS = {"lr": 1e-2, "batch_size": 32, "weight_decay": 1e-3, "schedule": "one-cycle", "keep": "last"}
SCOUT_SETTINGS |= {"augment": "none"}
LEAST_GAP_FOR_A_HEAD = 1.6
"""A head hardly learns a weak marker, and a false alarm costs it more. Clean scans have given gaps of 1.3."""
MOST_EXPLAINED_OF_A_CUT, NEARLY = 0.5, 0.9
"""A teacher varies widely on each side of a cut, so even a detector's slight share of a real sign follows it. More is
let pass there, but only of the detectors that are nearly the strongest."""
REACH = 2
"""Cells around a find that count as part of it: half of what a detector sees."""
LARGEST_PATCH = 0.2
"""A suspect that covers more of the images where it appears is diffuse: trading it would take the content along."""
DECOYS = 3
MOST_TRADED = 0.25
"""A swap that replaces more of an image takes the content too, and what it leaves of the shortcut is all there is."""


def _pooled(images: Tensor) -> Tensor:
    return images if images.shape[-1] == SCOUT_SIZE else adaptive_avg_pool2d(images.float(), SCOUT_SIZE)


class Scout(ImageBody):
    """Detectors that each see a sixth of the image's side, and report their strongest find anywhere."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.width = DETECTORS
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1, bias=False, padding_mode="replicate"),
            nn.BatchNorm2d(16),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, DETECTORS, 3, 1, 1, padding_mode="replicate"),
        )

    def maps(self, images: Tensor) -> Tensor:
        """[B, detectors, 24, 24]."""
        return self.layers(_pooled(self.normalised(images))).float()

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(images)
        return max_pool2d(maps, maps.shape[-1]).flatten(1)


@dataclass(frozen=True)
class Findings:
    regions: np.ndarray | None = None
    """Where each training image has a suspect patch, bool [rows, 24, 24]."""
    diffuse: bool = False


def scout_images(images: Images, data: TrainingData, trainer: Trainer) -> Findings:
    """`images` are the inputs, or what a context swap leaves of them."""
    if images.size > SCOUT_SIZE:
        batches = (images.load(rows, trainer.compute.device) for rows in torch.arange(len(images)).split(POOLING_BATCH))
        images = Images.of_batch(torch.cat([_pooled(batch).round().byte().cpu() for batch in batches]))
    trainer = trainer.using(epochs=min(60, -(-SCOUT_EXAMPLES // len(data.train))), **SCOUT_SETTINGS)
    target, outcomes, first = data.target, data.outcomes, data.questions[0]
    if first.is_cut:
        # To fit a whole scale, each detector would blend a marker with real signs.
        target, outcomes = classes_of(first.names), first.labels
    scout = trainer.seeded(lambda: Classifier(Scout(images.size), target.outputs))
    body = scout.body
    assert isinstance(body, Scout)
    trainer.fit(scout, LabelLoss(target, outcomes), images, data.train, NO_ROWS, "scout")
    peaks = scout.map(images, trainer.compute, body).double().numpy()
    every = strongest_gaps(peaks, data.questions, data.train)
    suspects = confirmed_suspects(peaks, data, MOST_EXPLAINED_OF_A_CUT if first.is_cut else MOST_EXPLAINED)
    if first.is_cut:
        suspects &= every.max(0) >= NEARLY * every[:, suspects].max(initial=0)
    gaps = every[:, suspects]
    if gaps.max(initial=0) <= (LEAST_GAP_FOR_A_HEAD if trainer.settings.tune == "head" else 0):
        return Findings()
    # A detector has fired where it passes the midpoint between its weakest and its strongest class.
    question, training = data.questions[gaps.max(1).argmax()], images.subset(data.train)
    own = question.known(data.train)
    medians: np.ndarray = pd.DataFrame(peaks[own]).groupby(question.labels[own]).median().to_numpy()
    levels = torch.tensor((medians.min(0) + medians.max(0)) / 2, device=trainer.compute.device)[:, None, None]

    def covered(batch: Tensor) -> Tensor:
        return max_pool2d((body.maps(batch) > levels).float(), 2 * REACH + 1, 1, REACH)

    areas = scout.map(training, trainer.compute, lambda batch: covered(batch).mean((2, 3))).numpy()
    local = areas.sum(0) <= LARGEST_PATCH * (areas > 0).sum(0)
    if (suspects & ~local).any():
        # Patches found beside a diffuse shortcut are mostly its edges, along the very thing that matters.
        return Findings(diffuse=True)
    chosen = torch.tensor(np.flatnonzero(suspects), device=trainer.compute.device)
    return Findings(scout.map(training, trainer.compute, lambda batch: covered(batch)[:, chosen].amax(1) > 0).numpy())


def traded_places(regions: Tensor) -> Tensor:
    """Both images' suspect places come from the donor. So do some others', or a seam would tell what was there."""
    return torch.stack([regions.roll(shift, 0) for shift in (0, -1, *range(1, DECOYS + 1))]).any(0)


def are_scattered(regions: np.ndarray) -> bool:
    """Whether the patches are too many, or in too many places, to be traded between rows that meet at random."""
    shuffled = torch.tensor(np.random.default_rng(0).permutation(regions))
    return bool(traded_places(shuffled).numpy().mean() > MOST_TRADED)


def patch_swap(regions: np.ndarray) -> Swap:
    store = Store(regions)

    def swap(images: Tensor, rows: Tensor) -> Tensor:
        traded = traded_places(store.take(rows, images.device))
        return torch.where(interpolate(traded[:, None].float(), images.shape[-2:]) > 0, images.roll(-1, 0), images)

    return swap


FILL_GRID = 6


def painted_out(images: Tensor, masks: Tensor) -> Tensor:
    """The images with their objects, and a rim around them, filled by a blur of the surroundings."""
    rim = 1 + images.shape[-1] // 64
    # On a CPU, pooling is twenty times as fast with the rows taken as channels.
    objects = (masks > 0).float().transpose(0, 1).contiguous(memory_format=torch.channels_last)
    hole = max_pool2d(objects, 2 * rim + 1, 1, rim).transpose(0, 1).contiguous()
    outside = 1 - hole
    colour, weight = (adaptive_avg_pool2d(part, FILL_GRID) for part in (images * outside, outside))
    # A cell wholly inside the object takes the mean of all the surroundings.
    mean = colour.sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True).clamp(min=1e-6)
    fill = interpolate((colour + 0.05 * mean) / (weight + 0.05), images.shape[-2:], mode="bilinear")
    return blend(fill, images, 255 * hole)


def context_swap(masks: Images) -> Swap:
    def swap(images: Tensor, rows: Tensor) -> Tensor:
        own = masks.load(rows, images.device)
        return blend(images, painted_out(images, own).roll(1, 0), own)

    return swap
