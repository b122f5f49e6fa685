"""Cuts an epoch's rows into batches."""

import torch
from torch import Tensor

POOL = 32
"""Texts are sorted by length within this many batches: enough to drop most padding, and still well shuffled."""


def batch_count(rows: int, batch_size: int, processes: int) -> int:
    """Batch norm needs two rows in every process's share of a batch."""
    return max(1, min(-(-rows // batch_size), rows // (2 * processes)))


def cut(rows: Tensor, count: int, lengths: Tensor | None, generator: torch.Generator) -> list[Tensor]:
    """Batches of nearly equal size, since a small last one would get a full step on little evidence."""
    batches = list(rows.tensor_split(count))
    if lengths is None:
        return batches
    for start in range(0, count, POOL):
        pool = batches[start : start + POOL]
        joined = torch.cat(pool)
        batches[start : start + POOL] = joined[lengths[joined].argsort(stable=True)].tensor_split(len(pool))
    return [batches[index] for index in torch.randperm(count, generator=generator)]


def draw(rows: Tensor, weights: Tensor, generator: torch.Generator) -> Tensor:
    """As many rows again, with replacement, in proportion to `weights`."""
    return rows[torch.multinomial(weights, len(rows), replacement=True, generator=generator)]
