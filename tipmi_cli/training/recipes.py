"""The two recipes: what the options that were not given become, for data of some shape."""

from dataclasses import dataclass
from typing import Any, Literal

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.modalities.kinds import MODALITIES
from tipmi_cli.models.hub import BUILT_IN, only_float32
from tipmi_cli.training.spec import TrainingSpec

Role = Literal["input", "mediator"]

RESNET_50 = "timm/resnet50.tv_in1k"
RESNET_18 = "timm/resnet18.a1_in1k"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
T5_SMALL = "google-t5/t5-small"
SMALL_IMAGES = 48
"""Up to this many pixels a side, the quick recipe trains `small-cnn` from scratch."""


@dataclass(frozen=True)
class Shape:
    """All that a recipe may know about the data. A study can tell it before the data is prepared."""

    recipe: str
    """The source's default."""
    input: str
    mediator: str | None
    rows: int
    size: int | None = None

    @staticmethod
    def of(dataset: Dataset, rows: int) -> Shape:
        sizes = (it["preprocessing"].get("size") for it in (dataset.input, dataset.mediator) if it)
        mediator = dataset.mediator_kind if dataset.mediator else None
        recipe = dataset.manifest.details["recipe"]
        return Shape(recipe, dataset.input["kind"], mediator, rows, next(filter(None, sizes), None))

    def read_as(self, role: Role) -> str:
        """What a network takes the input or the mediator for: image, text or numbers."""
        if (kind := getattr(self, role)) is None:
            raise UserError("This dataset has no mediator. Prepare it with one, or train a `tipmi baseline`.")
        return MODALITIES[kind].read_as


@dataclass(frozen=True)
class Schedule:
    """A quick schedule shows the network about `examples` rows, within limits on the epochs."""

    lr: float
    weight_decay: float
    examples: int
    fewest_epochs: int
    most_epochs: int


QUICK = {
    "small-cnn": Schedule(3e-3, 1e-5, 18_000, 3, 30),
    "image": Schedule(1e-3, 1e-5, 6_000, 3, 8),
    # Adam's coupled decay would erase the embeddings of rare words at this learning rate.
    "text": Schedule(2e-4, 0.0, 24_000, 2, 5),
    "numbers": Schedule(1e-3, 1e-5, 15_000, 5, 40),
}


def recipe_values(recipe: str, shape: Shape, role: Role = "input", model: str | None = None) -> dict[str, Any]:
    """`paper` is appendix E: its knee settings where the mediator is numbers, else the birds' or the reviews'."""
    kind = shape.read_as(role)
    for_images = RESNET_50 if recipe == "paper" else "small-cnn" if (shape.size or 0) <= SMALL_IMAGES else RESNET_18
    model = model or {"image": for_images, "text": BERT_TINY, "numbers": "mlp"}[kind]
    values: dict[str, Any] = {"recipe": recipe, "model": model}
    if recipe == "paper":
        knees = kind == "numbers" or (kind, shape.mediator) == ("image", "numbers")
        values |= {"lr": 1e-4 if knees else 1e-5, "epochs": 10 if kind == "text" else 100}
        values |= {"weight_decay": 1e-5, "schedule": "constant"}
    else:
        quick = QUICK["small-cnn" if model == "small-cnn" else kind]
        epochs = min(max(round(quick.examples / shape.rows), quick.fewest_epochs), quick.most_epochs)
        values |= {"lr": quick.lr, "epochs": epochs, "weight_decay": quick.weight_decay, "schedule": "one-cycle"}
    return values | ({"max_length": 512 if recipe == "paper" else 128} if kind == "text" else {})


def recipe_for(spec: TrainingSpec, shape: Shape, role: Role = "input") -> dict[str, Any]:
    return recipe_values(spec.recipe or shape.recipe, shape, role, spec.model)


def refuse_unused(spec: TrainingSpec, recipe: dict[str, Any], models: list[str]) -> None:
    """`models` are all the networks that the stage builds. A value that none of them would honour is refused."""
    only_float32(models, spec.precision)
    if spec.max_length and "max_length" not in recipe:
        raise UserError(f"--max-length applies to text, and {spec.command} reads none here: leave it out.")
    if spec.given.get("pretrained") and set(models) <= set(BUILT_IN):
        raise UserError(f"--pretrained cannot apply: {models[0]} has no pretrained weights. Leave it out.")
    if spec.model and spec.model not in models:
        raise UserError(f"--model {spec.model} would not be used: the networks are {' and '.join(models)}.")
