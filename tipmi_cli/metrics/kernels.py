"""Kernel statistics of a batch, differentiable and free of waits for the device."""

import torch
from torch import Tensor

KCI_RIDGE = 1e-3
"""For each row of the batch, as the eigenvalues of a Gram matrix grow with its rows."""
KCI_SLACK = 0.05
"""Added to the diagonal of F, which would otherwise vanish for outputs that are small or that M explains."""
TINY = 1e-12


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


def unit_spread(points: Tensor, slack: float = TINY) -> Tensor:
    """[B, D], scaled so that the mean squared distance between two rows is 1, or less where it was near `slack`."""
    return points / (2 * (points - points.mean(0)).square().sum(1).mean() + slack).sqrt()


def kci_statistic(outputs: Tensor, labels: Tensor, mediators: Tensor) -> Tensor:
    """Zhang et al. (2012), for `outputs` independent of `labels` given `mediators`; each is [B, columns].

    It is tr(F Y) / (tr F tr Y), for the Gram matrices F and Y that the mediators leave unexplained. That lies between
    0 and 1 however much they explain, and however many columns they have.
    """
    mediators = _standardised(mediators) / mediators.shape[1] ** 0.5
    ridge = KCI_RIDGE * len(outputs)
    with torch.no_grad():
        identity = torch.eye(len(outputs), device=outputs.device, dtype=outputs.dtype)
        residual = ridge * torch.linalg.inv_ex(_centred_gram(mediators) + ridge * identity).inverse
        # sum((R K_f R) * (R K_Y R)) = sum(K_f * (R R K_Y R R)), which leaves one product in the gradient's path.
        twice, of_labels = residual @ residual, _centred_gram(_standardised(labels))
        weights = twice @ of_labels @ twice
        median = _median_distance(torch.cat([_standardised(outputs), 0.5 * mediators], dim=1))
    # Blown up to unit variance, a new network's tiny outputs would have gradients that drown the cross-entropy, and
    # the statistic cannot tell a score from its inverse.
    of_outputs = _centred_gram(torch.cat([_standardised(outputs, slack=1), 0.5 * mediators], dim=1), median)
    traces = ((of_outputs.detach() + KCI_SLACK * identity) * twice).sum() * (of_labels * twice).sum()
    return (of_outputs * weights).sum() / traces.clamp(min=TINY)


def _standardised(columns: Tensor, slack: float = TINY) -> Tensor:
    centred = columns - columns.mean(0)
    return centred / (centred.square().sum(0) / max(1, len(columns) - 1) + slack).sqrt()


def _median_distance(points: Tensor) -> Tensor:
    distances = squared_distances(points).triu(1)
    apart = distances > 1e-6 * distances.max()
    return torch.where(apart, distances.sqrt(), torch.nan).nanquantile(0.5).nan_to_num(1.0)


def _centred_gram(points: Tensor, median: Tensor | None = None) -> Tensor:
    gram = gaussian_gram(points, 2**0.5 * (_median_distance(points) if median is None else median))
    return gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
