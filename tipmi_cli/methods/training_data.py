"""All that a method may see: painted inputs of the training and validation rows, and what it was granted."""

from dataclasses import dataclass

import numpy as np

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.values import Images, Values
from tipmi_cli.errors import UserError
from tipmi_cli.training.settings import Task

NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class TrainingData:
    """The training rows come first, then the validation rows. There are no test rows and no clean inputs."""

    inputs: Values
    labels: np.ndarray
    classes: int
    groups: np.ndarray
    train: np.ndarray
    val: np.ndarray
    known: np.ndarray
    """[N, shortcuts named in --known]."""
    mediators: Values | None
    """Masks come bare: the object on black would give away the clean input."""
    mediator_kind: str | None
    has_mediator: np.ndarray

    @property
    def taught_val(self) -> np.ndarray:
        """The validation rows that have a mediator."""
        return self.val[self.has_mediator[self.val]]

    def val_with(self, soft_labels: np.ndarray) -> np.ndarray:
        """The validation rows that have one of `soft_labels`, [N, classes]."""
        return self.val[~np.isnan(soft_labels[self.val, 0])]

    @property
    def cells(self) -> np.ndarray:
        """A number for each combination of label and known shortcuts, [N]."""
        return number_cells(np.column_stack([self.labels, self.known]))


def number_cells(columns: np.ndarray) -> np.ndarray:
    return np.unique(columns, axis=0, return_inverse=True)[1].reshape(-1)


def training_positions(dataset: Dataset, usable: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The dataset's training rows among `usable`, and all its validation rows."""
    train = dataset.select("train")
    train = train if usable is None else train[usable[train]]
    absent = set(range(len(dataset.classes))) - set(dataset.rows["label"].iloc[train])
    if absent:
        which = "training rows" if usable is None else "training rows with a mediator"
        raise UserError(f"There are no {which} of class {dataset.classes[min(absent)]!r}. Prepare data that has some.")
    return train, dataset.select("val")


def training_data(
    dataset: Dataset, train: np.ndarray, val: np.ndarray, known: list[str], with_mediators: bool
) -> TrainingData:
    positions = np.concatenate([train, val])
    rows = dataset.rows.iloc[positions]
    return TrainingData(
        inputs=dataset.inputs(positions),
        labels=rows["label"].to_numpy(np.int64),
        classes=len(dataset.classes),
        groups=rows["group"].to_numpy(),
        train=np.arange(len(train)),
        val=np.arange(len(train), len(positions)),
        known=rows[known].to_numpy(np.int64),
        mediators=dataset.mediators(positions, "silhouette") if with_mediators else None,
        mediator_kind=dataset.mediator_kind if with_mediators else None,
        has_mediator=rows["has_mediator"].to_numpy(bool),
    )


def task_of(dataset: Dataset, values: Values, rows: int) -> Task:
    measured = dataset.mediator is not None and dataset.mediator["kind"] == "numbers"
    return Task(values.kind, rows, values.size if isinstance(values, Images) else None, measured)
