"""The audit's page, with examples and without."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.auditing.candidates import Candidate
from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.auditing.findings import RELIES, Finding, Scored
from tipmi_cli.auditing.regions import swapped
from tipmi_cli.data.columns import is_quantity, levels
from tipmi_cli.evaluation.examples import calibration_section, mistakes_section, samples_of
from tipmi_cli.evaluation.page import Sample, Section, with_spread, write_page
from tipmi_cli.targets.base import within

SHAREABLE = "report-without-examples.html"
SHOWN, EXAMPLES, WORST_GROUPS = 4, 8, 6
LEGEND = (
    "Both measures are correlations, from 0 (none) to 1. The tie is between the finding and the label. Reliance is "
    "between the finding and the score, among examples of one class that the mediator finds alike. Its interval allows "
    "for all the tests made."
)


def write_reports(
    folder: Path,
    lead: list[str],
    warnings: list[str],
    findings: list[Finding],
    scored: list[Scored],
    evidence: Evidence,
) -> None:
    shown = [it for it in findings if it.verdict == RELIES or it.candidate.kind == "found"] or findings[:1]
    once = [it for it in shown if it is next(other for other in shown if other.candidate is it.candidate)]
    shown = sorted(once[:SHOWN], key=lambda it: it.candidate.kind == "region")
    dataset, runs = evidence.dataset, [it for it in scored if it.run]
    sections = [section for finding in shown for section in _on_finding(finding, scored[0].rows, evidence)]
    if warnings:
        sections.append(Section("Warnings", table=pd.DataFrame({"stored with the data and the runs": warnings})))
    sections.append(Section("All findings", LEGEND, _table(findings)))
    if len(groups := _worst_groups(shown, runs, evidence)):
        sections.append(Section("The worst groups", "Where each run does worst.", groups))
    if runs:
        rows = runs[0].rows
        probabilities = {it.name: dataset.target.link(it.logits) for it in runs}
        sections.append(calibration_section(probabilities, evidence.outcomes[rows], dataset.target))
        inputs, outcomes = evidence.inputs.subset(rows), evidence.outcomes[rows]
        sections += [mistakes_section(*it, inputs, outcomes, dataset) for it in list(probabilities.items())[:SHOWN]]
    if len(terms := _proposition_3(shown, runs, evidence)):
        text = (
            "For readers of the paper, in the searched features scaled to a total variance of 1. The bound on a "
            "student's complexity grows with teacher_gap x B_across / delta."
        )
        sections.append(Section("Proposition 3", text, terms))
    judged = {"val": "validation" if runs else "cross-fitted training and validation", "test": "test"}[evidence.spec.on]
    title, notes = "tipmi audit", [f"Judged on {len(scored[0].rows):,} {judged} rows."]
    bare = [replace(it, samples=[]) for it in sections if it.table is not None or it.figure]
    write_page(folder / SHAREABLE, title, notes, bare, lead)
    if evidence.spec.samples:
        notes.insert(0, f"This page shows your data, which may be patient data. To pass it on, use {SHAREABLE}.")
    write_page(folder / "report.html", title, notes, sections if evidence.spec.samples else bare, lead)


def _table(findings: list[Finding]) -> pd.DataFrame:
    if not findings:
        return pd.DataFrame()
    table = pd.DataFrame([finding.record() for finding in findings])
    table["reliance"] = with_spread(table, "reliance", "reliance_low", "reliance_high")
    table = table.drop(columns=["reliance_low", "reliance_high"]).rename(columns={"label_tie": "tie to the label"})
    return table.loc[:, (table != "").any()]


def _on_finding(finding: Finding, judged: np.ndarray, evidence: Evidence) -> Iterator[Section]:
    candidate, title = finding.candidate, finding.candidate.name
    if candidate.kind == "region":
        if swap := swapped(evidence, judged):
            classes = np.take(evidence.dataset.classes, evidence.labels[swap.rows])
            donors = np.roll(classes, 1)
            at = np.flatnonzero(classes != donors)[:EXAMPLES]
            samples = samples_of(
                swap.inputs.subset(at), [f"{classes[it]}, amid {donors[it]}" for it in at], evidence.dataset
            )
            text = "What the mediator marks is put in another example's context, which should not matter."
            yield Section(title.capitalize(), text, samples=samples)
        return
    question = evidence.closest(candidate.encoded)[0]
    classes = pd.Categorical.from_codes(question.labels[fit := question.known(evidence.studied)], question.names)
    counts = pd.crosstab(_levels(candidate)[fit], classes, dropna=False).rename_axis(index=title, columns=None)
    counts = pd.concat([counts.index.to_frame(index=False), counts.reset_index(drop=True)], axis=1)
    text = f"It is {candidate.about}. " * bool(candidate.about) + "The table counts the examples of each class."
    yield Section(title, text, counts, samples=[it for end in _ends(candidate, evidence) for it in end])


def _levels(candidate: Candidate) -> np.ndarray:
    """Each row's, in words."""
    found = levels(candidate.values)
    if is_quantity(candidate.values):
        ranges = candidate.values.groupby(found).agg(["min", "max"])
        words = {level: f"{low:.4g} to {high:.4g}" for level, low, high in ranges.itertuples()}
        found = found.astype(object).map(words)
    return found.astype(object).fillna("(empty)").astype(str).to_numpy()


