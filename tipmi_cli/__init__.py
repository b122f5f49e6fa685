"""Train classifiers that ignore shortcuts."""

from typing import TYPE_CHECKING

from tipmi_cli.errors import UserError

if TYPE_CHECKING:
    from tipmi_cli.deployment.predictor import load_run

__version__ = "0.1.0"
__all__ = ["UserError", "load_run"]


def __getattr__(name: str) -> object:
    """Torch is imported on first use, so that the command line starts quickly."""
    if name == "load_run":
        from tipmi_cli.deployment.predictor import load_run

        return load_run
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
