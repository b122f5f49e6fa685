"""`audit`: gather the candidates, score the runs, judge, and write."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tipmi_cli.auditing.candidates import candidates
from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.auditing.findings import Finding, Scored, in_data, judge
from tipmi_cli.auditing.regions import context_alone, judge_context, swapped
from tipmi_cli.auditing.report import write_reports
from tipmi_cli.auditing.spec import AuditSpec
from tipmi_cli.auditing.wording import summary
from tipmi_cli.data.graph import Graph
from tipmi_cli.errors import Failure, UserError
from tipmi_cli.evaluation.page import terminal
from tipmi_cli.evaluation.scores import choose_runs
from tipmi_cli.methods.runs import Run, read_run
from tipmi_cli.notebook import html_view
from tipmi_cli.progress import say
from tipmi_cli.store.workspace import Workspace
from tipmi_cli.store.writing import report_folder, write_csv

RISK = 0.05
"""The chance of any false alarm in a whole audit."""
COLUMNS = "run finding kind label_tie reliance reliance_low reliance_high verdict teacher note"
PRINTED = 5


@dataclass(frozen=True, repr=False)
class Audit:
    folder: Path
    findings: pd.DataFrame
    found: pd.DataFrame
    sentences: list[str]
    warnings: list[str]

    def __str__(self) -> str:
        first = self.findings.groupby("run").head(PRINTED).sort_values("run", kind="stable")
        table = first[["run"] * bool(first["run"].any()) + ["finding", "kind", "label_tie", "reliance", "verdict"]]
        return "\n\n".join([terminal(table)] * bool(len(table)) + ["\n".join(self.sentences)])

    def _repr_html_(self) -> str:
        return html_view(f"Audit in {self.folder}", self.findings, [*self.sentences, *self.warnings])


def audit(spec: AuditSpec) -> Audit:
    graph = Graph(workspace := Workspace(spec.work))
    evidence = Evidence(graph, spec)
    runs, warnings = choose_runs(workspace, spec.runs) if spec.runs or workspace.runs() else ({}, [])
    if not len(rows := evidence.split(spec.on)):
        raise UserError(f"The dataset has no {spec.on} rows to audit on.")
    scored = [_score(name, run, rows, evidence) for name, run in runs.items()]
    if not runs:
        rows = evidence.studied if spec.on == "val" else rows
        scored = [Scored("", None, rows, evidence.plain_scores(rows))]

    suspects = candidates(evidence)
    risk = RISK / max(1, (len(suspects) + (evidence.masks is not None)) * len(scored))
    data = {candidate: in_data(candidate, evidence, risk) for candidate in suspects}
    findings: list[Finding] = [finding for it in scored for finding in judge(it, data, evidence, risk)]
    if context := context_alone(evidence, risk):
        swap = swapped(evidence, rows)
        findings += [judge_context(it, *context, swap, evidence, risk) for it in scored]
    findings.sort(key=lambda it: it.strength, reverse=True)

    upstream = [graph.dataset_status, *([graph.of_teacher(evidence.teacher_name)] if evidence.teacher_name else [])]
    found = {it.name: it.scores for it in suspects if it.scores is not None}
    result = Audit(
        workspace.audit,
        pd.DataFrame([finding.record() for finding in findings], columns=COLUMNS.split()),
        pd.DataFrame({"id": evidence.dataset.rows["id"].to_numpy()[evidence.positions], **found}),
        summary(findings, scored, evidence),
        [*(line for status in upstream for line in status.findings()), *warnings],
    )
    with report_folder(workspace.audit, "pass another --work") as draft:
        write_csv(result.findings, draft / "findings.csv")
        result.found.to_parquet(draft / "found.parquet", index=False)
        write_reports(draft, result.sentences, result.warnings, findings, scored, evidence)
    for warning in result.warnings:
        say(f"Warning: {warning}")
    say(f"Wrote {workspace.audit / 'report.html'}" + ", which shows examples of your data" * spec.samples + ".")
    return result


def _score(name: str, run: Run, rows: np.ndarray, evidence: Evidence) -> Scored:
    dataset = evidence.dataset
    if run.manifest.inputs["dataset"] != dataset.fingerprint:
        raise UserError(f"The run {name} was trained on another dataset. `tipmi export` it, and `tipmi import` that.")
    run = read_run(run.path, cached=True)
    logits = run.logits_of(dataset, evidence.positions[rows], evidence.inputs.subset(rows), evidence.compute)
    if not np.isfinite(logits).all():
        raise Failure(f"The run {name} gives scores that are not finite. Try --precision fp32.")
    # A probability of exactly 0 would outweigh every other row.
    logits = logits - logits.max(1, keepdims=True) * run.target.has_classes
    return Scored(name, run, rows, logits.astype(float).clip(-30, 30))
