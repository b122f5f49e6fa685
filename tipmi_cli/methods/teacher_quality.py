"""Whether soft labels are worth distilling: is there signal, is there more than the label, is there a shortcut?"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy.special import softmax

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import some
from tipmi_cli.targets.auroc import chance_deviation, macro_auroc
from tipmi_cli.targets.base import METRICS, Question, within

LEAST_USEFUL_AUROC = 0.55
FAIR_AUROC = 0.75
"""Rows on which chance could reach this cannot show that a mediator is useless."""
CHANCE_DEVIATIONS = 3.5
"""Wider than usual: folds train on each other's rows, so a cross-fitted AUROC strays further than a plain one."""
GIVEAWAY_AUROC, GIVEAWAY_SPREAD = 0.99, 0.08
"""A teacher is a copy of the label if it is nearly always right and this little of its variance is within classes."""
CONFIDENCE = 0.99
NEGLIGIBLE, TOLERABLE = 0.2, 0.5
"""Cohen's small and medium effects. A sure effect under the first is let pass, and a pass must rule out the second."""
LEAST_DEVIATION = 1e-6
"""Logits that differ by less differ by rounding."""


@dataclass(frozen=True)
class Effect:
    """How far a shortcut moves the teacher's logit within a class, in standard deviations: `size` ± `margin`."""

    size: float
    margin: float

    def __str__(self) -> str:
        interval = f"{self.size - self.margin:.2f} to {self.size + self.margin:.2f}"
        return f"{self.size:.2f} SD ({CONFIDENCE:.0%} interval {interval})"


def describe_quality(logits: np.ndarray, cross_fitted: bool, dataset: Dataset) -> Iterator[str]:
    """`logits` has a row for each of the dataset's, with NaN where there is no soft label."""
    positions = dataset.select("train", ~np.isnan(logits[:, 0]))
    rows, target = dataset.rows.iloc[positions].reset_index(drop=True), dataset.target
    logits, outcomes = target.centred(logits[positions]), dataset.outcomes[positions]
    kind = "Out-of-fold" if cross_fitted else "In-sample (no cross-fitting)"
    figure = target.figure(target.link(logits), outcomes)
    yield f"{kind} {METRICS[target.metric]} of the teacher: {figure:.3f} on {len(rows):,} training rows."
    asked = [(it, it.known(np.arange(len(rows)))) for it in target.questions(outcomes, logits)]
    auroc, by_chance = max(_skill(it, own) for it, own in asked)
    blind = [it.names[1] for it, own in asked if is_blind(it, own)]
    left = within(logits, given := target.given(outcomes))
    if by_chance > max(auroc, FAIR_AUROC):
        yield f"Warning: {len(rows):,} rows are too few to tell this teacher from chance. Give more rows a mediator."
    elif auroc < max(LEAST_USEFUL_AUROC, by_chance):
        yield (
            "Warning: The mediator carries no signal about the label that this teacher can find, so a student would "
            "learn nothing. Check the mediator, or give the teacher more --epochs or another --model."
        )
    elif blind:
        yield (
            f"Warning: The teacher is no better than chance on {some(map(repr, blind))}, which plain `distill` would "
            "not learn. `distill --plus` learns from the labels too."
        )
    elif auroc > GIVEAWAY_AUROC and left.var(axis=0).sum() < GIVEAWAY_SPREAD * logits.var(axis=0).sum():
        yield (
            "Warning: The mediator gives the label away: the soft labels hardly vary within a class, so distilling "
            "is plain training and will learn shortcuts. Use a mediator that describes the input, not the diagnosis."
        )
    for column, shortcut in dataset.shortcuts.items():
        if not shortcut.injected or (column == "v1" and "leak" in rows):
            found = (
                effects(within(it.logits, given)[own], rows.assign(label=it.labels).iloc[own], column, len(asked))
                for it, own in asked
            )
            yield _verdict(shortcut.name, list(chain.from_iterable(found)))


def _skill(question: Question, rows: np.ndarray) -> tuple[float, float]:
    """The teacher's AUROC, and what chance could reach."""
    scores, labels = softmax(question.logits[rows].astype(float), 1), question.labels[rows]
    return macro_auroc(scores, labels), 0.5 + CHANCE_DEVIATIONS * chance_deviation(labels)


def is_blind(question: Question, rows: np.ndarray) -> bool:
    """Whether the teacher knows nothing of one of several labels, and so cannot vouch for its signs."""
    if not question.others.size:
        return False
    auroc, by_chance = _skill(question, question.known(rows[~np.isnan(question.logits[rows, 0])]))
    return auroc < max(LEAST_USEFUL_AUROC, by_chance)


def effects(logits: np.ndarray, rows: pd.DataFrame, column: str, questions: int) -> list[Effect]:
    """Each value of the shortcut against the rest, by least squares over all classes with a mean for each class.

    There is an effect on each class's logit, and one on the logit of a row's own class, which shows a teacher that
    is surer at one site. The intervals hold together (Bonferroni). A group counts once in a cell, since its rows are
    not independent. There are none if the rows cannot separate the shortcut from the label.
    """
    from scipy.stats import t

    own = logits[np.arange(len(rows)), rows["label"]]
    # Two centred logits mirror each other, and so do a shortcut's two values.
    scores = pd.DataFrame(
        np.column_stack([own, logits[:, 1:] if logits.shape[1] == 2 else logits]), rows.index, dtype=float
    )
    scores = scores.groupby([rows["label"], rows[column], rows["group"]]).mean()
    cells, classes = scores.groupby(["label", column]), scores.groupby("label")
    information = (cells.size() * (1 - cells.size() / classes.size())).groupby(column).sum()
    information = information[information > 0].iloc[: 1 if rows[column].nunique() == 2 else None]
    freedom = len(scores) - cells.ngroups
    if information.empty or not freedom:
        return []
    deviations = ((scores - cells.transform("mean")).pow(2).sum() / freedom).pow(0.5).clip(lower=LEAST_DEVIATION)
    sums = (scores - classes.transform("mean")).groupby(column).sum().loc[information.index]
    sizes = (sums.div(information, axis=0) / deviations).abs().to_numpy()
    margins = t.isf((1 - CONFIDENCE) / 2 / sizes.size / questions, freedom) / np.sqrt(information.to_numpy())
    return [Effect(size, margin) for row, margin in zip(sizes, margins, strict=True) for size in row]


def _verdict(name: str, found: list[Effect]) -> str:
    unsure = f"Assumption check: cannot tell whether the teacher varies with {name!r} within a class"
    if not found:
        return f"{unsure}, since no class has enough groups with two values of it."
    if sure := [effect for effect in found if effect.size > max(effect.margin, NEGLIGIBLE - effect.margin)]:
        return (
            f"Warning: Within a class, the teacher's output depends on the shortcut {name!r}, by "
            f"{max(sure, key=lambda effect: effect.size - effect.margin)}. TIPMI assumes that it does not, and the "
            "student will inherit the dependence. Remove what the shortcut affects from the mediator; with masks, "
            "try --view silhouette."
        )
    widest = max(found, key=lambda effect: effect.size + effect.margin)
    if widest.size + widest.margin < TOLERABLE:
        return f"Assumption check passed: within a class, {name!r} moves the teacher's output by {widest}."
    return f"{unsure}. The effect is {widest}: too few groups to rule out {TOLERABLE} SD."
