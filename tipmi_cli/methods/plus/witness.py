"""What the mediator says of the label, free of the input's shortcuts: the guard of real signs against removal."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from tipmi_cli.modalities.values import Images, Values
from tipmi_cli.targets.base import Question

SIDE, COARSE = 64, 4
HARMONICS = range(2, 9)
BATCH = 512
PENALTY = 10.0


def witness_logits(masks: Values | None, has_mask: np.ndarray, question: Question, fit: np.ndarray) -> np.ndarray:
    """[N, classes], with NaN for gaps: the teacher's logits or, with masks, those of size and shape alone.

    A teacher that sees the cut-out object also sees its camera's colour and noise, and would vouch for those.
    """
    if not isinstance(masks, Images):
        return question.logits
    rows, logits = np.flatnonzero(has_mask), np.full(question.logits.shape, np.nan)
    if len(rows):
        parts = [_shapes(masks.load(batch, torch.device("cpu"))) for batch in torch.tensor(rows).split(BATCH)]
        shapes = torch.cat(parts).double().numpy()
        shapes = (shapes - shapes.mean(0)) / (shapes.std(0) + 1e-6)
        own = np.isin(rows, question.known(fit))
        gram = shapes[own].T @ shapes[own] + PENALTY * np.eye(shapes.shape[1])
        members = np.eye(logits.shape[1])[question.labels[rows[own]]]
        logits[rows] = shapes @ np.linalg.solve(gram, shapes[own].T @ members)
    return logits


def _shapes(masks: Tensor) -> Tensor:
    """Area, compactness, spread, the outline's harmonics, and a coarse picture."""
    filled = adaptive_avg_pool2d(masks[:, 0].float() / 255, SIDE)
    edge = torch.hypot(*torch.gradient(filled, dim=(1, 2)))
    axis = torch.linspace(-1, 1, SIDE)
    area, length, places = filled.sum((1, 2)) + 1, edge.sum((1, 2)) + 1, torch.complex(axis, axis[:, None])
    places = places - ((filled * places).sum((1, 2)) / area)[:, None, None]
    spread = (filled * places.abs().square()).sum((1, 2)) / area + 1e-4
    wave, turn, harmonics = edge * places, places.sgn(), []
    for _ in HARMONICS:
        harmonics.append((wave := wave * turn).sum((1, 2)).abs() / length / spread.sqrt() + 0.01)
    logarithms = torch.stack([area, length**2 / area, spread / area, *harmonics], 1).log()
    return torch.cat([logarithms, area.sqrt()[:, None], adaptive_avg_pool2d(filled, COARSE).flatten(1)], 1)
