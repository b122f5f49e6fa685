"""Trains the mediator model, and then the target model on what it predicts."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from tipmi_cli.data.splits import assign_folds
from tipmi_cli.data.values import Numbers
from tipmi_cli.methods.losses import CrossEntropy
from tipmi_cli.methods.mbm.mediators import Bottleneck, Masks, Measurements, Summaries
from tipmi_cli.methods.method import Method, RunOptions, Trained, plan_run, train_run
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.runs import Model, Run
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.progress import say
from tipmi_cli.training.settings import T5_SMALL
from tipmi_cli.training.trainer import Trainer

QUICK_WRITER_LR = 1e-3


class MbmOptions(RunOptions):
    folds: int | None = Field(None, ge=2)
    mediator_model: str | None = None
    mediator_epochs: int | None = Field(None, ge=1)
    mediator_lr: float | None = Field(None, gt=0)


def mbm(request: Request) -> Run:
    name = "mbm-cf" if "folds" in request.given else "mbm"
    plan = plan_run(Method(name, MbmOptions, train, sees_mediators=True), request, request.dataset())
    return train_run(plan, request, lambda *_: plan.dataset.classes)


def train(data: TrainingData, trainer: Trainer, options: MbmOptions, classes: list[str]) -> Trained:
    rows = pd.DataFrame({"group": data.groups, "label": data.labels}).iloc[data.train]
    fold_of = assign_folds(rows, classes, options.folds, trainer.settings.seed) if options.folds else None
    bottleneck = _bottleneck(data, trainer, options)
    mediator_model = bottleneck.fit(data.train, "mediator model")
    predicted = bottleneck.predict(mediator_model, np.arange(len(data.labels)) if fold_of is None else data.val)
    if fold_of is not None:
        # MBM-CF: the target model trains on out-of-fold predictions; the model fitted on all rows is the one kept.
        predicted = np.concatenate([np.zeros_like(predicted, shape=(len(data.train), *predicted.shape[1:])), predicted])
        for fold in np.unique(fold_of):
            held_out = data.train[fold_of == fold]
            model = bottleneck.fit(data.train[fold_of != fold], f"mediator model of fold {fold}")
            predicted[held_out] = bottleneck.predict(model, held_out)
    quality = bottleneck.quality(predicted, data.taught_val) if len(data.taught_val) else None
    if quality is not None:
        say(f"{bottleneck.measure} of the mediator model on validation rows: {quality:.3f}.")

    values = bottleneck.values(predicted)
    if isinstance(values, Numbers):
        trainer = trainer.using(model="mlp")
    target = trainer.classifier(values, data.train, data.classes)
    trainer.fit(target, CrossEntropy(data.labels), values, data.train, data.val)
    details = {"mediator_quality": {"measure": bottleneck.measure, "value": quality}}
    return Trained(Model(target, mediator_model), details)


def _bottleneck(data: TrainingData, trainer: Trainer, options: MbmOptions) -> Bottleneck:
    given = {"model": options.mediator_model, "epochs": options.mediator_epochs, "lr": options.mediator_lr}
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if data.inputs.kind == data.mediator_kind == "text":
        quick = {"lr": QUICK_WRITER_LR} if trainer.settings.recipe == "quick" else {}
        return Summaries(data, trainer.using(**{"model": T5_SMALL} | quick | changes))
    segments = data.inputs.kind == "image" and data.mediator_kind == "mask"
    return (Masks if segments else Measurements)(data, trainer.using(**changes))
