"""Mediator bottleneck models (section 4.2): predict the mediator, then the label from that prediction."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tipmi_cli.data.splits import assign_folds
from tipmi_cli.methods.losses import LabelLoss
from tipmi_cli.methods.method import Method, Trained, TrainingData, embed_mediators
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import MbmSpec
from tipmi_cli.metrics.rouge import rouge_1
from tipmi_cli.modalities.values import Images, Numbers, Texts, Values, masked
from tipmi_cli.models.base import Feed, Network
from tipmi_cli.models.bottlenecks import MediatorModel, Regressor, Segmenter, Writer, WriterBody
from tipmi_cli.models.factory import new_unet
from tipmi_cli.models.hub import model_folder
from tipmi_cli.progress import followed_by, say
from tipmi_cli.training.loop import Objective
from tipmi_cli.training.recipes import DINOV2, QUICK, RESNET_18, T5_SMALL, Shape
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
        return 1 - dice(predicted, feed.follow(self.masks.load(rows, predicted.device)) / 255)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return outputs.mean()


class Masks:
    measure = "Dice"

    def __init__(self, data: TrainingData, trainer: Trainer) -> None:
        assert isinstance(data.inputs, Images) and isinstance(data.mediators, Images)
        self.images, self.masks, self.val, self.trainer = data.inputs, data.mediators, data.val_with_mediator, trainer

    def fit(self, train: np.ndarray, stage: str) -> MediatorModel:
        settings = self.trainer.settings
        unet = self.trainer.seeded(
            lambda: Segmenter(new_unet(settings.model, self.images.size, settings.pretrained, settings.resolution), 1)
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
        return self.trainer.fit(
            network, Regression(targets=self.targets), inputs, train, self.data.val_with_mediator, stage
        )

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
        targets = writer.feed(self.summaries, self.trainer.compute)
        assert targets.lengths is not None
        writer.outputs = int(np.quantile(targets.lengths[train].numpy(), WRITTEN_QUANTILE, method="higher"))
        return self.trainer.fit(
            writer, TokenLoss(targets), Writer.prompts(data.inputs), train, data.val_with_mediator, stage
        )

    def predict(self, model: Writer, rows: np.ndarray) -> np.ndarray:
        return np.array(model.translate(self.data.inputs.subset(rows), self.trainer.compute).texts, dtype=object)

    def values(self, predicted: np.ndarray) -> Values:
        return Texts(predicted.tolist())

    def quality(self, predicted: np.ndarray, rows: np.ndarray) -> float:
        return float(np.mean([rouge_1(predicted[row], self.summaries.texts[row]) for row in rows]))


QUICK_WRITER_LR = 1e-3


def train(data: TrainingData, trainer: Trainer, spec: MbmSpec) -> Trained:
    rows = pd.DataFrame({"group": data.groups, "label": data.labels}).iloc[data.train]
    fold_of = assign_folds(rows, data.target.required, spec.folds, spec.seed) if spec.folds else None
    bottleneck = _bottleneck(data.shape)(data, trainer.using(**_mediator_settings(spec, data.shape)))
    with followed_by((spec.folds or 0) + 1):
        mediator_model = bottleneck.fit(data.train, "mediator model")
    predicted = bottleneck.predict(mediator_model, np.arange(len(data.labels)) if fold_of is None else data.val)
    if fold_of is not None:
        # MBM-CF: the target model trains on out-of-fold predictions; the model fitted on all rows is the one kept.
        predicted = np.concatenate([np.zeros_like(predicted, shape=(len(data.train), *predicted.shape[1:])), predicted])
        for fold in np.unique(fold_of):
            held_out = data.train[fold_of == fold]
            with followed_by(fold_of.max() + 1 - fold):
                model = bottleneck.fit(data.train[fold_of != fold], f"mediator model of fold {fold}")
            predicted[held_out] = bottleneck.predict(model, held_out)
    quality = bottleneck.quality(predicted, data.val_with_mediator) if len(data.val_with_mediator) else None
    if quality is not None:
        say(f"{bottleneck.measure} of the mediator model on validation rows: {quality:.3f}.")

    values = bottleneck.values(predicted)
    if _bottleneck(data.shape) is Measurements:
        trainer = trainer.using(model="mlp", **_from_scratch(spec, "numbers", data.shape))
    target = trainer.classifier(values, data.train, data.target.outputs)
    trainer.fit(target, LabelLoss(data.target, data.outcomes), values, data.train, data.val)
    details = {"mediator_quality": {"measure": bottleneck.measure, "value": quality}}
    return Trained(Model(target, mediator_model), details)


def _bottleneck(shape: Shape) -> Callable[[TrainingData, Trainer], Bottleneck]:
    pairs: dict[tuple[str, str | None], Any] = {("image", "mask"): Masks, ("text", "text"): Summaries}
    return Measurements if shape.more_mediators else pairs.get((shape.input, shape.mediator), Measurements)


def _from_scratch(spec: MbmSpec, kind: str, shape: Shape) -> dict[str, Any]:
    """Settings for a head or for gentle fine-tuning do not suit a network that has much to learn."""
    if spec.tune == "all" and spec.lr:
        return {}
    return QUICK[kind].values(shape.rows) | {"tune": "all", "batch_size": None}


def _mediator_settings(spec: MbmSpec, shape: Shape) -> dict[str, Any]:
    bottleneck = _bottleneck(shape)
    values = {} if bottleneck is Measurements else _from_scratch(spec, shape.read_as("input"), shape)
    if bottleneck is Summaries:
        values |= {"model": T5_SMALL} | ({} if spec.recipe == "paper" else {"lr": QUICK_WRITER_LR})
    elif bottleneck is Masks and spec.model == DINOV2:
        values["model"] = RESNET_18  # A U-Net needs maps at several scales.
    given = {"model": spec.mediator_model, "epochs": spec.mediator_epochs, "lr": spec.mediator_lr}
    return {"model": spec.model} | values | {name: value for name, value in given.items() if value}


def _networks(spec: MbmSpec, shape: Shape) -> list[str]:
    """The mediator model and the target model."""
    return [_mediator_settings(spec, shape)["model"], "mlp" if _bottleneck(shape) is Measurements else spec.model]


METHOD = Method(
    train,
    mediators="any",
    any_target=True,
    networks=_networks,
    embeds=lambda shape: _bottleneck(shape) is Measurements,
    selection="mediator",
)
