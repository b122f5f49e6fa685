"""Tells shortcuts from real signs of the label, without shortcut labels.

A real sign goes with the label because it goes with the mediator, so it also follows the teacher's logit within a
class. A shortcut goes with the label just as well, but within a class it has nothing to do with the teacher.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tipmi_cli.methods.method import TrainingData
from tipmi_cli.methods.teacher_quality import is_blind
from tipmi_cli.modalities.properties import word_counts
from tipmi_cli.targets.base import Question

LEAST_GAP = 0.3
"""A feature's class means must be this many within-class standard deviations apart to matter."""
MOST_EXPLAINED, MOST_EXPLAINED_BY_FEW = 0.2, 0.5
"""A suspect has at most this share of that gap explained by the teacher, with two standard errors to spare.

It nears the second as fewer rows have a soft label, since those errors would then hide every shortcut.
"""
CONFIRMED = 0.4
"""The share of its gap that a suspect must show again on the validation rows."""


def class_gaps(features: Any, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean minus the other rows' [C, K], in within-class standard deviations; and those, [K]."""
    members = np.eye(classes)[labels]
    counts, sums = members.sum(0)[:, None], (features.T @ members).T
    spread = np.sqrt(np.maximum((features * features).sum(0) - (sums**2 / counts).sum(0), 1e-9) / len(labels))
    return (sums / counts - (sums.sum(0) - sums) / (len(labels) - counts)) / spread, spread


def find_suspects(features: Any, labels: np.ndarray, logits: np.ndarray, most: float = MOST_EXPLAINED) -> np.ndarray:
    """Which columns of `features` [N, K], dense or sparse, look like a shortcut for each class: bool [C, K]."""
    count, classes = logits.shape
    gaps = class_gaps(features, labels, classes)[0]
    # Only the rows that have a soft label can tell how a feature follows the teacher.
    taught = np.flatnonzero(~np.isnan(logits[:, 0]))
    correlations, teacher_gaps = _following(features[taught], labels[taught], logits[taught])
    # If a feature follows the label only through the teacher, its gap is this correlation times the teacher's gap.
    explained = (correlations * np.sign(gaps) + 2 / np.sqrt(len(taught))) * abs(teacher_gaps)[:, None]
    sizes = np.bincount(labels)[:, None]
    by_chance = 4 * np.sqrt(1 / sizes + 1 / (count - sizes))
    most = np.interp(len(taught) / count, [0, 1], [MOST_EXPLAINED_BY_FEW, most])
    return (abs(gaps) > np.maximum(LEAST_GAP, by_chance)) & (explained < most * abs(gaps))


def _following(features: Any, labels: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each logit's correlation with each feature within a class [C, K], and its own class's gap [C]."""
    count, classes = logits.shape
    teacher = logits.astype(np.float64) - logits.mean(axis=1, keepdims=True)
    residuals = teacher - np.stack([teacher[labels == label].mean(0) for label in range(classes)])[labels]
    spread = class_gaps(features, labels, classes)[1]
    teacher_gaps, teacher_spread = class_gaps(teacher, labels, classes)
    return (features.T @ residuals).T / (count * np.outer(teacher_spread, spread)), teacher_gaps.diagonal()


def strongest_gaps(features: Any, questions: list[Question], fit: np.ndarray) -> np.ndarray:
    """[questions, K]: how far each feature sets a class apart."""
    asked = ((it, it.known(fit)) for it in questions)
    return np.stack([abs(class_gaps(features[own], it.labels[own], len(it.names))[0]).max(0) for it, own in asked])


def judged_suspects(
    features: Any, questions: list[Question], fit: np.ndarray, check: np.ndarray | None, most: float = MOST_EXPLAINED
) -> np.ndarray:
    """The suspects [K] of the rows `fit`, if their gap holds on the rows `check`, to which nothing was fitted.

    A feature is judged by the question that it answers best. One label's real sign would pass for another's shortcut.
    """
    verdicts = []
    for question in questions:
        own, labels, classes = question.known(fit), question.labels, len(question.names)
        suspects = find_suspects(features[own], labels[own], question.logits[own], most)
        if check is not None:
            with np.errstate(invalid="ignore", divide="ignore"):
                found, again = (class_gaps(features[it], labels[it], classes)[0] for it in (own, question.known(check)))
            suspects &= again * np.sign(found) > CONFIRMED * abs(found)
        is_unsafe = is_blind(question, own) or (question.is_at_an_end and question is not questions[0])
        verdicts.append(suspects.any(0) & (not is_unsafe))
    return np.stack(verdicts)[strongest_gaps(features, questions, fit).argmax(0), np.arange(features.shape[1])]


def confirmed_suspects(features: Any, data: TrainingData, most: float = MOST_EXPLAINED) -> np.ndarray:
    return judged_suspects(features, data.questions, data.train, data.val, most)


def suspect_words(texts: Sequence[str], data: TrainingData) -> list[str]:
    words, present = word_counts(texts)
    return words[confirmed_suspects(present, data)].tolist() if len(words) else []


def swap_words(texts: Sequence[str], words: list[str], random: np.random.Generator) -> list[str]:
    """Each text loses its own suspects and gains a random donor's, in the places they left or else at random."""
    suspect = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)
    swapped = []
    for text, donor in zip(texts, random.permutation(len(texts)).tolist(), strict=True):
        gifts = suspect.findall(texts[donor])
        pieces = suspect.split(text)
        placed = [*gifts[: len(pieces) - 1], *[""] * len(pieces)]
        tokens = "".join(piece + gift for piece, gift in zip(pieces, placed, strict=False)).split()
        for gift in gifts[len(pieces) - 1 :]:
            tokens.insert(random.integers(len(tokens) + 1), gift)
        swapped.append(" ".join(tokens))
    return swapped
