"""Turns a spec into a Typer command. Typer only collects the words: the spec checks them, as it does Python's."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tipmi_cli.spec import Spec, flag

METAVARS = {int: "N", float: "X", bool: " "}


def command(spec: type[Spec]) -> Callable[..., None]:
    def run(**given: Any) -> None:
        repeated = {name: words for name, words in given.items() if words and spec.takes_list(name)}
        joined = {name: ",".join(words) for name, words in repeated.items() if not spec.traits(name).positional}
        result = spec.parse(given | joined).execute()
        if spec.prints:
            print(result)

    # A command's own options come before those that it inherits.
    names = dict.fromkeys(name for owner in spec.__mro__ for name in _declared_in(owner) if name in spec.model_fields)
    run.__signature__ = Signature([_parameter(spec, name) for name in names])  # type: ignore[attr-defined]
    run.__doc__ = spec.__doc__
    return run


def _declared_in(owner: type) -> list[str]:
    inherited = {name for base in owner.__bases__ for name in getattr(base, "model_fields", ())}
    return [name for name in getattr(owner, "model_fields", ()) if name not in inherited]


def _parameter(spec: type[Spec], name: str) -> Parameter:
    field, traits, types, choices = spec.model_fields[name], spec.traits(name), spec.types(name), spec.choices(name)
    default = (
        "" if field.is_required() or not field.default or types == [bool] else f" Default: {_shown(field.default)}."
    )
    shown: dict[str, Any] = {
        "help": f"{field.description}{default}",
        "metavar": traits.metavar or "|".join(choices) or METAVARS.get(types[0], "TEXT"),
        "show_default": False,
        "rich_help_panel": traits.panel,
        "autocompletion": (lambda: choices) if choices else None,
    }
    kind: Any = list[str] if spec.takes_list(name) else Path if Path in types else str
    if types == [bool]:
        kind = bool
        declaration = Option(flag(name) + (f"/{flag('no_' + name)}" * (field.default is not False)), **shown)
    else:
        declaration = Argument(**shown) if traits.positional else Option(flag(name), **shown)
    unset = Parameter.empty if field.is_required() else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=unset, annotation=Annotated[kind | None, declaration])


def _shown(default: Any) -> str:
    return ",".join(map(str, default)) if isinstance(default, list) else str(default)
