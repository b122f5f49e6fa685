"""Chooses the remedies from the kind of data and from the suspects found, and trains one student with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from tipmi_cli.errors import UserError, some
from tipmi_cli.methods.method import Method, Trained, TrainingData
from tipmi_cli.methods.plus.contexts import swapped_contexts
from tipmi_cli.methods.plus.few_mediators import completed_logits, rows_for_masks
from tipmi_cli.methods.plus.images import are_scattered, context_swap, patch_swap, scout_images
from tipmi_cli.methods.plus.removal import Removal, cleaned, design
from tipmi_cli.methods.plus.shortcuts import frozen_model, known_and_found, surviving
from tipmi_cli.methods.plus.suspects import confirmed_suspects, suspect_words, swap_words
from tipmi_cli.methods.plus.tones import suspect_tones
from tipmi_cli.methods.plus.within_class import WithinClass, calibrate
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import DistillSpec
from tipmi_cli.methods.teacher_quality import is_blind
from tipmi_cli.modalities.values import Images, Numbers, Texts, Values, masked
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.progress import say
from tipmi_cli.targets.base import within
from tipmi_cli.training.altered import Swap
from tipmi_cli.training.trainer import FINAL, Trainer

GAMMA_DIFFUSE = 0.1
"""Between-class error is real signal too, so most of it is given up only to a shortcut that no swap can move."""
GAMMA_SWAPPED = 5.0
"""Once the suspects are swapped it is the safest signal there is, and less noisy than the teacher within a class."""
TRUST, TRUST_REMOVING = 0.5, 0.3
"""The share kept of the teacher's variation within a class. A head overfits little, and gains from the label."""
GONE_WITH_THE_CONTEXT, SWAPPED_AWAY, UNTOUCHED = 0.2, 0.4, 0.75
"""Shares of a found shortcut's trace that the swaps leave. Even an exact one leaves the search's own errors."""
CONTEXT, CONTEXT_OF_TEXT = "the context of each mask", "the context of each rationale"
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
        return (
            GAMMA_DIFFUSE if self.diffuse else GAMMA_SWAPPED if set(self.swapped) - {CONTEXT, CONTEXT_OF_TEXT} else 1.0
        )

    def with_swap(self, name: str, swap: Swap) -> Suspects:
        return replace(self, swapped=(*self.swapped, name), swaps=(*self.swaps, swap))

    def applied(self, inputs: Values, rows: np.ndarray) -> Values:
        """The `rows` of the inputs, swapped once among themselves."""
        if not isinstance(inputs, Images):
            return (self.values or inputs).subset(rows)
        batch = inputs.load(torch.tensor(rows), torch.device("cpu"))
        for swap in self.swaps:
            batch = swap(batch, torch.tensor(rows))
        return Images.of_batch(batch)


