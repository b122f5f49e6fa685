"""Chooses the remedies from the kind of data and from the suspects found, and trains one student with them."""

from dataclasses import dataclass, field

import numpy as np
import torch
from pydantic import Field

from tipmi_cli.data.values import Images, Numbers, Texts, Values, masked
from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.method import Method, RunOptions, Trained
from tipmi_cli.methods.plus.calibration import calibrate
from tipmi_cli.methods.plus.context import context_swap
from tipmi_cli.methods.plus.patches import patch_swap, scout_images
from tipmi_cli.methods.plus.suspects import confirmed_suspects
from tipmi_cli.methods.plus.within_class import Swap, WithinClass
from tipmi_cli.methods.plus.words import suspect_words, swap_words
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.progress import say
from tipmi_cli.training.trainer import Trainer

GAMMA_WITH_MASKS = 0.3
"""A context swap leaves what lies on the object, and a teacher that sees the object gives ample within-class signal."""
TEXT_VERSIONS = 4
GREY = 128


class PlusOptions(RunOptions):
    """With `plus`, what is left as None is chosen; without it, only the remedies named are used."""

    plus: bool = False
    gamma: float | None = Field(None, ge=0, le=1)
    context_swap: bool | None = None
    suspect_swap: bool | None = None

    @property
    def wanted(self) -> bool:
        return bool(self.plus or self.gamma is not None or self.context_swap or self.suspect_swap)


@dataclass
class Remedies:
    values: Values
    swaps: list[Swap] = field(default_factory=list)
    versions: int = 1
    swapped: list[str] = field(default_factory=list)
    """What is swapped, in words."""
    diffuse: bool = False
    """Whether a suspect was found that no swap can move."""


def train(data: TrainingData, trainer: Trainer, options: PlusOptions, logits: np.ndarray) -> Trained:
    has_masks = data.mediator_kind == "mask" and isinstance(data.inputs, Images)
    if options.context_swap and not has_masks:
        raise UserError("--context-swap needs images with masks as the mediator: leave it out.")
    with_context = has_masks and (options.plus if options.context_swap is None else options.context_swap)
    remedies = Remedies(data.inputs)
    if options.plus if options.suspect_swap is None else options.suspect_swap:
        remedies = _swap_suspects(data, trainer, logits, with_context)
    if with_context:
        assert isinstance(data.mediators, Images)
        remedies.swaps.append(context_swap(data.mediators))
        remedies.swapped.append("the context of each mask")
    gamma = options.gamma
    if gamma is None:
        gamma = _choose_gamma(remedies.diffuse, with_context) if options.plus else 1.0
    if remedies.diffuse:
        say("A suspect is spread over the image, where no swap can move it.")
    say(f"Within-class gamma {gamma:g}; swapping {' and '.join(remedies.swapped) or 'nothing'}.")

    objective = WithinClass(torch.tensor(logits), data.labels, gamma, remedies.swaps, remedies.versions)
    network = trainer.classifier(data.inputs, data.train, data.classes)
    trainer.fit(network, objective, remedies.values, data.train, data.val_with(logits))
    calibrate(network, network.map(data.inputs.subset(data.val), trainer.compute), data.labels[data.val])
    chosen = {"gamma": gamma, "swapped": remedies.swapped, "diffuse_suspect": remedies.diffuse}
    return Trained(Model(network), {"remedies": chosen})


def _choose_gamma(diffuse: bool, with_context: bool) -> float:
    """Between-class error is real signal too, so it is given up only as far as a shortcut may be left."""
    if diffuse:
        return 0.0
    return GAMMA_WITH_MASKS if with_context else 1.0


def _swap_suspects(data: TrainingData, trainer: Trainer, logits: np.ndarray, with_context: bool) -> Remedies:
    values = data.inputs
    if isinstance(values, Images):
        # A context swap takes care of the surroundings, so the scout then looks at the objects alone.
        left = masked(values, data.mediators, GREY) if with_context and isinstance(data.mediators, Images) else values
        found = scout_images(left, data, trainer, logits)
        if found.regions is None:
            return Remedies(values, diffuse=found.diffuse)
        share = found.regions.any(axis=(1, 2)).mean()
        return Remedies(values, [patch_swap(found.regions)], swapped=[f"suspect patches in {share:.0%} of the images"])
    if isinstance(values, Numbers):
        scaler = Scaler(values.array.shape[1]).fit(values.array[data.train])
        columns = confirmed_suspects(scaler(torch.tensor(values.array)).double().numpy(), data, logits)
        if not columns.any():
            return Remedies(values)
        suspect = torch.tensor(columns, device=trainer.compute.device)
        swaps: list[Swap] = [lambda batch, _: torch.where(suspect, batch.roll(1, 0), batch)]
        return Remedies(values, swaps, swapped=[f"input columns {some(np.flatnonzero(columns) + 1, 12)}"])
    if not (words := suspect_words(values.texts, data, logits)):
        return Remedies(values)
    random, versions = np.random.default_rng(trainer.settings.seed), min(trainer.settings.epochs, TEXT_VERSIONS)
    training, validation = values.subset(data.train).texts, values.subset(data.val).texts
    texts = [text for _ in range(versions) for text in (*swap_words(training, words, random), *validation)]
    return Remedies(Texts(texts), versions=versions, swapped=[f"the words {some(words, 12)}"])


def plus_method(has_masks: bool) -> Method:
    return Method("tipmi-plus", PlusOptions, train, sees_mediators=has_masks)
