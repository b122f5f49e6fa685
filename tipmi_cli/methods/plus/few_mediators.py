"""Learning from the rows that have no mediator, without letting a shortcut back in through them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from tipmi_cli.methods.losses import fit_l2
from tipmi_cli.methods.method import TrainingData
from tipmi_cli.methods.plus.contexts import swapped_contexts
from tipmi_cli.modalities.values import Images
from tipmi_cli.models.base import Classifier
from tipmi_cli.progress import followed_by, say
from tipmi_cli.targets.base import LABEL_MARGIN, within
from tipmi_cli.training.trainer import Trainer

MOST_RELIANCE, MOST_RELIANCE_OF_A_HEAD = 0.25, 0.75
"""A head of images is tried only when nothing was found. Its context is partly real: skin lesions' counts 0.5."""
PROBE_BATCH, PROBE_BATCHES = 32, 6


def completed_logits(data: TrainingData) -> np.ndarray:
    """A row without a soft label gets its class's mean. The others keep their distance from that mean.

    Of any other target, the outcome itself takes the mean's place in every row, since a mediator may speak of only
    some of the labels, or blur the grades at one end.
    """
    logits, labels = data.target.centred(data.soft_labels), data.labels
    if data.target.kind != "classes":
        taught, stated = np.flatnonzero(~np.isnan(logits).any(1)), data.target.as_logits(data.outcomes)
        left = np.nan_to_num(within(logits, data.given, np.intersect1d(taught, data.train)))
        return np.nan_to_num(np.where(np.isnan(stated), logits, stated + left))
    if not np.isnan(logits[data.train]).any():
        return data.soft_labels
    own = np.eye(data.target.outputs, dtype=np.float32)
    means: np.ndarray = pd.DataFrame(logits[data.train]).groupby(labels[data.train]).mean().to_numpy()
    margins = means.diagonal() - np.where(own, -np.inf, means).max(1)
    # A teacher of few rows is unsure, but the labels are as good as ever.
    raised = means + own * (LABEL_MARGIN - margins).clip(0).mean() / 2
    return raised[labels] + np.nan_to_num(logits - means[labels])


def rows_for_masks(data: TrainingData, trainer: Trainer, student: Callable[[], Classifier]) -> np.ndarray | None:
    """The training rows to learn from with a context swap, or None to learn from them all without one.

    A row without a mask keeps its context, so it is safe only if the context does not tell the label. A frozen model
    must look at each swapped image anew, so there the `student` without a swap has to show that it needs one.
    """
    masked = data.train[data.has_mediator[data.train]]
    others = np.setdiff1d(data.train, masked)
    frozen = trainer.settings.tune == "head"
    if len(masked) >= len(others) and not frozen:
        return masked
    with followed_by(1):
        stage = "model of the rows without masks"
        probe = student() if frozen else fit_l2(replace(data, train=others), trainer.for_head(len(others)), stage)
    reliance = context_reliance(probe, data, trainer, masked)
    say(f"To a first model, the context counts {reliance:.0%} as much as what the mediator marks.")
    if reliance <= (MOST_RELIANCE_OF_A_HEAD if frozen and isinstance(data.inputs, Images) else MOST_RELIANCE):
        return None
    # Repeated, so that each meets as many contexts as the steps allow.
    return masked if len(masked) >= len(others) else np.resize(masked, len(data.train))


def context_reliance(probe: Classifier, data: TrainingData, trainer: Trainer, masked: np.ndarray) -> float:
    """Objects go on other rows' contexts. How far does the context's class move a model's logit, to the object's 1?"""
    random, logits, objects = np.random.default_rng(trainer.settings.seed), [], []
    for _ in range(PROBE_BATCHES):
        objects.append(rows := random.permutation(masked)[:PROBE_BATCH])
        swapped = swapped_contexts(data.inputs, data.mediators, rows)
        logits.append(data.target.centred(probe.map(swapped, trainer.compute)).numpy())
    classes: np.ndarray = np.nan_to_num(data.target.as_logits(data.outcomes))[np.stack(objects)]
    parts: list[np.ndarray] = [classes, np.roll(classes, 1, axis=1), np.stack(logits)]
    own, context, scores = ((part - part.mean((0, 1))).ravel() for part in parts)
    of_object, of_context = np.linalg.lstsq(np.column_stack([own, context]), scores)[0]
    return max(of_context, 0) / max(of_object, abs(of_context) / 10, 1e-9)
