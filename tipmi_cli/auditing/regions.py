"""What lies outside the masks or rationales: how well it alone tells the label, and how it moves a run's score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tipmi_cli.auditing.association import Association, association
from tipmi_cli.auditing.candidates import Candidate
from tipmi_cli.auditing.evidence import Evidence, held_out_scores
from tipmi_cli.auditing.findings import CANNOT_TELL, Finding, InData, Scored, verdict
from tipmi_cli.methods.plus.contexts import contexts, swapped_contexts
from tipmi_cli.modalities.values import Values
from tipmi_cli.targets.base import METRICS

CONTEXT_ROWS, SWAPPED_ROWS = 400, 256
FEWEST_MASKS = 20


@dataclass(frozen=True)
class Swapped:
    """Each of the `rows` of the evidence, on the context of the one before it."""

    rows: np.ndarray
    inputs: Values


def swapped(evidence: Evidence, among: np.ndarray) -> Swapped | None:
    if evidence.masks is None or len(rows := _sample(evidence, among, SWAPPED_ROWS)) < FEWEST_MASKS:
        return None
    return Swapped(rows, swapped_contexts(evidence.inputs, evidence.masks, rows))


def context_alone(evidence: Evidence, risk: float) -> tuple[Candidate, InData] | None:
    """A linear model's skill on the inputs without their objects or rationales."""
    rows = _sample(evidence, evidence.studied, CONTEXT_ROWS)
    labels, groups = evidence.labels[rows], evidence.groups[rows]
    if evidence.masks is None or len(rows) < FEWEST_MASKS or len(set(labels)) < 2:
        return None
    features = np.hstack(evidence.layers_of(contexts(evidence.inputs, evidence.masks, rows)))
    scores = (target := evidence.target).centred(
        held_out_scores(features, evidence.stated[rows], groups, features, groups)
    )
    figure = target.figure(target.link(scores), evidence.outcomes[rows])
    about = f"it alone tells the label with {METRICS[target.metric]} {figure:.2f}"
    tie = association(evidence.stated[rows], scores, groups, risk=risk)
    return Candidate(
        f"outside the {'mask' if evidence.dataset.has_masks else 'rationale'}", "region", pd.Series(dtype=float), about
    ), InData(tie, Association())


def judge_context(
    scored: Scored, candidate: Candidate, data: InData, swap: Swapped | None, evidence: Evidence, risk: float
) -> Finding:
    """Does the score follow the class of the context, given the object's class and its score at home?"""
    run = scored.run
    if swap is None or (run and run.imported and not run.imported.has_model):
        note = "too few of these rows have a mediator" if swap is None else "scores alone cannot show it"
        return Finding(scored.name, candidate, data, Association(), CANNOT_TELL, note)
    logits = run.logits(swap.inputs, evidence.compute) if run else evidence.plain_scores(swap.rows, swap.inputs)
    labels, at_home = evidence.labels[swap.rows], scored.logits[np.searchsorted(scored.rows, swap.rows)]
    donors, scores = np.roll(evidence.stated[swap.rows], 1, axis=0), evidence.target.centred(logits)
    given = np.hstack([evidence.target.centred(at_home), evidence.conditions[swap.rows]])
    found = association(scores, donors, evidence.groups[swap.rows], labels, given, risk)
    return Finding(scored.name, candidate, data, found, verdict(found))


def _sample(evidence: Evidence, among: np.ndarray, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(among[evidence.has_mediator[among]])[:most]
