"""What a stage takes. Each option is declared once, and becomes a flag, a key in files and a Python keyword.

Specs import nothing heavy, because help and shell completion load them all.
"""

import csv
import io
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from tipmi_cli.errors import UserError, explained

DEFAULT: Any = object()
FORMAT_1 = frozenset(
    """
    recipe model pretrained epochs lr batch_size weight_decay schedule keep seed precision max_length sensitivity
    folds fold cross_fit loss view plus gamma context_swap suspect_swap mediator_model mediator_epochs mediator_lr
    rows known alpha eta adjustment warm_up environments sigma on marginal first_epochs upweight inverse_penalty
    dims repeats kernel weights size shortcuts correlation input label mediator id group split hold_out positive
    shortcut_column input_kind mediator_kind mask_values visit mediator_leak count task summarizer summary_tokens
    """.split()  # noqa: SIM905
)
"""The options that manifests of format 1 record even at their defaults. The list is closed."""


@dataclass(frozen=True)
class Traits:
    metavar: str | None
    positional: bool
    identity: bool
    implied: Any
    panel: str | None


def option(
    help: str,
    default: Any = None,
    *,
    metavar: str | None = None,
    positional: bool = False,
    identity: bool = True,
    implied: Any = DEFAULT,
    panel: str | None = None,
    **limits: Any,
) -> Any:
    """A spec's field. The default `...` makes it required, and None leaves the choice to the stage.

    `identity` is false if the option does not shape the artifact, or does so only through content that is digested.
    `implied` is how releases without the option behaved, if that is not its default.
    """
    field = Field(default, description=help, **limits)
    field.metadata.append(Traits(metavar, positional, identity, implied, panel))
    return field


def _listed(value: Any) -> Any:
    """From `a,b`, where a name with a comma in it goes in double quotes. A list's items are taken as they are."""
    if isinstance(value, str):
        parts = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True), [])
        return [part.strip() for part in parts if part.strip()]
    return [value] if isinstance(value, int | float) else value


Listed = BeforeValidator(_listed)
Names = Annotated[list[str], Field(min_length=1), Listed]
NameOrPath = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Table = Annotated[Path, WrapValidator(lambda value, check: value if hasattr(value, "columns") else check(value))]
"""A file, or from Python a DataFrame."""


class Spec(BaseModel):
    """The docstring of a subclass is its command's help."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, coerce_numbers_to_str=True, defer_build=True
    )
    command: ClassVar[str]
    stage: ClassVar[str]
    """The function that takes the spec, as `module:name`. It is imported only to run."""
    prints: ClassVar[bool] = False
    """Whether the command line prints the result."""

    work: Path = option("The workspace. TIPMI_WORK sets it too.", Path("tipmi-work"), metavar="DIR", identity=False)

    def execute(self) -> Any:
        with explained():
            return resolve_name(f"tipmi_cli.{self.stage}")(self)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """None stands for an option that was not given."""
        values = {name: value for name, value in given.items() if value is not None}
        if work := os.environ.get("TIPMI_WORK"):
            values.setdefault("work", work)
        try:
            spec = cls.model_validate(values)
        except ValidationError as error:
            raise UserError(" ".join(dict.fromkeys(map(cls._explain, error.errors())))) from None
        spec.check()
        return spec

    def check(self) -> None:
        """Refuse options that do not go together."""

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    def changed(self, **changes: Any) -> Self:
        return self.parse(self.given | changes)

    def filled(self, defaults: Mapping[str, Any]) -> Self:
        """With `defaults` for the options that were not given."""
        return self.parse({**defaults, **self.given})

    def identity(self, without: Collection[str] = (), defaults: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The options that shape the artifact, less those at the value that older releases implied."""
        values = {}
        for name, field in type(self).model_fields.items():
            own = self.traits(name)
            implied = defaults.get(name, field.default) if own.implied is DEFAULT else own.implied
            if own.identity and name not in without and (name in FORMAT_1 or getattr(self, name) != implied):
                values[name] = getattr(self, name)
        return values

    def added(self) -> dict[str, Any]:
        """The part of `identity` that format 1 lacks, for a stage that spells out the rest as it resolved it."""
        return {name: value for name, value in self.identity().items() if name not in FORMAT_1}

    def arguments(self) -> list[str]:
        """The command line that gives this spec."""
        words = self.command.split()
        for name, value in sorted(self.given.items(), key=lambda item: not self.traits(item[0]).positional):
            if self.traits(name).positional:
                words += map(str, value if isinstance(value, list) else [value])
            elif isinstance(value, bool):
                negated = [] if type(self).model_fields[name].default is False else [flag(f"no_{name}")]
                words += [flag(name)] if value else negated
            elif isinstance(value, list):
                csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
                words += [flag(name), line.getvalue()]
            else:
                words += [flag(name), str(value)]
        return words

    @classmethod
    @cache
    def traits(cls, name: str) -> Traits:
        return next(it for it in cls.model_fields[name].metadata if isinstance(it, Traits))

    @classmethod
    @cache
    def types(cls, name: str) -> list[Any]:
        """What an option may be, apart from None and without annotations."""

        def unfolded(annotation: Any) -> list[Any]:
            if get_origin(annotation) is Annotated:
                return unfolded(get_args(annotation)[0])
            if isinstance(annotation, UnionType):
                return [it for member in get_args(annotation) for it in unfolded(member)]
            return [] if annotation is type(None) else [annotation]

        return unfolded(cls.model_fields[name].annotation)

    @classmethod
    def choices(cls, name: str) -> list[str]:
        return [choice for it in cls.types(name) if get_origin(it) is Literal for choice in get_args(it)]

    @classmethod
    def takes_list(cls, name: str) -> bool:
        return any(get_origin(it) is list for it in cls.types(name))

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """A choice in any letter case, and one argument where a list of them is taken."""
        name = info.field_name or ""
        if isinstance(value, str | Path) and cls.traits(name).positional and cls.takes_list(name):
            return [value]
        return value.lower() if isinstance(value, str) and cls.choices(name) else value

    @classmethod
    def _explain(cls, problem: Any) -> str:
        name = str(problem["loc"][0])
        name = name if name in cls.model_fields and cls.traits(name).positional else flag(name)
        if problem["type"] == "extra_forbidden":
            return f"{name} is not a setting of {cls.command}: leave it out."
        if problem["type"] == "missing":
            return f"{cls.command} needs {name}."
        return f"{name} cannot be {problem['input']!r:.80}. {problem['msg'].removeprefix('Value error, ')}."


class ArtifactSpec(Spec):
    force: bool = option("Replace an artifact that has other settings, or is stale or damaged.", False, identity=False)


class ComputeSpec(Spec):
    device: str = option("auto, cpu, cuda or cuda:N.", "auto", identity=False)
    precision: Literal["auto", "bf16", "tf32", "fp32"] = option(
        "auto takes bf16 where the hardware has it natively.", "auto"
    )


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def keywords(options: Mapping[str, Any]) -> dict[str, Any]:
    """A file's options, which may be spelt as flags or as keywords, in any letter case."""
    spelt: dict[str, Any] = {}
    for key, value in options.items():
        name = key.strip().lower().lstrip("-").replace("-", "_")
        if name in spelt:
            raise UserError(f"{key} is given twice.")
        spelt[name] = value
    return spelt
