"""An audit in a few sentences: what was found, what it costs, and what to run next."""

import shlex
from collections.abc import Iterator

import numpy as np

from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.auditing.findings import CANNOT_TELL, RELIES, Finding, Scored, verdict
from tipmi_cli.data.columns import levels
from tipmi_cli.targets.base import METRICS

NAMED, MOST_RUNS = 4, 6
STRONG_TIE = 0.2


def subject(scored: Scored) -> str:
    return f"The run {scored.name}" if scored.run else "A plain model of this data"


def named(finding: Finding) -> str:
    it = finding.candidate
    return {"region": f"what lies {it.name}", "found": f"{it.name} ({it.about})"}.get(it.kind, repr(it.name))


def listed(words: list[str]) -> str:
    words = words[:NAMED] + [f"{len(words) - NAMED} more"] * (len(words) > NAMED)
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def summary(findings: list[Finding], scored: list[Scored], evidence: Evidence) -> list[str]:
    if not findings:
        return [
            "There is nothing to test. Keep columns such as the site or the device in the table, and prepare again."
        ]
    said = [" ".join(_on_run(it, [f for f in findings if f.run == it.name], evidence)) for it in scored[:MOST_RUNS]]
    said += [f"findings.csv has the other {len(scored) - MOST_RUNS} runs."] * (len(scored) > MOST_RUNS)
    once = sorted((it for it in findings if it.run == scored[0].name), key=lambda it: -np.nan_to_num(it.data.tie.size))
    offered = [it for it in once if it.data.tie.is_sure and it.data.tie.size >= STRONG_TIE and not it.data.is_real_sign]
    if columns := [named(it) for it in offered if it.candidate.kind == "column"]:
        said.append(f"In the data, the label goes with {listed(columns)}.")
    carrying = [it for it in offered if it.candidate.kind != "property" and verdict(it.data.teacher) == RELIES]
    if carrying:
        said.append(
            f"The teacher carries {listed([it.candidate.name for it in carrying])} as well, so plain `tipmi distill` "
            "would pass that on."
        )
    return list(filter(None, [*said, _next_step(findings, evidence)]))


def _on_run(scored: Scored, findings: list[Finding], evidence: Evidence) -> Iterator[str]:
    relied = [it for it in findings if it.verdict == RELIES]
    if not relied:
        yield f"{subject(scored)} shows no sure sign of leaning on any of the {len(findings)} candidates."
        if unsure := [it.candidate.name for it in findings if it.verdict == CANNOT_TELL]:
            yield f"Its {len(scored.rows):,} rows cannot clear {listed(unsure)}."
        return
    yield f"{subject(scored)} leans on {listed(list(map(named, relied)))}."
    if costly := next((it for it in relied if it.candidate.kind != "region"), None):
        codes = levels(costly.candidate.values).cat.codes.to_numpy()[scored.rows] + 1
        target, labels, outcomes = evidence.target, evidence.labels[scored.rows], evidence.outcomes[scored.rows]
        scores = target.link(scored.logits)
        predicted = scored.run.decide(scores) if scored.run else target.decide(scores, target.plain_decision)
        if (without := target.balanced(scores, predicted, labels, outcomes, codes)) is not None:
            here = target.measure(scores, predicted, outcomes, np.ones((len(scores), 1))).item()
            yield (
                f"Its {METRICS[target.metric]} is {here:.2f} here, and would be {without:.2f} where "
                f"{costly.candidate.name} says nothing of the label."
            )


def _next_step(findings: list[Finding], evidence: Evidence) -> str:
    work = ["--work", str(evidence.spec.work)] * ("work" in evidence.spec.given)
    if not (relied := [it for it in findings if it.verdict == RELIES]):
        return f"Next, measure on the test rows: {shlex.join(['tipmi', 'evaluate', *work])}" if findings[0].run else ""
    column = next(filter(None, (it.candidate.column for it in relied)), None)
    known = ["--known", f'"{column}"' if "," in column else column] if column else []
    taken = evidence.graph.workspace.run("tipmi-plus").exists()
    commands = [["tipmi", "teach", *work]] * bool(evidence.dataset.mediator and not evidence.teacher_name)
    commands.append(["tipmi", "distill", "--plus", *known, *["--name", "after-audit"] * taken, *work])
    return f"To train a model without {'it' if len(relied) == 1 else 'them'}: {' && '.join(map(shlex.join, commands))}"
