"""Deep feature reweighting (Kirichenko et al. 2023): refit an L2 model's last layer on balanced validation rows."""

import warnings
from math import ceil

import numpy as np
import pandas as pd
import torch

from tipmi_cli.data.splits import divide_groups
from tipmi_cli.methods.losses import l2_model
from tipmi_cli.methods.method import KNOWN, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.training.trainer import Trainer

STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)
"""The authors' grid of inverse L1 penalties."""
SUBSETS = 20
FOLDS = 5
TRIAL_ROWS = 4000
"""A layer that is only judged needs no more rows than this in all its subsets: large ones hardly differ."""


def refit(
    features: np.ndarray, labels: np.ndarray, cells: np.ndarray, strength: float, seed: int, trial: bool = False
) -> np.ndarray:
    """The mean of L1 logistic regressions on group-balanced subsets: [classes, features + 1], the bias last."""
    from sklearn.linear_model import LogisticRegression

    random, classes = np.random.default_rng(seed), labels.max() + 1
    members = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
    layer = np.zeros((classes, features.shape[1] + 1))
    each = min(map(len, members))
    subsets = min(SUBSETS, ceil(TRIAL_ROWS / (each * len(members)))) if trial else SUBSETS
    for _ in range(subsets):
        rows = np.concatenate([random.choice(own, each, replace=False) for own in members])
        for label in classes_of([""] * classes).scored:
            with warnings.catch_warnings(action="ignore"):
                fitted = LogisticRegression(alpha=1 / strength, l1_ratio=1, solver="liblinear", random_state=seed)
                fitted.fit(features[rows], labels[rows] == label)
            layer[label] += np.append(fitted.coef_, fitted.intercept_) / subsets
    return layer


def choose_strength(
    features: np.ndarray, labels: np.ndarray, cells: np.ndarray, groups: np.ndarray, seed: int
) -> float:
    """Fit on one half of the rows, and take the best worst-group accuracy on the other."""
    fit = divide_groups(groups, cells, [0.5, 0.5], np.random.default_rng(seed)) == 0
    if fit.all() or set(labels[fit]) != set(labels):
        return STRENGTHS[0]

    def worst_accuracy(strength: float) -> float:
        layer = refit(features[fit], labels[fit], cells[fit], strength, seed, trial=True)
        right = _logits(features[~fit], layer).argmax(axis=1) == labels[~fit]
        return pd.Series(right).groupby(cells[~fit]).mean().min()

    return max(STRENGTHS, key=worst_accuracy)


def out_of_fold(
    features: np.ndarray, labels: np.ndarray, cells: np.ndarray, groups: np.ndarray, strength: float, seed: int
) -> np.ndarray:
    """Each row's logits from a layer refitted without its fold; zeros where the other folds lack a class."""
    folds = divide_groups(groups, cells, [1 / FOLDS] * FOLDS, np.random.default_rng(seed))
    logits = np.zeros((len(labels), labels.max() + 1))
    for fit in (folds != fold for fold in np.unique(folds)):
        if set(labels[fit]) == set(labels):
            layer = refit(features[fit], labels[fit], cells[fit], strength, seed, trial=True)
            logits[~fit] = _logits(features[~fit], layer)
    return logits


def _logits(features: np.ndarray, layer: np.ndarray) -> np.ndarray:
    return features @ layer[:, :-1].T + layer[:, -1]


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    network = l2_model(data, trainer)
    raw = network.map(data.inputs.subset(data.val), trainer.compute, network.body).float()
    scaler = Scaler(raw.shape[1]).fit(raw.numpy())
    rows, seed = (scaler(raw).numpy(), data.labels[data.val], data.cells[data.val]), trainer.settings.seed
    groups = data.groups[data.val]
    strength = spec.inverse_penalty or choose_strength(*rows, groups, seed)
    layer = torch.tensor(refit(*rows, strength, seed), dtype=torch.float32)
    weight = layer[:, :-1] * scaler.scale
    network.head.load_state_dict({"weight": weight, "bias": layer[:, -1] - weight @ scaler.mean})
    return Trained(Model(network), {"inverse_penalty": strength}, out_of_fold(*rows, groups, strength, seed))


METHOD = Method(train, KNOWN | {"inverse_penalty": None}, from_l2=True, selection="worst-group-accuracy")
