"""Automatic feature reweighting (Qiu et al. 2023): refit the last layer on held-out rows that it finds hard."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.data.splits import sample_groups
from tipmi_cli.errors import UserError
from tipmi_cli.methods.losses import fit_l2
from tipmi_cli.methods.method import ROWS, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.training.trainer import Trainer

HELD_OUT = 0.2
GAMMAS, MOST_ON_ERRORS = (4.0, 3.0, 2.0, 1.0, 0.5), 1 / 3
"""Unless it is given, gamma is the first that leaves the errors this share of the weight. More can invert the layer."""


def hardness(logits: Tensor, labels: Tensor, gamma: float) -> Tensor:
    """exp(-gamma p) for the probability of a row's own class, over that class's size. They sum to 1."""
    own = logits.softmax(1).gather(1, labels[:, None])[:, 0]
    return (-gamma * own - labels.bincount()[labels].log()).softmax(0)


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    random = np.random.default_rng(trainer.settings.seed)
    held = sample_groups(data.groups[data.train], data.labels[data.train], HELD_OUT, random)
    if held.all() or not held.any():
        raise UserError("afr sets a fifth of the training groups aside, and there are too few. Take another baseline.")
    network = fit_l2(replace(data, train=data.train[~held]), trainer)
    features = network.map(data.inputs.subset(data.train[held]), trainer.compute, network.body).float()
    head, labels = network.head.cpu(), torch.tensor(data.labels[data.train[held]])
    logits, first = head(features).detach(), head.weight.detach().clone()
    mild = (it for it in GAMMAS if hardness(logits, labels, it)[logits.argmax(1) != labels].sum() <= MOST_ON_ERRORS)
    weights = hardness(logits, labels, gamma := next(mild, 0.0) if spec.gamma is None else spec.gamma)
    # So that one alpha suits features of any size.
    anchor = spec.alpha * features.var(0, correction=0).sum()
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = (
            weights @ data.target.loss(head(features), labels, "none") + anchor * (head.weight - first).square().sum()
        )
        value.backward()
        return value

    optimiser.step(loss)
    return Trained(Model(network), {"gamma": gamma})


METHOD = Method(train, ROWS | {"gamma": None, "alpha": 0.003}, selection="worst-group-accuracy")
