"""The recipes: what the options that were not given become, for data of some shape."""

from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from typing import Any, Literal

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.models.compute import gpu_problem
from tipmi_cli.models.hub import BUILT_IN, only_float32
from tipmi_cli.spec import flag
from tipmi_cli.store.manifest import has_manifest, read_manifest
from tipmi_cli.training.spec import TrainingSpec

Role = Literal["input", "mediator"]

RESNET_50 = "timm/resnet50.tv_in1k"
RESNET_18 = "timm/resnet18.a1_in1k"
DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
E5_SMALL = "intfloat/e5-small-v2"
T5_SMALL = "google-t5/t5-small"
SMALL_IMAGES = 48
"""Up to this many pixels a side, `small-cnn` is trained from scratch."""


@dataclass(frozen=True)
class Shape:
    """All that a recipe may know about the data and the machine. A study can tell it before the data is prepared."""

    recipe: str
    """The source's default."""
    input: str
    mediator: str | None
    rows: int
    """Those to train on."""
    size: int | None = None
    all_rows: int = 0
    gpu: bool = False
    more_mediators: tuple[str, ...] = ()
    """The kinds of the mediator's further parts."""

    @staticmethod
    def of(dataset: Dataset, rows: int, gpu: bool = False) -> Shape:
        sizes = (it["preprocessing"].get("size") for it in (dataset.input, dataset.mediator) if it)
        mediator, size = dataset.mediator_kind if dataset.mediator else None, next(filter(None, sizes), None)
        recipe = dataset.manifest.details["recipe"]
        return Shape(
            recipe,
            dataset.input["kind"],
            mediator,
            rows,
            size,
            len(dataset.rows),
            gpu,
            tuple(dataset.mediator_kinds.values())[1:],
        )

    def further_recipes(self, recipe: str) -> list[dict[str, Any]]:
        """The settings for each further part of the mediator. The user's own are meant for the first."""
        unset = {"batch_size": None, "max_length": None, "pretrained": None}
        return [unset | recipe_values(recipe, replace(self, mediator=it), "mediator") for it in self.more_mediators]

    def read_as(self, role: Role) -> str:
        """What a network takes the input or the mediator for: image, text or numbers."""
        if (kind := getattr(self, role)) is None:
            raise UserError("This dataset has no mediator. Prepare it with one, or train a `tipmi baseline`.")
        return MODALITIES[kind].read_as


def for_gpu(spec: TrainingSpec, earlier: list[Path], kind: str) -> bool:
    """What is finished keeps the choices made for its own machine, so that it is still current on another."""
    if not spec.force and (found := next(filter(has_manifest, earlier), None)):
        return read_manifest(found, kind).details["compute"]["device"] != "cpu"
    return spec.device != "cpu" and not gpu_problem()


@dataclass(frozen=True)
class Schedule:
    """One cycle that shows the network about `examples` rows, within limits on the epochs."""

    lr: float | None
    """None leaves it to the size of the pretrained weights."""
    weight_decay: float
    examples: int
    fewest_epochs: int
    most_epochs: int

    def values(self, rows: int) -> dict[str, Any]:
        epochs = min(max(round(self.examples / rows), self.fewest_epochs), self.most_epochs)
        return {"lr": self.lr, "epochs": epochs, "weight_decay": self.weight_decay, "schedule": "one-cycle"}


QUICK = {
    "small-cnn": Schedule(3e-3, 1e-5, 18_000, 3, 30),
    "image": Schedule(1e-3, 1e-5, 6_000, 3, 8),
    # Adam's coupled decay would erase the embeddings of rare words at this learning rate.
    "text": Schedule(2e-4, 0.0, 24_000, 2, 5),
    "numbers": Schedule(1e-3, 1e-5, 15_000, 5, 40),
}
FINE_TUNING = {"image": Schedule(None, 0.0, 20_000, 3, 8), "text": Schedule(None, 0.0, 20_000, 2, 3)}
FEWEST_TO_TUNE = 1000
HEAD_STEPS, HEAD_BATCH = 300, 256
HEAD_PRIOR = 3.0
"""The variance of a logit before any row is seen. As an L2 penalty, it fades with the number of rows."""
SIDES = (112, 168, 224)
"""Multiples of DINOv2's patch."""
CPU_PIXELS = 1000 * 168**2
"""About a minute's work for two cores."""


def head_values(rows: int) -> dict[str, Any]:
    """For a linear head on features whose variances sum to 1. It converges, so the penalty alone restrains it."""
    return {
        "lr": 0.1,
        "epochs": max(10, ceil(HEAD_STEPS / ceil(rows / HEAD_BATCH))),
        "batch_size": HEAD_BATCH,
        "weight_decay": float(f"{1 / (HEAD_PRIOR * rows):.2g}"),
        "schedule": "one-cycle",
    }


