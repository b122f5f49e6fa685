"""Cross-entropy with an L2 penalty, which the loop applies as Adam's coupled weight decay."""

from tipmi_cli.methods.losses import fit_l2
from tipmi_cli.methods.method import ROWS, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.training.trainer import Trainer


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    return Trained(Model(fit_l2(data, trainer)))


METHOD = Method(train, ROWS, any_target=True)