def _ends(candidate: Candidate, evidence: Evidence) -> Iterator[list[Sample]]:
    """The classes take turns, so that the rows differ in the finding and not in the label."""
    question, words = evidence.closest(candidate.encoded)[0], _levels(candidate)
    fit = np.random.default_rng(0).permutation(question.known(evidence.studied))
    labels = pd.Series(question.labels[fit])
    if candidate.scores is not None or is_quantity(candidate.values):
        order = (candidate.values.to_numpy() if candidate.scores is None else candidate.scores)[fit]
    else:
        members = labels == labels.max()
        order = members.groupby(words[fit]).transform("mean").where(candidate.values.notna().to_numpy()[fit])
    for sign in (1, -1):
        ranked = labels[pd.Series(sign * order).dropna().sort_values(kind="stable").index]
        turn = ranked.groupby(ranked).cumcount().sort_values(kind="stable")
        rows = fit[turn.index[words[fit[turn.index]] == words[fit[ranked.index[0]]]][:EXAMPLES]]
        rows = rows[np.argsort(question.labels[rows], kind="stable")]
        captions = [question.names[label] for label in question.labels[rows]]
        samples = samples_of(evidence.inputs.subset(rows), captions, evidence.dataset)
        if samples:
            yield [replace(samples[0], heading=f"{candidate.name}: {words[rows[0]]}"), *samples[1:]]


def _worst_groups(shown: list[Finding], runs: list[Scored], evidence: Evidence) -> pd.DataFrame:
    tables, target = [], evidence.target
    for scored in runs:
        assert scored.run is not None
        predicted = scored.run.decide(target.link(scored.logits))
        for part in target.parts(evidence.labels[scored.rows], evidence.outcomes[scored.rows]):
            figures = part.target.row_figures(part.predicted(predicted), part.outcomes)
            for candidate in (it.candidate for it in shown if it.candidate.kind != "region"):
                cells = {"run": scored.name, "class": np.take(part.target.names, part.labels), "with": candidate.name}
                table = pd.DataFrame(cells | {"at": _levels(candidate)[scored.rows][part.known], "figure": figures})
                tables.append(
                    table.groupby([*cells, "at"])["figure"]
                    .agg(examples="size", **{target.cell_figure: "mean"})
                    .reset_index()
                )
    if not tables:
        return pd.DataFrame()
    worst_first = pd.concat(tables).sort_values(
        ["run", target.cell_figure], ascending=[True, target.cell_figure == "accuracy"]
    )
    return worst_first.groupby("run").head(WORST_GROUPS)


def _proposition_3(shown: list[Finding], runs: list[Scored], evidence: Evidence) -> pd.DataFrame:
    """For the strongest finding of two values. Delta is its shift within a class, which stands in for do(V)."""
    paired = (it.candidate for it in shown if it.candidate.kind != "region" and it.candidate.values.nunique() == 2)
    if not (runs and evidence.target.has_classes) or (candidate := next(paired, None)) is None:
        return pd.DataFrame()
    rows = np.random.default_rng(0).permutation(evidence.studied)[:5000]
    features = np.hstack([layer[rows] for layer in evidence.layers])
    features = (features - features.mean(0)) / (features.std(0) + 1e-9) / np.sqrt(features.shape[1])
    value = (levels(candidate.values).cat.codes > 0).astype(float)
    own = within(value.to_numpy()[:, None], evidence.labels)[:, 0]
    if not (information := own[rows] @ own[rows]):
        return pd.DataFrame()
    size = np.linalg.norm(delta := own[rows] @ features / information)
    across = features @ delta / size
    terms = {"delta": size, "B_across": abs(across).max()}
    terms["B_along"] = np.sqrt((np.square(features).sum(1) - across**2).max())
    records = []
    for it in runs:
        link, cells = evidence.dataset.target.link, [evidence.labels[it.rows], value.to_numpy()[it.rows]]
        gaps = pd.Series(abs(link(evidence.teacher[it.rows]) - link(it.logits)).sum(1) / 2)
        gap = gaps.groupby(cells).mean().max()
        records.append({"run": it.name, "shortcut": candidate.name, **terms, "teacher_gap": gap})
    return pd.DataFrame(records).dropna(axis=1, how="all")
