"""How each kind of mediator is learned from the input, and how well that went."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.data.values import Images, Numbers, Texts, Values, masked
from tipmi_cli.methods.embedding import embed_mediators
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.metrics.rouge import rouge_1
from tipmi_cli.models.base import Network
from tipmi_cli.models.bottlenecks import MediatorModel, Regressor, Segmenter, Writer, WriterBody
from tipmi_cli.models.factory import new_unet
from tipmi_cli.models.feeds import Feed
from tipmi_cli.models.hub import model_folder
from tipmi_cli.training.objective import Objective
from tipmi_cli.training.trainer import Trainer

WRITTEN_QUANTILE = 0.98
"""A writer may use as many tokens as this share of the training mediators need."""


class Bottleneck(Protocol):
    """`predict` gives one entry per row, so that the folds' predictions can be put together."""

    measure: str

    def fit(self, train: np.ndarray, stage: str) -> MediatorModel: ...

    def predict(self, model: Any, rows: np.ndarray) -> np.ndarray: ...

    def values(self, predicted: np.ndarray) -> Values:
        """What the target model reads, for all rows."""

    def quality(self, predicted: np.ndarray, rows: np.ndarray) -> float: ...


def dice(predicted: Tensor, truth: Tensor) -> Tensor:
    """Per image, from two [B, 1, size, size] in 0..1. Two empty masks agree fully."""
    return (2 * (predicted * truth).sum((1, 2, 3)) + 1) / ((predicted + truth).sum((1, 2, 3)) + 1)


class DiceLoss(Objective):
    def __init__(self, masks: Images) -> None:
        super().__init__()
        self.masks = masks

    def outputs(self, network: Network, feed: Feed, rows: Tensor) -> Tensor:
        predicted = network(feed.load(rows))
        return 1 - dice(predicted, self.masks.load(rows, predicted.device) / 255)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return outputs.mean()


class Masks:
    measure = "Dice"

    def __init__(self, data: TrainingData, trainer: Trainer) -> None:
        assert isinstance(data.inputs, Images) and isinstance(data.mediators, Images)
        self.images, self.masks, self.val, self.trainer = data.inputs, data.mediators, data.taught_val, trainer

    def fit(self, train: np.ndarray, stage: str) -> MediatorModel:
        settings = self.trainer.settings
        unet = self.trainer.seeded(
            lambda: Segmenter(new_unet(settings.model, self.images.size, settings.pretrained), 1)
        )
        return self.trainer.fit(unet, DiceLoss(self.masks), self.images, train, self.val, stage)

    def predict(self, model: Segmenter, rows: np.ndarray) -> np.ndarray:
        return model.masks(self.images.subset(rows), self.trainer.compute)

    def values(self, predicted: np.ndarray) -> Values:
        return masked(self.images, Images.of(predicted))

    def quality(self, predicted: np.ndarray, rows: np.ndarray) -> float:
        both, cpu = (Images.of(predicted), self.masks), torch.device("cpu")
        batches = torch.tensor(rows).split(64)
        return torch.cat([dice(*(masks.load(batch, cpu) / 255 for masks in both)) for batch in batches]).mean().item()


def known_error(predicted: Tensor, targets: Tensor) -> Tensor:
    """The mean squared error over the targets that are not gaps."""
    known = ~targets.isnan()
    return ((predicted - targets.nan_to_num()) * known).square().sum() / known.sum().clamp(min=1)


class Regression(Objective):
    targets: Tensor

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return known_error(outputs, self.targets[rows])


class Measurements:
    """Numbers, and by its fixed embedding any mediator that neither a U-Net nor a writer can make of the input."""

    measure = "MSE"

    def __init__(self, data: TrainingData, trainer: Trainer) -> None:
        self.data, self.trainer, self.targets = data, trainer, embed_mediators(data, trainer)

    def fit(self, train: np.ndarray, stage: str) -> MediatorModel:
        inputs = self.data.inputs
        network = self.trainer.seeded(lambda: Regressor(self.trainer.body(inputs.subset(train)), self.targets.shape[1]))
        return self.trainer.fit(network, Regression(targets=self.targets), inputs, train, self.data.taught_val, stage)

    def predict(self, model: Regressor, rows: np.ndarray) -> np.ndarray:
        return model.map(self.data.inputs.subset(rows), self.trainer.compute).numpy()

    def values(self, predicted: np.ndarray) -> Values:
        return Numbers(predicted)

    def quality(self, predicted: np.ndarray, rows: np.ndarray) -> float:
        return known_error(torch.tensor(predicted[rows]), self.targets[rows]).item()


class TokenLoss(Objective):
    def __init__(self, targets: Feed) -> None:
        super().__init__()
        self.targets = targets

    def outputs(self, network: Network, feed: Feed, rows: Tensor) -> Tensor:
        return network(feed.load(rows), self.targets.load(rows))

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return outputs[:, 0].sum() / outputs[:, 1].sum()


class Summaries:
    measure = "ROUGE-1"

    def __init__(self, data: TrainingData, trainer: Trainer) -> None:
        assert isinstance(data.mediators, Texts)
        self.data, self.trainer, self.summaries = data, trainer, data.mediators

    def fit(self, train: np.ndarray, stage: str) -> MediatorModel:
        settings, data = self.trainer.settings, self.data
        folder, length = model_folder(settings.model), settings.max_length or 0
        writer = self.trainer.seeded(lambda: Writer(WriterBody(folder, settings.pretrained, length), length))
        targets = writer.feed(self.summaries, self.trainer.compute.device)
        assert targets.lengths is not None
        writer.outputs = int(np.quantile(targets.lengths[train].numpy(), WRITTEN_QUANTILE, method="higher"))
        return self.trainer.fit(writer, TokenLoss(targets), Writer.prompts(data.inputs), train, data.taught_val, stage)

    def predict(self, model: Writer, rows: np.ndarray) -> np.ndarray:
        return np.array(model.translate(self.data.inputs.subset(rows), self.trainer.compute).texts, dtype=object)

    def values(self, predicted: np.ndarray) -> Values:
        return Texts(predicted.tolist())

    def quality(self, predicted: np.ndarray, rows: np.ndarray) -> float:
        return float(np.mean([rouge_1(predicted[row], self.summaries.texts[row]) for row in rows]))
