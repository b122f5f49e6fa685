"""TIPMI's second step: a student that reads the input and matches the teachers' logits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tipmi_cli.errors import UserError
from tipmi_cli.methods.folds import choose_teacher
from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.methods.method import Method, RunOptions, Trained, plan_run, train_run
from tipmi_cli.methods.plus.student import PlusOptions, plus_method
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.runs import Model, Run
from tipmi_cli.methods.soft_labels import assemble, read_soft_labels
from tipmi_cli.methods.teacher_quality import describe_quality
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.progress import say
from tipmi_cli.training.settings import Options, parse
from tipmi_cli.training.trainer import Trainer


class Choices(Options):
    """These pick the soft labels; the run is identified by what they picked."""

    teacher: str | None = None
    soft_labels: Path | None = None


def train_student(data: TrainingData, trainer: Trainer, options: RunOptions, logits: np.ndarray) -> Trained:
    network = trainer.classifier(data.inputs, data.train, data.classes)
    trainer.fit(network, LogitMatching(torch.tensor(logits)), data.inputs, data.train, data.val_with(logits))
    return Trained(Model(network))


def distill(request: Request) -> Run:
    choices = parse(Choices, {k: v for k, v in request.given.items() if k in Choices.model_fields}, "distill")
    request = request.without(Choices.model_fields)
    dataset = request.dataset()
    if choices.soft_labels and choices.teacher:
        raise UserError("Pass either --teacher or --soft-labels, not both.")
    if choices.soft_labels:
        soft = read_soft_labels(choices.soft_labels, dataset)
        for line in describe_quality(soft, dataset):
            say(line)
    else:
        soft = assemble(request.workspace, choose_teacher(request.workspace, choices.teacher), dataset)
    method = Method("tipmi" if soft.cross_fitted else "tipmi-nc", RunOptions, train_student)
    if request.options(PlusOptions, "distill").wanted:
        method = plus_method(dataset.mediator is not None and dataset.shows_object("object"))
        if not soft.cross_fitted:
            request = replace(request, given={"name": f"{method.name}-nc"} | request.given)
    else:
        request = request.without(PlusOptions.model_fields.keys() - RunOptions.model_fields.keys())
    plan = plan_run(method, request, dataset, soft.present, {"soft_labels": soft.digest})
    return train_run(plan, request, lambda *_: soft.logits[np.concatenate(plan.positions)], soft.origin)
