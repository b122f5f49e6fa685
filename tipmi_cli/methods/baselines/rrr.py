"""Right for the right reasons (Ross et al. 2017): penalise the gradient by the pixels outside the mask."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tipmi_cli.errors import UserError
from tipmi_cli.methods.losses import LabelLoss, fit_classifier
from tipmi_cli.methods.method import ROWS, Method, Trained, TrainingData
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.modalities.values import Images
from tipmi_cli.models.base import Feed, Network
from tipmi_cli.models.frozen import Frozen
from tipmi_cli.training.trainer import Trainer


class RightReasons(LabelLoss):
    """Its outputs are the logits and, last, each row's penalty."""

    has_mask: Tensor

    def __init__(self, data: TrainingData, masks: Images, alpha: float) -> None:
        super().__init__(data.target, data.labels, has_mask=torch.tensor(data.has_mediator))
        self.masks, self.alpha = masks, alpha

    def outputs(self, network: Network, feed: Feed, rows: Tensor) -> Tensor:
        if isinstance(network.body, Frozen) or not torch.is_grad_enabled():
            return torch.nn.functional.pad(network(feed.load(rows)), (0, 1))
        pixels = (feed.load(rows) / 255).requires_grad_()
        outside = 1 - feed.follow(self.masks.load(rows, pixels.device)) / 255
        # The fused kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            logits = network(255 * pixels)
        (gradient,) = torch.autograd.grad(logits.log_softmax(1).sum(), pixels, create_graph=True)
        return torch.cat([logits, (outside * gradient).square().sum((1, 2, 3))[:, None]], 1)

    def loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return super().loss(outputs[:, :-1], rows) + self.alpha * (outputs[:, -1] * self.has_mask[rows]).mean()


def train(data: TrainingData, trainer: Trainer, spec: BaselineSpec) -> Trained:
    if not isinstance(data.mediators, Images):
        raise UserError("rrr needs images with masks as the mediator. Take another baseline.")
    return Trained(Model(fit_classifier(data, trainer, RightReasons(data, data.mediators, spec.alpha))))


METHOD = Method(train, ROWS | {"alpha": 1.0}, mediators="masks", whole=True)
