"""Train classifiers that ignore shortcuts."""

from importlib import import_module
from typing import TYPE_CHECKING

from tipmi_cli.errors import Failure, UserError

if TYPE_CHECKING:
    from tipmi_cli.api import (
        audit,
        baseline,
        distill,
        evaluate,
        export,
        fetch,
        import_run,
        inspect,
        mbm,
        predict,
        prepare,
        simulate,
        study,
        teach,
    )
    from tipmi_cli.deployment.predictor import load_run

__version__ = "0.1.0"
__all__ = [
    "Failure",
    "UserError",
    "audit",
    "baseline",
    "distill",
    "evaluate",
    "export",
    "fetch",
    "import_run",
    "inspect",
    "load_run",
    "mbm",
    "predict",
    "prepare",
    "simulate",
    "study",
    "teach",
]


def __getattr__(name: str) -> object:
    """Imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".deployment.predictor" if name == "load_run" else ".api", __name__), name)


def __dir__() -> list[str]:
    return __all__
