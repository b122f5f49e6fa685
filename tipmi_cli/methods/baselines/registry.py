"""The baselines by name, and the L2 model that two of them start from."""

from tipmi_cli.errors import UserError
from tipmi_cli.methods.baselines import dfr, gdro, irm, jtt, l2, mcpm, scpm, sd
from tipmi_cli.methods.method import BaselineOptions, Plan, plan_run, train_run
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.runs import Run, load_run
from tipmi_cli.methods.training_data import TrainingData
from tipmi_cli.models.base import WEIGHTS_FILE, Classifier
from tipmi_cli.progress import say
from tipmi_cli.training.trainer import Trainer

BASELINES = {module.METHOD.name: module.METHOD for module in (l2, gdro, irm, scpm, mcpm, sd, jtt, dfr)}


def baseline(name: str, request: Request) -> Run:
    if name not in BASELINES:
        raise UserError(f"There is no baseline {name!r}. Choose one of: {', '.join(BASELINES)}.")
    plan = plan_run(BASELINES[name], request, request.dataset())
    start = (lambda data, trainer: _l2_model(plan, request, data, trainer)) if plan.method.from_l2 else None
    return train_run(plan, request, start)


def _l2_model(plan: Plan, request: Request, data: TrainingData, trainer: Trainer) -> Classifier:
    """An `l2` run with the same settings is the very model that would be trained here, so it is reused."""
    own = plan.method.options.model_fields.keys() - BaselineOptions.model_fields.keys()
    wanted = plan_run(l2.METHOD, request.without(own), plan.dataset).artifact.fingerprint
    for run in map(load_run, request.workspace.runs()):
        if run.manifest.fingerprint == wanted and (run.path / WEIGHTS_FILE).is_file():
            say(f"Starting from the L2 model in {run.path}.")
            return run.model.classifier.to(trainer.compute.device)
    return l2.fit_l2(data, trainer, "l2 model")
