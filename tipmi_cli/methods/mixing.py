"""One teacher's logits from those of a mediator's parts, such as a mask's and some measurements'."""

from itertools import product

import numpy as np
import torch

from tipmi_cli.targets.base import Target

WEIGHTS = (0, 0.25, 0.5, 0.75, 1)
"""Few enough to be chosen on few rows, and alike on every machine."""


def mixed(parts: np.ndarray, fitted: np.ndarray, outcomes: np.ndarray, target: Target) -> np.ndarray:
    """From [N, parts, outputs], with NaN where a row lacks one, to [N, outputs].

    Each part adds its weight times its distance from its mean. The weights are the best for the rows `fitted`, which
    have these `outcomes`. They are chosen anew for each set of parts that a row may have.
    """
    logits, present = np.full((len(parts), parts.shape[2]), np.nan), ~np.isnan(parts[..., 0])
    for own in np.unique(present[present.any(1)], axis=0):
        rows, like = (present == own).all(1), ~np.isnan(fitted[:, own, 0]).any(1)
        if own.sum() == 1 or not like.any():
            logits[rows] = parts[rows][:, own].mean(1)
            continue
        seen, wanted = fitted[like][:, own].astype(float), torch.tensor(outcomes[like])
        means = seen.mean(0)
        choices = np.array(list(product(WEIGHTS, repeat=own.sum()))[1:])
        losses = [target.loss(torch.tensor(means.mean(0) + it @ (seen - means)), wanted) for it in choices]
        logits[rows] = means.mean(0) + choices[np.argmin(losses)] @ (parts[rows][:, own] - means)
    return logits
