"""Chooses the remedies from the kind of data and from the suspects found, and trains one student with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.method import Method, Trained, TrainingData
from tipmi_cli.methods.plus.few_mediators import completed_logits, rows_for_masks
from tipmi_cli.methods.plus.images import are_scattered, context_swap, patch_swap, scout_images
from tipmi_cli.methods.plus.suspects import confirmed_suspects, suspect_words, swap_words
from tipmi_cli.methods.plus.tones import suspect_tones
from tipmi_cli.methods.plus.within_class import WithinClass, calibrate
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import DistillSpec
from tipmi_cli.modalities.values import Images, Numbers, Texts, Values, masked
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.progress import say
from tipmi_cli.training.altered import VERSIONS, Swap
from tipmi_cli.training.trainer import Trainer

GAMMA_DIFFUSE = 0.1
"""Between-class error is real signal too, so most of it is given up only to a shortcut that no swap can move."""
GAMMA_SWAPPED = 5.0
"""Once the suspects are swapped it is the safest signal there is, and less noisy than the teacher within a class."""
TEXT_VERSIONS = 4
GREY = 128


@dataclass(frozen=True)
class Suspects:
    """What was found and what to do about it. `values` replace the inputs where the swap is done in advance."""

    swapped: tuple[str, ...] = ()
    swaps: tuple[Swap, ...] = ()
    values: Values | None = None
    diffuse: bool = False

    @property
    def gamma(self) -> float:
        return GAMMA_DIFFUSE if self.diffuse else GAMMA_SWAPPED if self.swapped else 1.0


def train(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> Trained:
    if spec.context_swap and data.mediators is None:
        raise UserError("--context-swap needs images with masks as the mediator: leave it out.")
    logits, masks, rows = completed_logits(data), None, _rows_for_context(data, trainer, spec)
    used = len(data.train if rows is None else set(rows))
    if rows is not None:
        logits, data = logits[np.concatenate([rows, data.val])], data.training_on(rows)
        masks = data.mediators
    assert isinstance(masks, Images | None)
    suspects = Suspects()
    # Repeated rows would pass for more evidence than they are.
    if spec.suspect_swap or (spec.suspect_swap is None and spec.plus and used == len(data.train)):
        # The patches that a context swap leaves lie on the object, and trading those costs more than they do.
        find = FINDERS[data.inputs.kind]
        suspects = find(data.inputs, data, trainer, masks, masks is None or bool(spec.suspect_swap))
    swaps, swapped = list(suspects.swaps), list(suspects.swapped)
    if masks is not None:
        swaps.append(context_swap(masks))
        swapped.append("the context of each mask")
    gamma = spec.gamma if spec.gamma is not None else suspects.gamma if spec.plus else 1.0
    if suspects.diffuse and spec.gamma is None and np.isnan(data.soft_labels[data.train]).any():
        # Only a soft label varies within a class, and that variation is all that a low gamma leaves to learn from.
        taught = data.train[~np.isnan(data.soft_labels[data.train, 0])]
        data, used = replace(data, train=taught), len(taught)
    if suspects.diffuse:
        say("A suspect is spread over the image, where no swap can move it.")
    say(f"Gamma {gamma:g}; swapping {' and '.join(swapped) or 'nothing'}.")

    values = suspects.values or data.inputs
    objective = WithinClass(torch.tensor(logits), data.labels, gamma, len(values) // len(data.inputs))
    network = trainer.classifier(data.inputs, data.train, data.target.outputs)
    trainer.fit(network, objective, values, data.train, data.val_with_soft_label, swaps=swaps)
    calibrate(network, network.map(data.inputs.subset(data.val), trainer.compute), data.labels[data.val])
    remedies = {"gamma": gamma, "swapped": swapped, "diffuse_suspect": suspects.diffuse}
    return Trained(Model(network), {"remedies": remedies, "train_rows": used})


def _rows_for_context(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> np.ndarray | None:
    """The training rows, if their context is to be swapped."""
    if data.mediators is None or not (spec.plus if spec.context_swap is None else spec.context_swap):
        return None
    named = spec.context_swap or spec.suspect_swap
    return data.train[data.has_mediator[data.train]] if named else rows_for_masks(data, trainer)


def _image_suspects(
    images: Images, data: TrainingData, trainer: Trainer, masks: Images | None, patches: bool
) -> Suspects:
    swaps: dict[str, Swap] = {}
    if tones := suspect_tones(images, masks, data, trainer.compute.device):
        swaps[f"the tones ({', '.join(tones.names)})"] = tones.swap
        images = tones.levelled
    # A context swap takes care of the surroundings, so the scout then looks at the objects alone.
    found = scout_images(images if masks is None else masked(images, masks, GREY), data, trainer)
    diffuse = found.diffuse
    if patches and found.regions is not None:
        diffuse = are_scattered(found.regions)
        if not diffuse:
            share = found.regions.any(axis=(1, 2)).mean()
            swaps[f"suspect patches in {share:.0%} of the images"] = patch_swap(found.regions)
    return Suspects(tuple(swaps), tuple(swaps.values()), diffuse=diffuse)


def _column_suspects(values: Numbers, data: TrainingData, trainer: Trainer, *_: object) -> Suspects:
    scaler = Scaler(values.array.shape[1]).fit(values.array[data.train])
    columns = confirmed_suspects(scaler(torch.tensor(values.array)).double().numpy(), data)
    if not columns.any():
        return Suspects()
    suspect = torch.tensor(columns, device=trainer.compute.device)
    named = f"input columns {some(np.flatnonzero(columns) + 1, 12)}"
    return Suspects((named,), (lambda batch, _: torch.where(suspect, batch.roll(1, 0), batch),))


def _word_suspects(values: Texts, data: TrainingData, trainer: Trainer, *_: object) -> Suspects:
    if not (words := suspect_words(values.texts, data)):
        return Suspects()
    random = np.random.default_rng(trainer.settings.seed)
    versions = VERSIONS if trainer.settings.tune == "head" else min(trainer.settings.epochs, TEXT_VERSIONS)
    training, validation = values.subset(data.train).texts, values.subset(data.val).texts
    texts = [text for _ in range(versions) for text in (*swap_words(training, words, random), *validation)]
    return Suspects((f"the words {some(words, 12)}",), values=Texts(texts))


FINDERS: dict[str, Callable[..., Suspects]] = {
    "image": _image_suspects,
    "numbers": _column_suspects,
    "text": _word_suspects,
}
METHOD = Method(train, mediators="masks")
