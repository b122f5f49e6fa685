"""TIPMI's second step: a student that reads the input and matches the teachers' logits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from tipmi_cli.errors import UserError
from tipmi_cli.methods.folds import choose_teacher
from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.methods.method import Method, RunOptions, Trained, plan_run, train_run
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.runs import Model, Run
from tipmi_cli.methods.soft_labels import assemble, read_soft_labels
from tipmi_cli.methods.teacher_quality import describe_quality
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.progress import say
from tipmi_cli.training.settings import Options, parse
from tipmi_cli.training.trainer import Trainer


class Choices(Options):
    """These pick the soft labels and the method; the run is identified by what they picked."""

    teacher: str | None = None
    soft_labels: Path | None = None
    plus: bool = False


def train_student(data: TrainingData, trainer: Trainer, options: RunOptions, logits: np.ndarray) -> Trained:
    network = trainer.classifier(data.inputs, data.train, data.classes)
    val = data.val[~np.isnan(logits[data.val, 0])]
    if trainer.settings.keep == "best" and not len(val):
        raise UserError("--keep best needs validation rows with soft labels, and there are none.")
    return Trained(Model(trainer.fit(network, LogitMatching(torch.tensor(logits)), data.inputs, data.train, val)))


def distill(request: Request) -> Run:
    choices = parse(Choices, {k: v for k, v in request.given.items() if k in Choices.model_fields}, "distill")
    request = replace(request, given={k: v for k, v in request.given.items() if k not in Choices.model_fields})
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
    if choices.plus:
        from tipmi_cli.methods.plus.student import plus_method

        method = plus_method(dataset.mediator is not None)
    plan = plan_run(method, request, dataset, soft.present, {"soft_labels": soft.digest})
    return train_run(plan, request, lambda *_: soft.logits[np.concatenate(plan.positions)], soft.origin)
