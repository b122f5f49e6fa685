"""A pretrained body that is run once over each input and never trained, so that only a head is left to fit."""

import os
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.modalities.values import Images, Store, Texts, Values
from tipmi_cli.models.base import DEPTHS, Body, Classifier, Feed, Network, apply
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.tabular import SCORING_BATCH, Scaler
from tipmi_cli.progress import track
from tipmi_cli.store.feature_cache import Lookup, cache_folder
from tipmi_cli.store.fingerprints import fingerprint

BACKBONE_FOLDER = "backbone"
BATCHES_PER_FILE = 16
LEAST_SPREAD = 0.02
EARLY_WEIGHT = 0.5
"""Features of earlier layers are many, and at full weight they would drown the last layer's."""


@dataclass(frozen=True)
class Backbone:
    """A saved network without a head. It is opened only if some features are not in the cache."""

    folder: Path
    open: Callable[[Path], Network]

    @cached_property
    def network(self) -> Network:
        return self.open(self.folder)


class Frozen(Body):
    """Its feed gives the backbone's features, and its own work is to standardise them."""

    def __init__(self, backbone: Backbone, key: str, width: int, parameters: int) -> None:
        """`key` stands for the backbone's weights and for all else that shapes its features."""
        super().__init__()
        self.backbone, self.width, self.frozen_parameters = backbone, width, parameters
        self.spec = {"key": key, "width": width, "parameters": parameters}
        self.scaler = Scaler(width)

    def standardise(self, features: np.ndarray, early_width: int) -> None:
        """To a total variance of 1, so that one rate and one penalty suit a head on any model."""
        self.early_width = early_width
        weights = torch.where(torch.arange(self.width) < self.width - early_width, 1, EARLY_WEIGHT)
        spreads = torch.tensor(features.std(0))
        # A channel that hardly ever fires must not become enormous when it does.
        self.scaler.fit(features).scale *= spreads / spreads.clamp(min=LEAST_SPREAD * spreads.mean() + 1e-12)
        self.scaler.scale *= weights / weights.norm()

    def forward(self, features: Tensor) -> Tensor:
        return self.scaler(features)

    def feed(self, values: Images | Texts, compute: Compute) -> Feed:
        store = Store(self.features(values, compute))
        return Feed(len(values), lambda rows: store.take(rows, compute.device), SCORING_BATCH)

    def features(
        self, values: Images | Texts, compute: Compute, vet: Callable[[Body], None] = lambda body: None
    ) -> np.ndarray:
        """float32 [N, width]. `vet` sees the backbone if it has to run."""
        digests, firsts, places = np.unique(values.digests(), return_index=True, return_inverse=True)
        folder = cache_folder() / "features" / fingerprint(self.spec["key"], compute.precision)
        (lookup := Lookup(folder, digests, self.width)).refresh()
        if len(missing := np.flatnonzero(~lookup.found)):
            vet((network := self.backbone.network.to(compute.device)).body)
            missing = missing[firsts[missing].argsort()]
            _compute(network, values.subset(firsts[missing]), missing, lookup, compute)
        return lookup.features[places]

    def layers(self, values: Values, compute: Compute) -> list[np.ndarray]:
        """The features by depth, the last layer's first."""
        assert isinstance(values, Images | Texts)
        last, early = np.split(self.features(values, compute), [self.width - self.early_width], axis=1)
        return [last, *(np.array_split(early, len(DEPTHS), axis=1) if self.early_width else ())]

    def describe(self, folder: Path) -> None:
        """By hard links where the file system has them, so that a study's runs take the room of one backbone."""
        (folder / BACKBONE_FOLDER).mkdir()
        for file in self.backbone.folder.iterdir():
            try:
                os.link(file, folder / BACKBONE_FOLDER / file.name)
            except OSError:
                shutil.copyfile(file, folder / BACKBONE_FOLDER / file.name)


def _compute(network: Network, values: Images | Texts, places: np.ndarray, lookup: Lookup, compute: Compute) -> None:
    """Each process takes the parts in an order of its own, so that jobs which start together share the work."""
    feed = network.feed(values, compute)
    order = np.arange(len(values)) if feed.lengths is None else feed.lengths.argsort(stable=True).numpy()
    size = feed.scoring_batch * BATCHES_PER_FILE
    parts = [order[start : start + size] for start in range(0, len(order), size)]
    random.SystemRandom().shuffle(parts)
    for part in track(parts, f"Computing the features of {len(values):,} inputs", len(parts)):
        lookup.refresh()
        if len(part := part[~lookup.found[places[part]]]):
            features = apply(network, lambda rows: network.body(feed.load(rows)), feed, torch.tensor(part), compute)
            lookup.add(places[part], features.float().cpu().numpy())


@torch.no_grad()
def thaw(network: Classifier) -> None:
    """Make it an ordinary network with the same outputs: the backbone itself, and a head that does the scaling too."""
    frozen, head = network.body, network.head
    assert isinstance(frozen, Frozen)
    head.weight.mul_(frozen.scaler.scale)
    head.bias.sub_(head.weight @ frozen.scaler.mean)
    network.body = frozen.backbone.open(frozen.backbone.folder).body.to(head.weight.device)
