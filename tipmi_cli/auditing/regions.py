"""What lies outside the masks: how well it alone tells the label, and how it moves a run's score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tipmi_cli.auditing.association import Association, association
from tipmi_cli.auditing.candidates import Candidate
from tipmi_cli.auditing.evidence import Evidence, held_out_scores
from tipmi_cli.auditing.findings import CANNOT_TELL, Finding, InData, Scored, verdict
from tipmi_cli.methods.plus.images import context_swap, painted_out
from tipmi_cli.modalities.values import Images
from tipmi_cli.targets.auroc import macro_auroc

NAME = "outside the mask"
CONTEXT_ROWS, SWAPPED_ROWS = 400, 256
FEWEST_MASKS = 20
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Swapped:
    """Each of the `rows` of the evidence, on the context of the one before it."""

    rows: np.ndarray
    images: Images


def swapped(evidence: Evidence, among: np.ndarray) -> Swapped | None:
    if not isinstance(evidence.masks, Images) or len(rows := _sample(evidence, among, SWAPPED_ROWS)) < FEWEST_MASKS:
        return None
    assert isinstance(evidence.inputs, Images)
    batch = context_swap(evidence.masks)(evidence.inputs.load(torch.tensor(rows), CPU), torch.tensor(rows))
    return Swapped(rows, Images.of_batch(batch))


def context_alone(evidence: Evidence, risk: float) -> tuple[Candidate, InData] | None:
    """A linear model's skill on the images with their objects painted out."""
    rows = _sample(evidence, evidence.studied, CONTEXT_ROWS)
    labels, groups = evidence.labels[rows], evidence.groups[rows]
    if not isinstance(evidence.masks, Images) or len(rows) < FEWEST_MASKS or len(set(labels)) < 2:
        return None
    assert isinstance(evidence.inputs, Images)
    at = torch.tensor(rows)
    parts = [painted_out(evidence.inputs.load(part, CPU), evidence.masks.load(part, CPU)) for part in at.split(32)]
    features = np.hstack(evidence.layers_of(Images.of_batch(torch.cat(parts))))
    scores = held_out_scores(features, labels, groups, features, groups)
    about = f"with the object painted out, the label is told with an AUROC of {macro_auroc(scores, labels):.2f}"
    tie = association(np.eye(labels.max() + 1)[labels], scores, groups, risk=risk)
    return Candidate(NAME, "region", pd.Series(dtype=float), about), InData(tie, Association())


def judge_context(
    scored: Scored, candidate: Candidate, data: InData, swap: Swapped | None, evidence: Evidence, risk: float
) -> Finding:
    """Does the score follow the class of the context, given the object's class and its score at home?"""
    run = scored.run
    if swap is None or (run and run.imported and not run.imported.has_model):
        note = "too few of these rows have masks" if swap is None else "scores alone cannot show it"
        return Finding(scored.name, candidate, data, Association(), CANNOT_TELL, note)
    logits = run.logits(swap.images, evidence.compute) if run else evidence.plain_scores(swap.rows, swap.images)
    labels, at_home = evidence.labels[swap.rows], scored.logits[np.searchsorted(scored.rows, swap.rows)]
    donors = np.eye(logits.shape[1])[np.roll(labels, 1)]
    scores, given = (it - it.mean(1, keepdims=True) for it in (logits, at_home))
    found = association(scores, donors, evidence.groups[swap.rows], labels, given, risk)
    return Finding(scored.name, candidate, data, found, verdict(found))


def _sample(evidence: Evidence, among: np.ndarray, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(among[evidence.has_mediator[among]])[:most]
