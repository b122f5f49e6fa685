"""Training settings and their two recipes. Flags beat the file, and the file beats the recipe."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tipmi_cli.errors import UserError

RESNET_50 = "timm/resnet50.tv_in1k"
RESNET_18 = "timm/resnet18.a1_in1k"
BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
T5_SMALL = "google-t5/t5-small"
SMALL_IMAGES = 48
"""Up to this many pixels a side, the quick recipe trains `small-cnn` from scratch."""


class Options(BaseModel):
    """A set of named settings that refuses unknown names and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Settings(Options):
    recipe: Literal["paper", "quick"]
    model: str = Field(min_length=1)
    pretrained: bool = True
    epochs: int = Field(ge=1)
    lr: float = Field(gt=0)
    batch_size: int = Field(32, ge=2)
    weight_decay: float = Field(ge=0)
    schedule: Literal["constant", "one-cycle"]
    keep: Literal["last", "best"] = "last"
    seed: int = Field(0, ge=0, lt=2**32)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    max_length: int | None = Field(None, ge=4, le=8192)


@dataclass(frozen=True)
class Task:
    """All that a recipe may know about the data."""

    kind: str
    """What the network reads: image, text or numbers."""
    rows: int
    size: int | None = None
    measured: bool = False
    """Whether the dataset's mediator is numbers, as in the paper's knee experiments."""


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


def default_model(recipe: str, task: Task) -> str:
    if task.kind != "image":
        return BERT_TINY if task.kind == "text" else "mlp"
    if recipe == "paper":
        return RESNET_50
    return "small-cnn" if (task.size or 0) <= SMALL_IMAGES else RESNET_18


def recipe_values(recipe: str, task: Task, model: str | None = None) -> dict[str, Any]:
    """`paper` is appendix E: its knee settings where the mediator is numbers, else the birds' or the reviews'."""
    model = model or default_model(recipe, task)
    values: dict[str, Any] = {"recipe": recipe, "model": model}
    if recipe == "paper":
        knees = task.kind == "numbers" or (task.kind == "image" and task.measured)
        values |= {"lr": 1e-4 if knees else 1e-5, "epochs": 10 if task.kind == "text" else 100}
        values |= {"weight_decay": 1e-5, "schedule": "constant"}
    else:
        quick = QUICK["small-cnn" if model == "small-cnn" else task.kind]
        epochs = min(max(round(quick.examples / task.rows), quick.fewest_epochs), quick.most_epochs)
        values |= {"lr": quick.lr, "epochs": epochs, "weight_decay": quick.weight_decay, "schedule": "one-cycle"}
    return values | ({"max_length": 512 if recipe == "paper" else 128} if task.kind == "text" else {})


def parse[Parsed: BaseModel](options: type[Parsed], values: dict[str, Any], command: str) -> Parsed:
    try:
        return options.model_validate(values)
    except ValidationError as error:
        raise UserError(" ".join(_explain(problem, command) for problem in error.errors())) from None


def _explain(problem: Any, command: str) -> str:
    flag = "--" + str(problem["loc"][0]).replace("_", "-")
    if problem["type"] == "extra_forbidden":
        return f"{flag} is not a setting of {command}: leave it out."
    return f"{flag} cannot be {problem['input']!r}. {problem['msg']}."
