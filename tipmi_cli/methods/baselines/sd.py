"""Self-distillation: a student of the same architecture matches an L2 model's logits."""

from tipmi_cli.methods.baselines.l2 import fit_classifier
from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.methods.method import BaselineOptions, Method, Trained
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.models.base import Classifier
from tipmi_cli.training.trainer import Trainer


def train(data: TrainingData, trainer: Trainer, options: BaselineOptions, teacher: Classifier) -> Trained:
    return Trained(Model(fit_classifier(data, trainer, LogitMatching(teacher.map(data.inputs, trainer.compute)))))


METHOD = Method("sd", BaselineOptions, train, from_l2=True)
