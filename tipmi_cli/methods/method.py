"""What a method declares, all that it may see, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.errors import UserError
from tipmi_cli.methods.runs import Model
from tipmi_cli.methods.specs import RunSpec
from tipmi_cli.modalities.values import Images, Numbers, Values, masked
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.tabular import Scaler
from tipmi_cli.targets.base import Question, Target
from tipmi_cli.training.recipes import Shape, recipe_for, recipe_values, refuse_unused
from tipmi_cli.training.trainer import Trainer

NO_ROWS = np.zeros(0, np.int64)
WIDEST_PART = 16
ROWS: dict[str, Any] = {"rows": "all"}
KNOWN = ROWS | {"known": ["v1"]}
"""The options of a baseline that needs no mediator, and of one that is also told some shortcuts' labels."""


@dataclass(frozen=True)
class TrainingData:
    """The training rows come first, then the validation rows. There are no test rows and no clean inputs."""

    inputs: Values
    labels: np.ndarray
    outcomes: np.ndarray
    target: Target
    groups: np.ndarray
    train: np.ndarray
    val: np.ndarray
    known: np.ndarray
    """[N, shortcuts named in --known]."""
    shape: Shape
    has_mediator: np.ndarray
    mediators: Values | None = None
    """Masks come bare: the object on black would give away the clean input."""
    soft_labels: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """A student's logits to match, [N, outputs], with NaN for the rows that have none."""
    l2_model: Classifier | None = None
    """For a method that starts from one, if the workspace has it already."""
    shortcuts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For `distill --plus`: the columns named in --known, as quantities or categories, and later those it finds."""
    mediator_parts: Sequence[tuple[Values, np.ndarray]] = ()
    """`mediators` and any further parts, each with which rows have it."""

    def training_on(self, train: np.ndarray) -> TrainingData:
        """With these training rows, which may repeat, in place of its own."""
        rows = np.concatenate([train, self.val])
        return replace(
            self,
            inputs=self.inputs.subset(rows),
            labels=self.labels[rows],
            outcomes=self.outcomes[rows],
            groups=self.groups[rows],
            train=np.arange(len(train)),
            val=np.arange(len(train), len(rows)),
            known=self.known[rows],
            has_mediator=self.has_mediator[rows],
            mediators=None if self.mediators is None else self.mediators.subset(rows),
            soft_labels=self.soft_labels[rows],
            shortcuts=self.shortcuts.reindex(rows).reset_index(drop=True),
        )

    @cached_property
    def given(self) -> np.ndarray:
        """The outcomes, for `within`."""
        return self.target.given(self.outcomes)

    @cached_property
    def questions(self) -> list[Question]:
        return self.target.questions(self.outcomes, self.soft_labels)

    @property
    def val_with_mediator(self) -> np.ndarray:
        return self.val[self.has_mediator[self.val]]

    @property
    def val_with_soft_label(self) -> np.ndarray:
        return self.val[~np.isnan(self.soft_labels[self.val, 0])]

    @property
    def cells(self) -> np.ndarray:
        """A number for each combination of label and known shortcuts, [N]."""
        return number_cells(np.column_stack([self.labels, self.known]))


@dataclass(frozen=True)
class Trained:
    model: Model
    details: dict[str, Any] = field(default_factory=dict)
    val_logits: np.ndarray | None = None
    """Out-of-fold logits of the validation rows, from a method that fitted its model to them."""


@dataclass(frozen=True)
class Method:
    train: Callable[[TrainingData, Trainer, Any], Trained]
    """Its last argument is the spec, with every default filled in."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options of `baseline` that it takes, with their defaults."""
    mediators: Literal["none", "masks", "any"] = "none"
    """Which it sees. `masks` includes rationales. With `any`, it needs one for each training row."""
    any_target: bool = False
    """Whether it is defined beyond one class or grade for each row."""
    from_l2: bool = False
    whole: bool = False
    """Whether it must train the whole network."""
    adjust: Callable[[dict[str, Any]], dict[str, Any]] = lambda recipe: {}
    """Its own training defaults, given the recipe's."""
    networks: Callable[[Any, Shape], list[str]] = lambda spec, shape: [spec.model]
    """The models that it trains."""
    embeds: Callable[[Shape], bool] = lambda shape: False
    """Whether it calls `embed_mediators`."""
    selection: str = "auroc"
    """The rule by which its authors, or the paper's appendix E, choose among its settings."""

    def resolve[Resolved: RunSpec](self, spec: Resolved, shape: Shape) -> tuple[Resolved, list[str]]:
        """The spec with its defaults filled in, and every model that the method loads, those that it trains first."""
        spec.idle(self.options)
        if self.whole and spec.tune == "head":
            raise UserError(f"{spec.method_name} shapes the whole network, so it cannot take --tune head.")
        recipe = recipe_for(spec.changed(tune="all") if self.whole else spec, shape)
        resolved = spec.filled({**recipe, **self.adjust(recipe), **self.options})
        models = self.networks(resolved, shape)
        if self.mediators == "any":
            reader = recipe_values(resolved.recipe, shape, "mediator")["model"]
            if self.embeds(shape) and reader != "mlp":
                models.append(models[0] if shape.read_as("mediator") == shape.read_as("input") else reader)
            models += [it["model"] for it in shape.further_recipes(resolved.recipe) if it["model"] != "mlp"]
        refuse_unused(spec, recipe, models, shape.read_as("input"))
        return resolved, models