def train(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> Trained:
    if spec.context_swap and data.mediators is None:
        raise UserError(
            "--context-swap needs images with masks as the mediator, or texts with rationales: leave it out."
        )
    search = spec.plus if spec.find is None else spec.find
    body = frozen_model(data, trainer) if search or spec.known else None
    if spec.find and body is None:
        raise UserError(f"--find reads a pretrained model's features, and {spec.model} has none here: leave it out.")
    shortcuts = known_and_found(data, trainer, body, search)
    data = replace(data, shortcuts=shortcuts.columns)
    for words in shortcuts.found.values():
        say(f"Found a shortcut, {words}.")

    masks, rows = None, _rows_for_context(data, trainer, spec)
    logits, used = completed_logits(data), len(data.train if rows is None else set(rows))
    if rows is not None:
        logits, data = logits[np.concatenate([rows, data.val])], data.training_on(rows)
        masks = data.mediators
    if isinstance(masks, Texts):
        suspects = _rationale_swap(data, trainer, spec)
    else:
        assert isinstance(masks, Images | None)
        # Repeated rows would pass for more evidence than they are.
        searched = spec.suspect_swap or used == len(data.train)
        suspects = _suspects(data, trainer, spec, masks) if searched else Suspects()
        suspects = suspects if masks is None else suspects.with_swap(CONTEXT, context_swap(masks))
    if body is not None and shortcuts.found and suspects.swapped:
        left = surviving(list(shortcuts.found), data, trainer, body, partial(suspects.applied, data.inputs))
        # A swap is exact, and so the better remedy where it works. Elsewhere its suspects are mere symptoms.
        gone = left.index[left < (SWAPPED_AWAY if masks is None else GONE_WITH_THE_CONTEXT)]
        data = replace(data, shortcuts=data.shortcuts.drop(columns=gone))
        if left.min() > UNTOUCHED and masks is None and not spec.suspect_swap:
            suspects = Suspects()
    removed = list(data.shortcuts)
    # Other targets' logits are mostly the outcome already, and gain nothing from more weight on it.
    chosen = suspects.gamma if data.target.kind == "classes" else min(suspects.gamma, 1.0)
    gamma = spec.gamma if spec.gamma is not None else chosen if spec.plus and not removed else 1.0
    if suspects.diffuse and not removed:
        say("A suspect is spread over the image, where no swap can move it.")
        if spec.gamma is None and np.isnan(data.soft_labels[data.train]).any():
            # Only a soft label varies within a class, and that variation is all that a low gamma leaves to learn from.
            taught = data.train[~np.isnan(data.soft_labels[data.train, 0])]
            data, used = replace(data, train=taught), len(taught)
    swapped = " and ".join(suspects.swapped) or "nothing"
    say(f"Gamma {gamma:g}; swapping {swapped}; removing {some(removed) or 'nothing'}.")
    if shortcuts.found:
        say("`tipmi audit` shows examples of what was found.")

    network = _student(data, trainer, spec, logits, gamma, suspects)
    calibrate(network, network.map(data.inputs.subset(data.val), trainer.compute), data.outcomes[data.val], data.target)
    remedies = {"gamma": gamma, "swapped": list(suspects.swapped), "diffuse_suspect": suspects.diffuse}
    remedies |= {"found": shortcuts.found, "removed": removed}
    return Trained(Model(network), {"remedies": remedies, "train_rows": used})


def _student(
    data: TrainingData,
    trainer: Trainer,
    spec: DistillSpec,
    logits: np.ndarray,
    gamma: float,
    suspects: Suspects,
    stage: str = FINAL,
) -> Classifier:
    values, frozen = suspects.values or data.inputs, trainer.settings.tune == "head"
    versions, removing = len(values) // len(data.inputs), design(data.shortcuts).shape[1] > 0
    if removing or (frozen and spec.plus and spec.gamma is None and not suspects.diffuse):
        logits = cleaned(logits, data) if removing else logits
        logits = logits - (1 - (TRUST_REMOVING if removing else TRUST)) * within(logits, data.given)
    unknown = np.isnan(data.soft_labels) & np.isnan(data.target.as_logits(data.outcomes))
    wanted = torch.tensor(np.where(unknown, np.nan, logits), dtype=torch.float32)
    objective = (
        Removal(wanted, data, gamma, versions)
        if removing
        else WithinClass(data.target, wanted, data.outcomes, gamma, versions)
    )
    network = trainer.classifier(data.inputs, data.train, objective.width)
    trainer.fit(network, objective, values, data.train, data.val_with_soft_label, stage, suspects.swaps)
    if isinstance(objective, Removal):
        objective.cancel(network, network.map(data.inputs, trainer.compute), not frozen)
    return network


def _rows_for_context(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> np.ndarray | None:
    """The training rows, if their context is to be swapped."""
    if data.mediators is None or not (spec.plus if spec.context_swap is None else spec.context_swap):
        return None
    if spec.suspect_swap and not spec.context_swap and isinstance(data.inputs, Texts):
        return None
    if spec.context_swap or spec.suspect_swap:
        return data.train[data.has_mediator[data.train]]
    if any(is_blind(question, data.train) for question in data.questions):
        return None
    if trainer.settings.tune == "head" and isinstance(data.inputs, Images) and len(data.shortcuts.columns):
        # A head that cancels an object's camera by its context's looks as if it leant on the context.
        return None
    if trainer.settings.tune == "head" and isinstance(data.inputs, Images) and data.questions[0].is_cut:
        # A scale often measures the object's extent, which a head cannot tell from the hole that another has left.
        return None
    first = partial(_student, data, trainer, spec, completed_logits(data), 1.0, Suspects(), "first student")
    return rows_for_masks(data, trainer, first)


def _suspects(data: TrainingData, trainer: Trainer, spec: DistillSpec, masks: Images | None) -> Suspects:
    # A head has been tried on other contexts, and what lies on the objects shows in its features.
    idle = trainer.settings.tune == "head" and isinstance(data.mediators, Images) and spec.find is not False
    idle &= not data.questions[0].is_cut
    if not (spec.plus and not idle if spec.suspect_swap is None else spec.suspect_swap):
        return Suspects()
    # The patches that a context swap leaves lie on the object, and trading those costs more than they do.
    return FINDERS[data.inputs.kind](data.inputs, data, trainer, masks, masks is None or bool(spec.suspect_swap))


def _rationale_swap(data: TrainingData, trainer: Trainer, spec: DistillSpec) -> Suspects:
    if spec.suspect_swap:
        raise UserError("--suspect-swap has no words to trade once the rationales' contexts are swapped: leave it out.")
    random, texts = np.random.default_rng(trainer.settings.seed), []
    for _ in range(_text_versions(trainer)):
        order = random.permutation(data.train)
        swapped = swapped_contexts(data.inputs, data.mediators, order).subset(order.argsort())
        assert isinstance(swapped, Texts) and isinstance(data.inputs, Texts)
        texts += [*swapped.texts, *data.inputs.subset(data.val).texts]
    return Suspects((CONTEXT_OF_TEXT,), values=Texts(texts))


def _text_versions(trainer: Trainer) -> int:
    """A frozen model must read each anew."""
    return 1 if trainer.settings.tune == "head" else min(trainer.settings.epochs, TEXT_VERSIONS)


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
    training, validation = values.subset(data.train).texts, values.subset(data.val).texts
    texts = [
        text for _ in range(_text_versions(trainer)) for text in (*swap_words(training, words, random), *validation)
    ]
    return Suspects((f"the words {some(words, 12)}",), values=Texts(texts))


FINDERS: dict[str, Callable[..., Suspects]] = {
    "image": _image_suspects,
    "numbers": _column_suspects,
    "text": _word_suspects,
}
METHOD = Method(train, mediators="masks", any_target=True)
