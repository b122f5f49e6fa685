"""Any mediator as a fixed vector, for the methods that need numbers."""

import torch
from torch import Tensor

from tipmi_cli.data.values import Images, Numbers, masked
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.training.settings import Task, recipe_values
from tipmi_cli.training.trainer import Trainer


def embed_mediators(data: TrainingData, trainer: Trainer) -> Tensor:
    """[N, columns], standardised by the training rows, with NaN for gaps.

    Images and text go through a network that is never trained: the run's own model if it reads that kind of value,
    otherwise the recipe's.
    """
    values = data.mediators
    assert values is not None
    if data.mediator_kind == "mask" and isinstance(data.inputs, Images) and isinstance(values, Images):
        values = masked(data.inputs, values)
    if isinstance(values, Numbers):
        raw = torch.tensor(values.array)
    else:
        if values.kind != data.inputs.kind:
            task = Task(values.kind, len(data.train), values.size if isinstance(values, Images) else None)
            trainer = trainer.using(**recipe_values(trainer.settings.recipe, task))
        network = trainer.classifier(values, data.train, data.classes)
        raw = network.map(values, trainer.compute, network.body).float()
    return Scaler(raw.shape[1]).fit(raw[data.train].numpy())(raw).masked_fill(raw.isnan(), torch.nan)