def recipe_values(recipe: str, shape: Shape, role: Role = "input", **given: Any) -> dict[str, Any]:
    """`given` may have the user's `model`, `pretrained` and `tune`, which the other values follow."""
    kind, model, tune = shape.read_as(role), given.get("model"), given.get("tune")
    small = kind == "image" and (shape.size or 0) <= SMALL_IMAGES
    from_scratch = given.get("pretrained") is False or (model in BUILT_IN if model else small or kind == "numbers")
    values: dict[str, Any] = {"recipe": recipe, "tune": tune or "all", "augment": "none", "resolution": None}
    if recipe == "standard" and not from_scratch:
        values |= _standard(shape, role, model, tune)
    elif recipe == "paper":
        # Appendix E: its knee settings where the mediator is numbers, else the birds' or the reviews'.
        knees = kind == "numbers" or (kind, shape.mediator) == ("image", "numbers")
        values["model"] = model or {"image": RESNET_50, "text": BERT_TINY, "numbers": "mlp"}[kind]
        values |= {"lr": 1e-4 if knees else 1e-5, "epochs": 10 if kind == "text" else 100}
        values |= {"weight_decay": 1e-5, "schedule": "constant"} | ({"max_length": 512} if kind == "text" else {})
    else:
        model = model or {"image": "small-cnn" if small else RESNET_18, "text": BERT_TINY, "numbers": "mlp"}[kind]
        values |= {"model": model} | QUICK["small-cnn" if model == "small-cnn" else kind].values(shape.rows)
        values |= {"max_length": 128} if kind == "text" else {}
    return values | (head_values(shape.rows) if values["tune"] == "head" else {})


def _standard(shape: Shape, role: Role, model: str | None, tune: str | None) -> dict[str, Any]:
    kind = shape.read_as(role)
    tune = tune or ("head" if _why_frozen(shape, role) else "all")
    values = {"tune": tune} | FINE_TUNING.get(kind, QUICK[kind]).values(shape.rows)
    if kind == "text":
        return values | {"model": model or E5_SMALL, "max_length": 256}
    affordable = [side for side in SIDES if shape.gpu or shape.all_rows * side**2 <= CPU_PIXELS]
    side = max((side for side in affordable if side <= (shape.size or 0)), default=SIDES[0])
    values |= {"model": model or DINOV2, "resolution": side if model in (None, DINOV2) else None}
    return values | {"augment": "light" if tune == "all" else "none"}


def _why_frozen(shape: Shape, role: Role) -> str | None:
    if role == "mediator":
        return "all the folds then share one pass over the mediators"
    if not shape.gpu:
        return "training all of it on a CPU takes ten times as long"
    return f"{shape.rows:,} rows are too few to train all of it" if shape.rows < FEWEST_TO_TUNE else None


def recipe_for(spec: TrainingSpec, shape: Shape, role: Role = "input") -> dict[str, Any]:
    tune = spec.tune or ("all" if _is_scheduled(spec) else None)
    return recipe_values(
        spec.recipe or shape.recipe, shape, role, model=spec.model, pretrained=spec.pretrained, tune=tune
    )


def _is_scheduled(spec: TrainingSpec) -> bool:
    """A rate or a length that was meant for a whole network would leave a head all but untrained."""
    return bool(spec.lr or spec.epochs)


def reasons(given: TrainingSpec, chosen: TrainingSpec, shape: Shape, role: Role = "input") -> list[str]:
    """Why the standard recipe chose as it did, in sentences."""
    if chosen.recipe != "standard" or chosen.model in BUILT_IN or not chosen.pretrained:
        return []
    said, machine = [], "a GPU" if shape.gpu else "a CPU"
    if not given.tune and _is_scheduled(given):
        said.append("The whole model is trained, since --lr or --epochs is given (--tune head overrules).")
    elif not given.tune:
        why = _why_frozen(shape, role)
        said.append(
            f"The pretrained model stays frozen, since {why} (--tune all overrules)."
            if why
            else f"The whole model is trained, since there are {shape.rows:,} rows and a GPU (--tune head overrules)."
        )
    if chosen.resolution and not given.resolution:
        stored = f"{shape.all_rows:,} images of {shape.size} px"
        said.append(f"It sees {chosen.resolution} px, for {stored} on {machine} (--resolution overrules).")
    return said


def refuse_unused(spec: TrainingSpec, recipe: dict[str, Any], models: list[str], kind: str) -> None:
    """`models` are all the networks that the stage builds. A value that none of them would honour is refused."""
    only_float32(models, spec.precision)
    for name, reads in (("max_length", "text"), ("resolution", "image"), ("augment", "image")):
        if kind != reads and spec.given.get(name, "none") != "none":
            wanted = "images" if reads == "image" else reads
            raise UserError(f"{flag(name)} applies to {wanted}, and {spec.command} reads none here: leave it out.")
    if spec.given.get("pretrained") and set(models) <= set(BUILT_IN):
        raise UserError(f"--pretrained cannot apply: {models[0]} has no pretrained weights. Leave it out.")
    if recipe["tune"] == "head" and (recipe["model"] in BUILT_IN or not spec.pretrained):
        raise UserError(f"--tune head keeps pretrained weights frozen, and {recipe['model']} has none here.")
    if spec.model and spec.model not in models:
        raise UserError(f"--model {spec.model} would not be used: the networks are {' and '.join(models)}.")
