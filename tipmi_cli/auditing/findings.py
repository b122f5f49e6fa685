"""From candidates and a run's scores to verdicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tipmi_cli.auditing.association import Association, association
from tipmi_cli.auditing.candidates import Candidate
from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.methods.plus.finding import MOST_EXPLAINED
from tipmi_cli.methods.plus.mixture import Rows
from tipmi_cli.methods.runs import Run
from tipmi_cli.targets.base import GAP

RELIES, CANNOT_TELL, NO_SIGN = VERDICTS = ("relies", "cannot tell", "no sign")
NEGLIGIBLE, TOLERABLE = 0.1, 0.3
"""Cohen's small and medium correlations. A sure one under the first is let pass, and a pass rules out the second."""
LEAST_PROPERTY_TIE = 0.3
"""Every model answers to the look of its input, so a property is a shortcut only if it also tells the label."""


@dataclass(frozen=True)
class Scored:
    """A run's logits for some rows of the evidence. Without a run they are those of a plain linear model."""

    name: str
    run: Run | None
    rows: np.ndarray
    logits: np.ndarray


@dataclass(frozen=True)
class InData:
    tie: Association
    teacher: Association
    is_real_sign: bool = False


@dataclass(frozen=True)
class Finding:
    run: str
    candidate: Candidate
    data: InData
    reliance: Association
    verdict: str
    note: str = ""

    @property
    def strength(self) -> tuple[bool, float]:
        return self.verdict == RELIES, float(np.nan_to_num(self.reliance.size))

    def record(self) -> dict[str, object]:
        carried = {RELIES: "carries it"}.get(said := verdict(self.data.teacher), said)
        return {
            "run": self.run,
            "finding": self.candidate.name,
            "kind": self.candidate.kind,
            "label_tie": self.data.tie.size,
            "reliance": self.reliance.size,
            "reliance_low": self.reliance.low,
            "reliance_high": self.reliance.high,
            "verdict": self.verdict,
            "teacher": "" if np.isnan(self.data.teacher.size) else carried,
            "note": "; ".join(filter(None, [self.candidate.about, self.note])),
        }


def verdict(found: Association) -> str:
    if found.is_sure and found.size >= NEGLIGIBLE:
        return RELIES
    return NO_SIGN if found.high < TOLERABLE else CANNOT_TELL


def in_data(candidate: Candidate, evidence: Evidence, risk: float) -> InData:
    fit = evidence.studied
    columns, labels, groups = candidate.encoded[fit], evidence.labels[fit], evidence.groups[fit]
    tie = association(evidence.stated[fit], columns, groups, risk=risk)
    teacher = association(evidence.teacher[fit], columns, groups, labels, evidence.conditions[fit], risk)
    if not tie.is_sure or candidate.kind == "found":
        return InData(tie, teacher)
    # The one blend of its values that differs most between the classes.
    question, witness = evidence.closest(candidate.encoded)
    labels = question.labels[fit]
    kept = ~np.isnan(columns).any(1) & (labels != GAP)
    rows = Rows(labels[kept], groups[kept], witness[fit][kept][:, : labels[kept].max() + 1])
    centred = rows.means(columns[kept]) - columns[kept].mean(0)
    blend = columns[kept] @ np.linalg.svd(centred * np.sqrt(rows.members.sum(0))[:, None])[2][0]
    return InData(tie, teacher, rows.explained_share(blend) > MOST_EXPLAINED)


def judge(scored: Scored, data: dict[Candidate, InData], evidence: Evidence, risk: float) -> Iterator[Finding]:
    """Within each kind the strongest is judged first, and the rest given those that are relied on.

    A column that merely goes with the culprit is thus cleared. A property is also judged given the columns and the
    found shortcuts, of which it may be a symptom, and given a teacher that sees the object, where it may be real.
    """
    rows, relied = scored.rows, list[Candidate]()
    scores, labels = evidence.target.centred(scored.logits), evidence.labels[rows]

    def measured(candidate: Candidate) -> Finding:
        rivals = [it for it in relied if candidate.kind in (it.kind, "property")]
        twins = [it for it in rivals if candidate.follows_from(it)]
        given = [evidence.witness, *[evidence.teacher] * (candidate.kind == "property")]
        given = [it[rows] for it in (*given, *(it.encoded for it in rivals if it not in twins))]
        # A shortcut may weigh more in one class than in another.
        given += [it * (labels == label)[:, None] for it in given for label in np.unique(labels)[1:2]]
        given.append(evidence.conditions[rows])
        found = association(scores, candidate.encoded[rows], evidence.groups[rows], labels, np.hstack(given), risk)
        finding = Finding(scored.name, candidate, data[candidate], found, verdict(found))
        return _qualified(finding, twins)

    for kind in ("column", "found", "property"):
        left = [candidate for candidate in data if candidate.kind == kind]
        while left:
            findings = sorted(map(measured, left), key=lambda it: it.strength, reverse=True)
            if findings[0].verdict != RELIES:
                yield from findings
                break
            yield findings[0]
            relied.append(findings[0].candidate)
            left.remove(findings[0].candidate)


def _qualified(finding: Finding, twins: list[Candidate]) -> Finding:
    if np.isnan(finding.reliance.size):
        return replace(finding, note="these rows cannot separate it from the label")
    if finding.verdict != RELIES:
        return finding
    if finding.data.is_real_sign:
        return replace(finding, verdict=NO_SIGN, note="a real sign: the mediator explains its tie to the label")
    if finding.candidate.kind == "property" and not finding.data.tie.low >= LEAST_PROPERTY_TIE:
        return replace(finding, verdict=CANNOT_TELL, note="it moves the score, but hardly tells the label")
    return replace(finding, note=f"hard to tell from {twins[0].name}") if twins else finding
