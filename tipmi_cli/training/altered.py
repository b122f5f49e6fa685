"""Training batches that differ from the stored values: swapped by a method, then augmented."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.modalities.values import Images, Store
from tipmi_cli.models.base import Feed
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.frozen import Frozen
from tipmi_cli.progress import track
from tipmi_cli.training.augmentation import Augmentation
from tipmi_cli.training.loop import derived_seed

type Swap = Callable[[Tensor, Tensor], Tensor]
"""From a batch and its rows on the CPU to a batch with the same mediators and other shortcuts."""

VERSIONS = 2
BATCH = 32
PARTS, PART_BYTES = 10, 1 << 28
"""Each part looks through the cache, so they are as few as the memory and a sign of progress allow."""


def altered(feed: Feed, swaps: Sequence[Swap], strength: str) -> Feed:
    augmentation = None if strength == "none" else Augmentation(strength)

    def load(rows: Tensor) -> Tensor:
        batch = feed.load(rows)
        for swap in swaps:
            batch = swap(batch, rows)
        return augmentation(batch) if augmentation else batch

    return replace(feed, load=load, follow=augmentation.follow if augmentation else feed.follow)


def altered_in_advance(body: Frozen, pixels: Feed, size: int, train: Tensor, seed: int, compute: Compute) -> Feed:
    """A frozen body cannot look at every batch. It sees a few versions of each row, and a batch draws among them."""
    features = np.zeros((VERSIONS, pixels.count, body.width), np.float32)
    parts, step = [], max(1, min(len(train) // PARTS, PART_BYTES // (3 * size**2)) // BATCH)
    for version in range(VERSIONS):
        order = torch.randperm(
            len(train), generator=torch.Generator().manual_seed(derived_seed(seed, version, "order"))
        )
        batches = train[order].tensor_split(-(-len(train) // BATCH))
        parts += [(version, batches[at : at + step]) for at in range(0, len(batches), step)]
    for number, (version, part) in track(enumerate(parts), "Computing the features of altered images", len(parts)):
        torch.manual_seed(derived_seed(seed, number, "part"))
        images = Images.of_batch(torch.cat([pixels.load(rows) for rows in part]))
        features[version, torch.cat(part).numpy()] = body.features(images, compute)
    store = Store(features.reshape(-1, body.width))
    return replace(
        pixels, load=lambda rows: store.take(rows + pixels.count * torch.randint(VERSIONS, rows.shape), compute.device)
    )
