"""The shortcuts that a student is to lose: those that the user names, completed, and those that are found."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import adaptive_avg_pool2d

from tipmi_cli.data.columns import FEWEST_ROWS, is_quantity, levels
from tipmi_cli.errors import UserError
from tipmi_cli.methods.method import TrainingData
from tipmi_cli.methods.plus.finding import Found, find_shortcuts
from tipmi_cli.methods.plus.mixture import components, folds_of
from tipmi_cli.methods.plus.removal import design
from tipmi_cli.methods.plus.witness import witness_logits
from tipmi_cli.modalities.properties import difference, word_counts
from tipmi_cli.modalities.values import Images, Numbers, Texts, Values
from tipmi_cli.models.frozen import Frozen
from tipmi_cli.models.hub import BUILT_IN
from tipmi_cli.targets.base import Question, within
from tipmi_cli.training.trainer import Trainer

FEWEST_LABELLED = 20
THUMBNAIL, BATCH = 8, 256
PROBE_ROWS = 300


@dataclass(frozen=True)
class Shortcuts:
    columns: pd.DataFrame
    """A value in every row: the known ones, then `found_1` and so on."""
    found: dict[str, str]
    """Each found one in words."""


def frozen_model(data: TrainingData, trainer: Trainer) -> Frozen | None:
    """The student's own model as it was pretrained, if it was."""
    if trainer.settings.model in BUILT_IN or not trainer.settings.pretrained:
        return None
    body = trainer.using(tune="head").body(data.inputs.subset(data.train))
    assert isinstance(body, Frozen)
    return body


def known_and_found(data: TrainingData, trainer: Trainer, body: Frozen | None, search: bool) -> Shortcuts:
    for name, column in data.shortcuts.items():
        if column.notna().sum() < FEWEST_LABELLED or levels(column).nunique() < 2:
            raise UserError(
                f"--known {name} needs a value in {FEWEST_LABELLED} rows, and two values each in {FEWEST_ROWS}."
            )
    layers = None if body is None else body.layers(data.inputs, trainer.compute)
    columns = data.shortcuts.copy()
    if columns.isna().any(axis=None):
        features = components(plain_features(data.inputs) if layers is None else np.hstack(layers), data.train)
        columns = columns.apply(_completed, args=(features, data))
    said = {}
    if search and layers is not None:
        rows = np.arange(len(columns))
        witnesses = (witness_logits(data.mediators, data.has_mediator, it, rows) for it in data.questions)
        asked = zip(data.questions, witnesses, strict=True)
        for number, (it, words) in enumerate(
            found_in(data.inputs, layers, asked, data.groups, rows, design(columns)), 1
        ):
            name = next(name for name in (f"found_{number}" + "_" * more for more in range(99)) if name not in columns)
            columns[name], said[name] = pd.Categorical(it.present), words
    return Shortcuts(columns, said)


def found_in(
    inputs: Values,
    layers: list[np.ndarray],
    asked: Iterable[tuple[Question, np.ndarray]],
    groups: np.ndarray,
    fit: np.ndarray,
    known: np.ndarray,
) -> Iterator[tuple[Found, str]]:
    """Each shortcut, and in words. Every question comes with its witness, and passes on what it finds as known."""
    words = words_of(inputs)
    for question, witness in asked:
        explained = np.hstack([known, question.others])
        for found in find_shortcuts(layers, question.labels, groups, witness, question.known(fit), explained, words):
            yield found, describe(found, inputs, question.labels, question.names)
            known = np.column_stack([known, found.present])


def words_of(inputs: Values) -> Any:
    """A mean of token features drowns a short phrase in a long text, so the words are searched too."""
    return word_counts(inputs.texts)[1] if isinstance(inputs, Texts) else None


def describe(found: Found, inputs: Values, labels: np.ndarray, classes: list[str]) -> str:
    how = difference(inputs, found.present, labels) or "differ in a way that has no simple name"
    most, least = found.shares.argmax(), found.shares.argmin()
    return (
        f"inputs that {how}: {found.shares[most]:.0%} of the class {classes[most]!r} and "
        f"{found.shares[least]:.0%} of {classes[least]!r}"
    )


def _completed(column: pd.Series, features: np.ndarray, data: TrainingData) -> pd.Series:
    """Its gaps filled from the input and the label."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if (given := column.notna().to_numpy()).all():
        return column
    scaled = 10 * features / np.sqrt(np.square(features).sum(1).mean() + 1e-12)
    inputs = np.hstack([scaled, data.target.design(data.outcomes)])
    if is_quantity(column):
        return column.fillna(pd.Series(RidgeCV(np.logspace(0, 4, 9)).fit(inputs[given], column[given]).predict(inputs)))
    column = levels(column)
    codes = column.cat.codes.to_numpy()
    guessed = LogisticRegression(max_iter=500).fit(inputs[given], codes[given]).predict(inputs)
    return pd.Series(pd.Categorical.from_codes(np.where(given, codes, guessed), dtype=column.dtype))


def plain_features(values: Values) -> np.ndarray:
    """For a model without pretrained weights."""
    if isinstance(values, Numbers):
        table = pd.DataFrame(values.array)
        return np.hstack([table.fillna(table.mean()).fillna(0), table.isna()], dtype=np.float32)
    if isinstance(values, Texts):
        return np.column_stack([word_counts(values.texts)[1].toarray(), list(map(len, values.texts))])
    batches = (values.load(rows, torch.device("cpu")).float() for rows in torch.arange(len(values)).split(BATCH))
    return torch.cat([adaptive_avg_pool2d(batch, THUMBNAIL).flatten(1) for batch in batches]).numpy()


def surviving(
    names: Sequence[str], data: TrainingData, trainer: Trainer, body: Frozen, swapped: Callable[[np.ndarray], Values]
) -> pd.Series:
    """For each of these found shortcuts, how well a new detector tells it in `swapped` rows, as a share of before.

    The old detector would not do: it may have read the context, where the object shows the same camera.
    """
    rows = np.random.default_rng(0).permutation(data.train)[:PROBE_ROWS]
    given, folds = data.given[rows], folds_of(data.groups[rows])
    columns = within(design(data.shortcuts[list(names)])[rows], given)

    def told(values: Values) -> np.ndarray:
        from sklearn.linear_model import Ridge

        assert isinstance(values, Images | Texts)
        features = within(body(torch.tensor(body.features(values, trainer.compute))).numpy(), given)
        scores = np.zeros_like(columns)
        for held in (folds == fold for fold in np.unique(folds)):
            scores[held] = Ridge().fit(features[~held], columns[~held]).predict(features[held]).reshape(-1, len(names))
        return (scores * columns).sum(0) / (np.linalg.norm(scores, axis=0) * np.linalg.norm(columns, axis=0) + 1e-12)

    return pd.Series(told(swapped(rows)) / told(data.inputs.subset(rows)).clip(1e-9), names)
