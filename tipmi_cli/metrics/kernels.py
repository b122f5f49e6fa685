"""Kernel statistics of a batch, differentiable and free of waits for the device."""

import torch
from torch import Tensor

KCI_EPSILON = 1e-3


def squared_distances(points: Tensor) -> Tensor:
    """[B, D] to [B, B]."""
    centred = points - points.mean(0)
    products = centred @ centred.T
    norms = products.diagonal()
    return (norms[:, None] + norms - 2 * products).clamp(min=0)


def gaussian_gram(points: Tensor, sigma: float | Tensor) -> Tensor:
    return torch.exp(-squared_distances(points) / (2 * sigma**2))


def mmd_squared(gram: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Between the rows marked in `first` and in `second`, both [..., B]; 0 where either marks none."""
    first, second = first.to(gram.dtype), second.to(gram.dtype)
    sizes = first.sum(-1, keepdim=True), second.sum(-1, keepdim=True)
    contrast = (first / sizes[0].clamp(min=1) - second / sizes[1].clamp(min=1)) * (sizes[0] * sizes[1] > 0)
    return ((contrast @ gram) * contrast).sum(-1)


def kci_statistic(outputs: Tensor, labels: Tensor, mediators: Tensor) -> Tensor:
    """Zhang et al. (2012), for `outputs` independent of `labels` given `mediators`; each is [B, columns]."""
    mediators = _standardised(mediators)
    identity = torch.eye(len(outputs), device=outputs.device, dtype=outputs.dtype)
    with torch.no_grad():
        residual = KCI_EPSILON * torch.linalg.inv_ex(_centred_gram(mediators) + KCI_EPSILON * identity).inverse
        # sum((R K_f R) * (R K_Y R)) = sum(K_f * (R R K_Y R R)), which leaves one product in the gradient's path.
        twice = residual @ residual
        weights = twice @ _centred_gram(_standardised(labels)) @ twice
    return (_centred_gram(torch.cat([_standardised(outputs), 0.5 * mediators], dim=1)) * weights).sum()


def _standardised(columns: Tensor) -> Tensor:
    centred = columns - columns.mean(0)
    return centred / (centred.square().sum(0) / max(1, len(columns) - 1) + 1e-12).sqrt()


def _centred_gram(points: Tensor) -> Tensor:
    with torch.no_grad():
        distances = squared_distances(points).triu(1)
        apart = distances > 1e-6 * distances.max()
        median = torch.where(apart, distances.sqrt(), torch.nan).nanquantile(0.5).nan_to_num(1.0)
    gram = gaussian_gram(points, 2**0.5 * median)
    return gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
