"""Self-distillation: a student of the same architecture matches an L2 model's logits."""

from tipmi_cli.methods.losses import LogitMatching, fit_classifier, l2_model
from tipmi_cli.methods.method import ROWS, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.progress import followed_by
from tipmi_cli.training.trainer import Trainer


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    with followed_by(1):
        teacher = l2_model(data, trainer)
    objective = LogitMatching(data.target, teacher.map(data.inputs, trainer.compute))
    return Trained(Model(fit_classifier(data, trainer, objective)))


METHOD = Method(train, ROWS, any_target=True, from_l2=True)
