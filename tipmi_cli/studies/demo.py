"""The whole pipeline on digits, offline."""

from pathlib import Path

from tipmi_cli.data.prepare import prepare
from tipmi_cli.evaluation.evaluate import evaluate
from tipmi_cli.evaluation.report import print_evaluation
from tipmi_cli.methods.baselines.registry import baseline
from tipmi_cli.methods.distill import distill
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.teach import teach
from tipmi_cli.progress import say
from tipmi_cli.sources.digits import digits_source


def demo(work: Path) -> None:
    request = Request(work)
    say("1/5  tipmi prepare digits")
    prepare(digits_source(), work)
    say("\n2/5  tipmi teach")
    teach(request)
    say("\n3/5  tipmi distill")
    distill(request)
    say("\n4/5  tipmi baseline l2")
    baseline("l2", request)
    say("\n5/5  tipmi evaluate")
    print_evaluation(evaluate(work))
