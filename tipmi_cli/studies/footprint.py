"""A study's size on disk, estimated from its plan."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from rich.filesize import decimal

from tipmi_cli.models.hub import BUILT_IN, WEIGHTS
from tipmi_cli.studies.needs import Needs, Shape
from tipmi_cli.studies.stages import Stage
from tipmi_cli.training.settings import BERT_TINY, RESNET_18, RESNET_50, T5_SMALL

PARAMETERS = {RESNET_50: 23.6e6, RESNET_18: 11.2e6, BERT_TINY: 4.6e6, T5_SMALL: 61e6, "small-cnn": 1.5e5, "mlp": 2e4}
"""So that a plan needs no download; a text model's figure includes its tokenizer."""
ROW_BYTES = {"text": 400, "numbers": 100}
PIXEL_BYTES = {"image": 3, "mask": 1}
WORKSPACE_BYTES = 300_000
RUN_BYTES_PER_ROW = 45
"""A run's scores, its part of `predictions.parquet` and its record of the inputs that it saw."""


def describe_footprint(needs: Needs, keep: str) -> list[str]:
    sizes = {model: _model_bytes(model) for models in needs.saved.values() for model in models}
    weights = {stage: sum(sizes[model] or 0 for model in models) for stage, models in needs.saved.items()}
    runs = [stage for stage in weights if stage.rivals]
    kept = {"all": runs, "selected": [run for run in runs if run is run.rivals[0]], "none": []}[keep]
    sources = {(stage.workspace.root.parts[-3], shape) for stage, shape in needs.shapes.items()}
    parts = {
        "decoded sources": sum(_source_bytes(shape) for _, shape in sources),
        "teachers": sum(size for stage, size in weights.items() if _trains_a_fold(stage)),
        f"weights (keep: {keep})": sum(weights[run] for run in kept),
        "scores and reports": len(needs.shapes) * WORKSPACE_BYTES
        + sum(needs.shapes[run.needs[0]].rows for run in runs) * RUN_BYTES_PER_ROW,
    }
    lines = [f"Size on disk when finished: about {decimal(int(sum(parts.values())))}."]
    lines += [f"  {name}: {decimal(int(size))}" for name, size in parts.items()]
    if unknown := [model for model, size in sizes.items() if size is None]:
        lines.append(f"  not counted until `tipmi fetch` has run: {', '.join(unknown)}")
    pretrained = {model: None for models in needs.loaded.values() for model in models if model not in BUILT_IN}
    return [*lines, f"Pretrained models: {', '.join(pretrained) or 'none'}."]


def _trains_a_fold(stage: Stage) -> bool:
    """The other teaching stages gather the folds that they need, or link to another workspace's."""
    return stage.kind == "teach" and not stage.after and len(stage.needs) == 1


def _source_bytes(shape: Shape) -> int:
    kinds = [kind for kind in (shape.input, shape.mediator) if kind]
    return shape.rows * sum(ROW_BYTES.get(kind) or PIXEL_BYTES[kind] * (shape.size or 0) ** 2 for kind in kinds)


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
