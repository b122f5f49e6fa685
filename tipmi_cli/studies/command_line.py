"""Turns a study's options into command lines, and checks them against the program's own commands."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer
from pydantic import TypeAdapter, ValidationError

from tipmi_cli.errors import UserError

Runner = Callable[[Sequence[str]], int]

SET_BY_THE_STUDY = ("work", "shared", "seed", "name", "force", "config", "fold", "cross-fit", "teacher", "soft-labels")
MAY_BE_PATHS = ("model", "mediator-model", "summarizer", "reviews")
"""These take a name on the hub too."""


@dataclass(frozen=True)
class CommandLine:
    """The program, which the `study` command hands down."""

    app: typer.Typer
    run: Runner
    column_names: Callable[[Sequence[str], str], list[str]]

    @cached_property
    def _root(self) -> Any:
        return typer.main.get_command(self.app)

    def arguments(self, command: list[str], options: Mapping[str, str | list[str]], folder: Path) -> list[str]:
        """`command` followed by `options`. A list is joined with commas, and paths are relative to `folder`."""
        found, _ = self._find(command)
        parameters = {flag: p for p in found.params for flag in [*p.opts, *p.secondary_opts] if flag.startswith("--")}
        arguments, hints = list(command), get_type_hints(found.callback)
        for name, given in options.items():
            flag, values = f"--{name}", [given] if isinstance(given, str) else given
            if name.removeprefix("no-") in SET_BY_THE_STUDY:
                raise UserError(f"a study takes the place of {flag}. Leave it out.")
            if flag not in parameters:
                offered = ", ".join(
                    flag[2:] for flag in parameters if not flag.startswith("--no-") and flag[2:] not in SET_BY_THE_STUDY
                )
                raise UserError(f"`tipmi {' '.join(command)}` has no option {name}. It has: {offered}.")
            parameter = parameters[flag]
            if parameter.is_flag:
                opposite = parameter.secondary_opts if flag in parameter.opts else parameter.opts
                arguments += [flag] if _switch(name, given) else opposite[:1]
                continue
            for value in values if parameter.multiple else [",".join(values)]:
                path = folder / os.path.expanduser(value)
                is_path = Path in (hint := hints[parameter.name], *get_args(hint))
                arguments += [flag, str(path) if is_path or (name in MAY_BE_PATHS and path.exists()) else value]
        return arguments

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The value of each parameter, as the command would get it. Nothing is run."""
        found, rest = self._find(arguments)
        try:
            return found.make_context("tipmi", rest).params
        except Exception as error:
            # Typer does not export the base class of its usage errors.
            if not hasattr(error, "format_message"):
                raise
            raise UserError(error.format_message()) from None

    def _find(self, arguments: Sequence[str]) -> tuple[Any, list[str]]:
        found, rest = self._root, list(arguments)
        while hasattr(found, "commands"):
            if rest[0] not in found.commands:
                raise UserError(f"{rest[0]} is none of {', '.join(found.commands)}. Name one with `source:`.")
            found = found.commands[rest.pop(0)]
        return found, rest


def _switch(name: str, value: object) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise UserError(f"{name} takes true or false, not {value!r}.") from None
