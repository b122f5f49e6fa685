"""What a study will load and how much it will write, worked out before any dataset is prepared."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from rich.filesize import decimal

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.methods.specs import RunSpec, TeachSpec
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.models.hub import BUILT_IN, WEIGHTS
from tipmi_cli.sources import custom, digits
from tipmi_cli.sources.koa import source as koa
from tipmi_cli.sources.open_table import open_table
from tipmi_cli.sources.specs import CustomSpec
from tipmi_cli.sources.waterbirds import source as waterbirds
from tipmi_cli.store.manifest import has_manifest
from tipmi_cli.studies.file import naming
from tipmi_cli.studies.stages import Stage
from tipmi_cli.training.recipes import BERT_TINY, DINOV2, E5_SMALL, RESNET_18, RESNET_50, T5_SMALL, Shape

PARAMETERS = {RESNET_50: 23.6e6, RESNET_18: 11.2e6, BERT_TINY: 4.6e6, T5_SMALL: 61e6, "small-cnn": 1.5e5, "mlp": 2e4}
PARAMETERS |= {DINOV2: 21.7e6, E5_SMALL: 33.5e6}
"""So that a plan needs no download; a text model's figure includes its tokenizer."""
WORKSPACE_BYTES = 300_000
RUN_BYTES_PER_ROW = 45
"""A run's scores, its part of `predictions.parquet` and its record of the inputs that it saw."""


SHAPES = {
    "prepare digits": Shape("quick", "image", "mask", 1797, digits.DEFAULT_SIZE),
    "prepare waterbirds": Shape("paper", "image", "mask", 11_788, waterbirds.DEFAULT_SIZE),
    "prepare koa": Shape("paper", "image", "numbers", 8_400, koa.DEFAULT_SIZE),
    "prepare food": Shape("paper", "text", "text", 20_000),
}


@dataclass(frozen=True)
class Estimate:
    shape: Shape
    """Of the stage's dataset."""
    loaded: list[str]
    """The models that it starts from."""
    saved: list[str]
    """Those whose trained weights it leaves on disk."""


def shape_of(spec: PrepareSpec) -> Shape:
    if not isinstance(spec, CustomSpec):
        shape = SHAPES[spec.command]
        return replace(shape, rows=spec.given.get("count", shape.rows), size=spec.size or shape.size)
    table = open_table(spec)
    kinds, size = table.kinds, spec.size or custom.DEFAULT_SIZE
    return Shape(
        "standard",
        kinds["input"],
        kinds.get("mediator"),
        len(table.cells),
        size,
        len(table.cells),
        more_mediators=tuple(kinds.values())[2:],
    )


def estimate(stages: list[Stage], file: Path) -> dict[Stage, Estimate]:
    """Also checks each stage's settings, as far as that takes no data."""
    from tipmi_cli.methods.method import find_method
    from tipmi_cli.methods.teach import resolve_teacher

    found: dict[Stage, Estimate] = {}
    shapes: dict[tuple[str, ...], Shape] = {}
    for stage in stages:
        spec, (source, setting, _) = stage.spec, stage.spec.work.parts[-3:]
        with naming(f"{file}: source {source}, {stage.name.removeprefix('run-')}"):
            if isinstance(spec, PrepareSpec):
                if (source, setting) not in shapes:
                    dataset = Dataset(stage.output) if has_manifest(stage.output) and stage.is_done() else None
                    shapes[source, setting] = Shape.of(dataset, len(dataset.rows)) if dataset else shape_of(spec)
                found[stage] = Estimate(shapes[source, setting], list(filter(None, [spec.given.get("summarizer")])), [])
            elif isinstance(spec, TeachSpec):
                teacher = resolve_teacher(spec, shape := shapes[source, setting])
                models = [teacher.model, *(it["model"] for it in shape.further_recipes(teacher.recipe))]
                # The other teaching stages gather the folds that they need, or link to another workspace's.
                found[stage] = Estimate(shape, models, models * (not stage.after and len(stage.needs) == 1))
            elif isinstance(spec, RunSpec):
                method = find_method(spec.method_name)
                resolved, models = method.resolve(spec, shape := shapes[source, setting])
                found[stage] = Estimate(shape, models, method.networks(resolved, shape))
    return found


def describe_size(estimates: dict[Stage, Estimate], keep: str) -> list[str]:
    sizes = {model: _model_bytes(model) for model in {model for it in estimates.values() for model in it.saved}}
    weights = {stage: sum(sizes[model] or 0 for model in it.saved) for stage, it in estimates.items()}
    runs, datasets = [it for it in estimates if it.grid], [it for it in estimates if it.kind == "prepare"]
    kept = {"all": runs, "selected": [run for run in runs if run is run.grid[0]], "none": []}[keep]
    sources = {(stage.spec.work.parts[-3], estimates[stage].shape) for stage in datasets}
    parts = {
        "decoded sources": sum(
            shape.rows * MODALITIES[kind].row_bytes(shape.size)
            for _, shape in sources
            for kind in filter(None, (shape.input, shape.mediator))
        ),
        "teachers": sum(size for stage, size in weights.items() if stage.kind == "teach"),
        f"weights (keep: {keep})": sum(weights[run] for run in kept),
        "scores and reports": len(datasets) * WORKSPACE_BYTES
        + sum(estimates[run].shape.rows for run in runs) * RUN_BYTES_PER_ROW,
    }
    lines = [f"Size on disk when finished: about {decimal(int(sum(parts.values())))}."]
    lines += [f"  {name}: {decimal(int(size))}" for name, size in parts.items()]
    if unknown := sorted(model for model, size in sizes.items() if size is None):
        lines.append(f"  not counted until `tipmi fetch` has run: {', '.join(unknown)}")
    return [*lines, f"Pretrained models: {', '.join(pretrained(estimates.values())) or 'none'}."]


def pretrained(estimates: Iterable[Estimate]) -> list[str]:
    return list({model: None for it in estimates for model in it.loaded if model not in BUILT_IN})


def _model_bytes(model: str) -> float | None:
    if model in PARAMETERS:
        return 4 * PARAMETERS[model]
    folder = Path(model)
    if not folder.is_dir():
        try:
            config = try_to_load_from_cache(model if "/" in model else f"timm/{model}", "config.json")
        except ValueError:
            return None
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
    return max(sum(file.stat().st_size for file in folder.glob(pattern)) for pattern in WEIGHTS) or None
