"""What a study will load, worked out before any dataset is prepared; and fetching it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tipmi_cli.artifacts.fingerprints import fingerprint
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.baselines.registry import BASELINES
from tipmi_cli.methods.mbm.train import MbmOptions
from tipmi_cli.methods.request import Request
from tipmi_cli.methods.teach import TeachOptions
from tipmi_cli.models.hub import BUILT_IN, model_folder
from tipmi_cli.sources import custom, digits
from tipmi_cli.sources.cells import Reading
from tipmi_cli.sources.kinds import decide_kind
from tipmi_cli.sources.koa import source as koa
from tipmi_cli.sources.tables import find_columns, read_table
from tipmi_cli.sources.waterbirds import source as waterbirds
from tipmi_cli.studies.command_line import CommandLine
from tipmi_cli.studies.plan import COMMANDS, Trial, naming
from tipmi_cli.studies.stages import Stage
from tipmi_cli.training.settings import T5_SMALL, Options, Task, default_model, recipe_values


@dataclass(frozen=True)
class Shape:
    """All that the choice of models and the size on disk depend on."""

    recipe: str
    input: str
    mediator: str | None
    rows: int
    size: int | None = None

    def task(self, kind: str) -> Task:
        return Task("image" if kind == "mask" else kind, self.rows, self.size)


@dataclass(frozen=True)
class Needs:
    shapes: dict[Stage, Shape]
    """Of each `prepare` stage."""
    loaded: dict[Stage, list[str]]
    """The models that each stage starts from."""
    saved: dict[Stage, list[str]]
    """The models whose trained weights each stage leaves on disk."""


KNOWN = {
    "digits": ("quick", "image", "mask", 1797, digits.DEFAULT_SIZE),
    "waterbirds": ("paper", "image", "mask", 11_788, waterbirds.DEFAULT_SIZE),
    "koa": ("paper", "image", "numbers", 8_400, koa.DEFAULT_SIZE),
    "food": ("paper", "text", "text", 20_000, None),
}
OPTIONS: dict[str, type[Options]] = {"teach": TeachOptions, "mbm": MbmOptions}


def needs_of(trials: list[Trial], file: Path, program: CommandLine) -> Needs:
    """Also checks each training command's settings, as far as that takes no data."""
    needs = Needs({}, {}, {})
    tables: dict[str, Shape] = {}
    for trial in trials:
        with naming(f"{file}: source {trial.source}"):
            given = program.parse(trial.prepare.arguments)
            shape = needs.shapes[trial.prepare] = _shape(trial.prepare, given, program, tables)
            needs.loaded[trial.prepare] = [given["summarizer"]] if given.get("summarizer") else []
        for stage in trial.stages[1:-1]:
            with naming(f"{file}: source {trial.source}, {stage.name.removeprefix('run-')}"):
                needs.loaded[stage], needs.saved[stage] = _models(stage.kind, program.parse(stage.arguments), shape)
    return needs


def models_of(trials: list[Trial], file: Path, program: CommandLine, stages: list[Stage] | None = None) -> list[str]:
    loaded = needs_of(trials, file, program).loaded
    return [model for stage in stages or loaded for model in loaded.get(stage, [])]


def fetch(models: list[str]) -> dict[str, Path]:
    return {name: model_folder(name) for name in dict.fromkeys(models) if name not in BUILT_IN}


def _shape(prepare: Stage, given: dict[str, Any], program: CommandLine, tables: dict[str, Shape]) -> Shape:
    if prepare.is_done():
        dataset = Dataset(prepare.output)
        parts = [dataset.input, dataset.mediator or {"kind": None, "preprocessing": {}}]
        size = parts[0]["preprocessing"].get("size") or parts[1]["preprocessing"].get("size")
        return Shape(dataset.manifest.details["recipe"], parts[0]["kind"], parts[1]["kind"], len(dataset.rows), size)
    if (source := prepare.arguments[1]) in KNOWN:
        recipe, input_kind, mediator_kind, rows, size = KNOWN[source]
        return Shape(recipe, input_kind, mediator_kind, given.get("count", rows), given["size"] or size)
    key = fingerprint([str(value) for name, value in given.items() if name not in ("seed", "shortcuts", "correlation")])
    if key not in tables:
        tables[key] = _table_shape(given, program)
    return tables[key]


def _table_shape(given: dict[str, Any], program: CommandLine) -> Shape:
    path = Path(given["table"])
    table = read_table(path, [given["label"]], given["encoding"].lower())
    numbers, categories = (program.column_names(given[name], f"--{name}") for name in ("numbers", "categories"))
    reading = custom.spelled_reading(Reading(numbers=numbers, categories=categories), table)
    kinds = {}
    for role in ("input", "mediator"):
        if given[role]:
            columns = find_columns(table, program.column_names(given[role], f"--{role}"))
            stated: Any = given[f"{role}_kind"] or ("mask" if role == "mediator" and given["mask_values"] else None)
            kinds[role] = decide_kind(table, columns, path.parent, role, stated, reading)
    return Shape("quick", kinds["input"], kinds.get("mediator"), len(table), given["size"] or custom.DEFAULT_SIZE)


def _models(command: str, flags: dict[str, Any], shape: Shape) -> tuple[list[str], list[str]]:
    method = flags.pop("method", command)
    given = {name: value for name, value in flags.items() if value is not None and name not in ("work", "force")}
    request = Request(Path(), given)
    if command == "baseline" and method not in BASELINES:
        raise UserError(f"there is no such method. Name one with `method:`: {', '.join([*COMMANDS, *BASELINES])}.")
    if command != "distill":
        request.options(OPTIONS.get(command) or BASELINES[method].options, method)
    if shape.mediator is None and method in ("teach", "mbm", "mcpm"):
        raise UserError("it needs a mediator, and the source has none.")
    recipe, mediator = given.get("recipe", shape.recipe), shape.task(shape.mediator or shape.input)
    task = mediator if command == "teach" else shape.task(shape.input)
    model = request.settings(recipe_values(recipe, task, given.get("model")), task.kind == "text", method).model
    # A mediator of another kind than the input is embedded by the recipe's model for that kind.
    embedders = [default_model(recipe, mediator)] if method in ("mbm", "mcpm") and mediator.kind != task.kind else []
    if command != "mbm":
        return [model, *embedders], [model]
    first = given.get("mediator_model", T5_SMALL if shape.input == shape.mediator == "text" else model)
    reads_input = (shape.input, shape.mediator) in (("image", "mask"), ("text", "text"))
    saved = [first, model if reads_input else "mlp"]
    return [*saved, *embedders], saved
