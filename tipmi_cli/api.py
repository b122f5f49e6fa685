"""Every stage as a function. A keyword is its flag's name with underscores, and mistakes raise `UserError`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tipmi_cli.auditing.spec import AuditSpec
from tipmi_cli.deployment.specs import ExportSpec, ImportSpec, InspectSpec, PredictSpec
from tipmi_cli.evaluation.spec import EvaluateSpec
from tipmi_cli.methods.specs import BaselineSpec, DistillSpec, MbmSpec, RunSpec, TeachSpec
from tipmi_cli.parallel import limit_library_threads
from tipmi_cli.simulation.spec import SimulateSpec
from tipmi_cli.sources.specs import CustomSpec, source_spec
from tipmi_cli.spec import Spec
from tipmi_cli.studies.specs import FetchSpec, StudySpec

if TYPE_CHECKING:
    import pandas as pd

    from tipmi_cli.auditing.audit import Audit
    from tipmi_cli.data.dataset import Dataset
    from tipmi_cli.deployment.inspection import Inspection
    from tipmi_cli.deployment.predictor import Predictor
    from tipmi_cli.evaluation.report import Evaluation
    from tipmi_cli.methods.teach import Teacher
    from tipmi_cli.simulation.experiment import Simulation
    from tipmi_cli.studies.study import StudyResults


type PathLike = str | Path


def _takes[Function: Callable[..., Any]](spec: type[Spec]) -> Callable[[Function], Function]:
    """Lists the spec's options in the function's help."""

    def document(function: Function) -> Function:
        options = [f"{name}: {field.description}" for name, field in spec.model_fields.items()]
        function.__doc__ = "\n".join([function.__doc__ or spec.__doc__ or "", "", *options])
        return function

    return document


def _execute(spec: type[Spec], **given: Any) -> Any:
    limit_library_threads()
    return spec.parse(given).execute()


def _train(kind: type[RunSpec], **given: Any) -> Predictor:
    limit_library_threads()
    run = (spec := kind.parse(given)).execute()
    from tipmi_cli.deployment.predictor import Predictor

    return Predictor.of(run, spec.device, spec.precision)


@_takes(CustomSpec)
def prepare(source: str, **options: Any) -> Dataset:
    """Turn a source into the workspace's dataset. These are the options of `custom`, whose table may be a DataFrame."""
    return _execute(source_spec(source), **options)


@_takes(TeachSpec)
def teach(**options: Any) -> Teacher:
    return _execute(TeachSpec, **options)


@_takes(DistillSpec)
def distill(**options: Any) -> Predictor:
    return _train(DistillSpec, **options)


@_takes(MbmSpec)
def mbm(**options: Any) -> Predictor:
    return _train(MbmSpec, **options)


@_takes(BaselineSpec)
def baseline(method: str, **options: Any) -> Predictor:
    return _train(BaselineSpec, method=method, **options)


@_takes(EvaluateSpec)
def evaluate(runs: PathLike | Sequence[PathLike] = (), **options: Any) -> Evaluation:
    return _execute(EvaluateSpec, runs=runs, **options)


@_takes(ImportSpec)
def import_run(name: str, file: PathLike | pd.DataFrame, **options: Any) -> Path:
    return _execute(ImportSpec, name=name, file=file, **options).path


@_takes(AuditSpec)
def audit(runs: PathLike | Sequence[PathLike] = (), **options: Any) -> Audit:
    return _execute(AuditSpec, runs=runs, **options)


@_takes(PredictSpec)
def predict(run: PathLike, inputs: PathLike | Sequence[PathLike] = (), **options: Any) -> pd.DataFrame:
    return _execute(PredictSpec, run=run, inputs=inputs, **options)


@_takes(ExportSpec)
def export(run: PathLike, **options: Any) -> Path:
    return _execute(ExportSpec, run=run, **options)


@_takes(InspectSpec)
def inspect(**options: Any) -> Inspection:
    return _execute(InspectSpec, **options)


@_takes(StudySpec)
def study(file: PathLike, **options: Any) -> StudyResults:
    return _execute(StudySpec, file=file, **options)


@_takes(FetchSpec)
def fetch(wanted: PathLike | Sequence[PathLike], **options: Any) -> str:
    return _execute(FetchSpec, wanted=wanted, **options)


@_takes(SimulateSpec)
def simulate(**options: Any) -> Simulation:
    return _execute(SimulateSpec, **options)
