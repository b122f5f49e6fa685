"""Options that several commands share, each declared once."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

DEFAULT_WORK = Path("tipmi-work")

Work = Annotated[Path, Option(envvar="TIPMI_WORK", file_okay=False, metavar="DIR", help="The workspace.")]
Force = Annotated[bool, Option("--force", help="Replace an artifact that has other settings or stale inputs.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="auto, bf16 or fp32. auto takes bf16 where the hardware has it natively.")]


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's `flags` dataclass as options, and pass them back as one argument."""
    parameters = dict(inspect.signature(command).parameters)
    group = parameters.pop("flags").annotation
    names = [field.name for field in dataclasses.fields(group)]
    parameters |= inspect.signature(group).parameters

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        flags = group(**{name: values.pop(name) for name in names})
        command(flags=flags, **values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    wrapper.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    wrapper.__annotate__ = lambda _: {parameter.name: parameter.annotation for parameter in keywords}  # type: ignore[attr-defined]
    return wrapper


def listed(text: str) -> list[str]:
    """The parts of a comma-separated value."""
    return [part.strip() for part in text.split(",") if part.strip()]
