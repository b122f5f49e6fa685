"""Whether soft labels are worth distilling: is there signal, is there more than the label, is there a shortcut?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.methods.runs import softmax
from tipmi_cli.methods.soft_labels import SoftLabels
from tipmi_cli.metrics.ranking import chance_deviation, macro_auroc

LEAST_USEFUL_AUROC = 0.55
CHANCE_DEVIATIONS = 3.5
"""Wider than usual: folds train on each other's rows, so a cross-fitted AUROC strays further than a plain one."""
GIVEAWAY_AUROC, GIVEAWAY_SPREAD = 0.99, 0.08
"""A teacher is a copy of the label if it is nearly always right and this little of its variance is within classes."""
SIGNIFICANCE = 0.01


def describe_quality(soft: SoftLabels, dataset: Dataset) -> Iterator[str]:
    positions = np.flatnonzero(soft.present & (dataset.rows["split"] == "train"))
    rows, logits = dataset.rows.iloc[positions].reset_index(drop=True), soft.logits[positions]
    logits = logits - logits.mean(axis=1, keepdims=True)
    labels = rows["label"].to_numpy()
    auroc = macro_auroc(softmax(logits), labels)
    kind = "Out-of-fold" if soft.cross_fitted else "In-sample (no cross-fitting)"
    yield f"{kind} AUROC of the teacher: {auroc:.3f} on {len(rows):,} training rows."
    within = logits - pd.DataFrame(logits).groupby(labels).transform("mean").to_numpy()
    if auroc < max(LEAST_USEFUL_AUROC, 0.5 + CHANCE_DEVIATIONS * chance_deviation(labels)):
        yield (
            "Warning: the mediator carries no signal about the label that this teacher can find, so a student would "
            "learn nothing. Check the mediator, or give the teacher more --epochs or another --model."
        )
    elif auroc > GIVEAWAY_AUROC and within.var(axis=0).sum() < GIVEAWAY_SPREAD * logits.var(axis=0).sum():
        yield (
            "Warning: the mediator gives the label away: the soft labels hardly vary within a class, so distilling "
            "is plain training and will learn shortcuts. Use a mediator that describes the input, not the diagnosis."
        )
    for slot, shortcut in dataset.slots.items():
        if not shortcut.injected or (slot == "v1" and "leak" in rows):
            p_value = dependence(rows.assign(score=logits[np.arange(len(rows)), labels]), slot)
            yield _verdict(shortcut.name, p_value)


def dependence(rows: pd.DataFrame, slot: str) -> float | None:
    """Kruskal-Wallis tests of `score` against the shortcut within each class, Bonferroni-corrected.

    A group counts once, since its rows are not independent. None if no class has two values of the shortcut.
    """
    from scipy.stats import kruskal

    p_values = []
    for _, scores in rows.groupby(["label", slot, "group"])["score"].mean().groupby("label"):
        samples = [sample.to_numpy() for _, sample in scores.groupby(slot)]
        if len(samples) > 1:
            p_values.append(kruskal(*samples).pvalue if scores.nunique() > 1 else 1.0)
    return min(1.0, len(p_values) * min(p_values)) if p_values else None


def _verdict(name: str, p_value: float | None) -> str:
    if p_value is None:
        return f"The teacher's independence of {name!r} cannot be tested: no class has two values of it."
    if p_value >= SIGNIFICANCE:
        return f"Assumption check passed: no sign that the teacher varies with {name!r} in a class (p = {p_value:.2g})."
    return (
        f"Warning: within a class, the teacher's output depends on the shortcut {name!r} (p = {p_value:.1g}). TIPMI "
        "assumes that it does not, and the student will inherit the dependence. Remove what the shortcut affects "
        "from the mediator; with masks, try --view silhouette."
    )
