"""Mediator-conditional penalisation: the KCI statistic for f(X) independent of Y given M (section 4.1)."""

from typing import Any

from torch import Tensor
from torch.nn.functional import one_hot

from tipmi_cli.methods.losses import PENALTY_BATCH, LabelLoss, fit_classifier, large_batches
from tipmi_cli.methods.method import Method, Trained, TrainingData, embed_mediators
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.metrics.kernels import kci_statistic
from tipmi_cli.targets.classes import centred
from tipmi_cli.training.trainer import Trainer


class Mcpm(LabelLoss):
    mediators: Tensor

    def __init__(self, data: TrainingData, mediators: Tensor, alpha: float) -> None:
        super().__init__(data.target, data.labels, mediators=mediators)
        self.alpha = alpha

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        # Centred logits and one-hot labels each have a redundant column.
        labels = one_hot(self.outcomes[rows], outputs.shape[1]).float()
        statistic = kci_statistic(centred(outputs)[:, 1:], labels[:, 1:], self.mediators[rows])
        # The statistic is about 1 / B by chance, so at full weight a small batch's noise would drown the labels.
        return super().loss(outputs, rows) + self.alpha * min(1, len(rows) / PENALTY_BATCH) * statistic

    def validate(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Without the penalty, which is cubic in the rows and needs mediators."""
        return super().loss(outputs, rows)


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    objective = Mcpm(data, embed_mediators(data, trainer).nan_to_num(), spec.alpha)
    return Trained(Model(fit_classifier(data, trainer, objective)))


def _adjust(recipe: dict[str, Any]) -> dict[str, Any]:
    """Appendix E trains MCPM at 1e-5 on every dataset."""
    return large_batches(recipe) | ({"lr": 1e-5} if (recipe["recipe"], recipe["tune"]) == ("paper", "all") else {})


METHOD = Method(train, {"alpha": 10.0}, mediators="any", adjust=_adjust, embeds=lambda shape: True)
