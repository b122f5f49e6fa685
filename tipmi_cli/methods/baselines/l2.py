"""Cross-entropy with an L2 penalty, which the loop applies as Adam's coupled weight decay."""

from tipmi_cli.methods.losses import CrossEntropy
from tipmi_cli.methods.method import BaselineOptions, Method, Trained
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.models.base import Classifier
from tipmi_cli.training.objective import Objective
from tipmi_cli.training.trainer import FINAL, Trainer


def fit_classifier(data: TrainingData, trainer: Trainer, objective: Objective, stage: str = FINAL) -> Classifier:
    network = trainer.classifier(data.inputs, data.train, data.classes)
    return trainer.fit(network, objective, data.inputs, data.train, data.val, stage)


def fit_l2(data: TrainingData, trainer: Trainer, stage: str = FINAL) -> Classifier:
    return fit_classifier(data, trainer, CrossEntropy(data.labels), stage)


def train(data: TrainingData, trainer: Trainer, options: BaselineOptions) -> Trained:
    return Trained(Model(fit_l2(data, trainer)))


METHOD = Method("l2", BaselineOptions, train)
