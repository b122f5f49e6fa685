"""The body for numbers. It takes float32 [B, D], with NaN for gaps."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tipmi_cli.modalities.values import Numbers, Store
from tipmi_cli.models.base import Body, Feed
from tipmi_cli.models.compute import Compute

HIDDEN_UNITS = 1024
SCORING_BATCH = 4096


class Scaler(nn.Module):
    """Standardises by the rows it was fitted on. Gaps, and columns that were constant there, become 0."""

    mean: Tensor
    scale: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))

    def fit(self, array: np.ndarray) -> Scaler:
        values = torch.tensor(array, dtype=torch.float64)
        mean = values.nanmean(0)
        deviation = (values - mean).square().nanmean(0).sqrt()
        self.mean.copy_(mean.nan_to_num())
        self.scale.copy_(torch.where(deviation > 1e-9 * mean.abs(), 1 / deviation, 0))
        return self

    def forward(self, values: Tensor) -> Tensor:
        return torch.where(values.isnan(), 0, (values - self.mean) * self.scale)


class Mlp(Body):
    """The paper's single hidden layer, always in float32: bf16 would round measurements and save nothing."""

    def __init__(self, folder: Path | None, pretrained: bool, columns: int) -> None:
        super().__init__()
        self.spec = {"columns": columns}
        self.width = HIDDEN_UNITS
        self.scaler = Scaler(columns)
        self.hidden = nn.Linear(columns, HIDDEN_UNITS)

    def feed(self, values: Numbers, compute: Compute) -> Feed:
        store = Store(values.array)
        return Feed(len(values), lambda rows: store.take(rows, compute.device), SCORING_BATCH)

    def forward(self, values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return self.hidden(self.scaler(values)).relu()
