"""TIPMI's second step: a student that reads the input and matches the teachers' logits."""

import torch

from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.methods.method import Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import DistillSpec
from tipmi_cli.training.trainer import Trainer


def train(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> Trained:
    network = trainer.classifier(data.inputs, data.train, data.target.outputs)
    objective = LogitMatching(data.target, torch.tensor(data.soft_labels))
    return Trained(Model(trainer.fit(network, objective, data.inputs, data.train, data.val_with_soft_label)))


METHOD = Method(train, any_target=True)