def number_cells(columns: np.ndarray) -> np.ndarray:
    return np.unique(columns, axis=0, return_inverse=True)[1].reshape(-1)


def embed_mediators(data: TrainingData, trainer: Trainer) -> Tensor:
    """[N, columns], standardised by the training rows, with NaN for gaps.

    Images and text go through a network that is never trained: the run's own model if it reads that kind of value,
    otherwise the recipe's.
    """
    values, recipe = data.mediators, trainer.settings.recipe
    assert values is not None
    own = {} if values.kind == data.inputs.kind else recipe_values(recipe, data.shape, "mediator")
    if data.shape.mediator == "mask" and isinstance(data.inputs, Images) and isinstance(values, Images):
        values = masked(data.inputs, values)
    if not data.shape.more_mediators:
        return _embedded(values, np.ones(len(values), bool), data, trainer, own)
    parts = [(values, data.mediator_parts[0][1]), *data.mediator_parts[1:]]
    settings = zip(parts, [own, *data.shape.further_recipes(recipe)], strict=True)
    return torch.cat([_narrowed(_embedded(*part, data, trainer, changes), data.train) for part, changes in settings], 1)


def _narrowed(part: Tensor, train: np.ndarray) -> Tensor:
    """Its main directions, so that an embedding does not drown a few measurements."""
    if part.shape[1] <= WIDEST_PART:
        return part
    filled = part.nan_to_num()
    own = filled @ torch.linalg.eigh(filled[train].T @ filled[train]).eigenvectors[:, -WIDEST_PART:]
    return (own / own[train].std().clamp(min=1e-9)).masked_fill(part.isnan().all(1, keepdim=True), torch.nan)


def _embedded(
    values: Values, present: np.ndarray, data: TrainingData, trainer: Trainer, changes: dict[str, Any]
) -> Tensor:
    if isinstance(values, Numbers):
        raw = torch.tensor(values.array)
    else:
        network = trainer.using(**changes).classifier(values, data.train, data.target.outputs)
        raw = network.map(values, trainer.compute, network.body).float()
    raw[~present] = torch.nan
    return Scaler(raw.shape[1]).fit(raw[data.train].numpy())(raw).masked_fill(raw.isnan(), torch.nan)


MODULES = {"tipmi": "student", "tipmi-nc": "student", "tipmi-plus": "plus.student", "mbm": "mbm", "mbm-cf": "mbm"}
"""Any other is a file in `baselines/`."""


def find_method(name: str) -> Method:
    return import_module(f"tipmi_cli.methods.{MODULES.get(name, f'baselines.{name}')}").METHOD


def training_positions(dataset: Dataset, usable: np.ndarray | None) -> np.ndarray:
    train = dataset.select("train", True if usable is None else usable)
    for part in dataset.target.parts_of(dataset.rows.iloc[train]):
        if absent := set(range(len(part.target.names))) - set(part.labels):
            which = "training rows" if usable is None else "training rows with a mediator"
            name = part.target.names[min(absent)]
            raise UserError(f"There are no {which} of class {name!r}. Prepare data that has some.")
    return train
