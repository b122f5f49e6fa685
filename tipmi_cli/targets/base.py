"""What each kind of target knows about itself, from its loss to its figures.

A row has an *outcome*: its class, its grade, its number or its several labels. It also has a *label*, an index into
`Target.names`, by which rows are split, tied to injected shortcuts and put in cells. Of classes, the two are the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from torch import Tensor


OUTCOME_PREFIX = "outcome:"
LABEL_MARGIN = 3.0
"""Of a class's logit over the others, where a label stands in for a teacher."""
GAP = -1
MOST_CUTS = 4
METRICS = {"auroc": "AUROC", "kappa": "kappa", "r2": "R2"}
"""Each target's main figure, in the names of columns and in words. Higher is better."""


@dataclass(frozen=True)
class Question:
    """A target seen as classes, in which to search for shortcuts: one of its labels, or the two sides of a cut."""

    names: list[str]
    labels: np.ndarray
    """[N], with `GAP` where it is not known."""
    logits: np.ndarray
    """A teacher's, [N, classes]."""
    others: np.ndarray
    """[N, J]: the rest of the target, whose signs are no shortcuts."""
    is_cut: bool = False

    @property
    def is_at_an_end(self) -> bool:
        """The ends of a scale have real signs of their own, such as the word "horrible", which few mediators hold."""
        return self.is_cut and abs(self.labels.mean() - 0.5) > 0.2

    def known(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.labels[rows] != GAP]


@dataclass(frozen=True)
class Part:
    """What is measured by itself: the whole target or, of several labels, one."""

    target: Target
    known: np.ndarray
    """bool [N]. The labels and the outcomes are those rows'."""
    labels: np.ndarray
    outcomes: np.ndarray
    name: str = ""
    column: int | None = None

    def scores(self, scores: np.ndarray) -> np.ndarray:
        """From the whole target's, of the first rows or of all."""
        scores = scores[self.known[: len(scores)]]
        return scores if self.column is None else np.column_stack([1 - scores[:, self.column], scores[:, self.column]])

    def predicted(self, predicted: np.ndarray) -> np.ndarray:
        return predicted[self.known] if self.column is None else predicted[self.known, self.column]


@dataclass(frozen=True)
class Target:
    """A network gives *logits*, the link makes *scores* of them, and a run's decision makes *predictions* of those."""

    names: list[str]

    kind: ClassVar[str] = "classes"
    metric: ClassVar[str] = "auroc"
    tied_to: ClassVar[str] = "the label"
    """What `sides` stand for, in words."""
    cell_figure: ClassVar[str] = "accuracy"
    has_classes: ClassVar[bool] = False
    """Whether a row's outcome is its label."""
    has_threshold: ClassVar[bool] = False
    residual_scale: ClassVar[float] = 1.0
    """Of a student's errors, so that a weight decay restrains it about as it does plain training."""

    @property
    def output_names(self) -> list[str]:
        raise NotImplementedError

    @property
    def outputs(self) -> int:
        return len(self.output_names)

    @property
    def details(self) -> dict[str, Any]:
        """For a manifest, from which `target_of` reads it."""
        own = {name: value for name, value in vars(self).items() if name != "names"}
        return {"classes": self.names} | ({"target": {"kind": self.kind} | own} if own else {})

    @property
    def form(self) -> list[str]:
        """What a run and another dataset must agree on."""
        return [name.casefold() for name in self.output_names]

    @property
    def positive(self) -> str | None:
        """The class to detect, if there is just one."""
        return None

    @property
    def sides(self) -> np.ndarray | None:
        """For each of `names`, the value of a two-valued shortcut that goes with it: 0, 1, or 0.5 for neither."""
        return None

    @property
    def required(self) -> list[str]:
        """The first of `names`: those that training cannot do without."""
        return self.names

    def fitted(self, outcomes: np.ndarray) -> Target:
        """With what it takes from the training rows."""
        return self

    def outcomes(self, rows: pd.DataFrame) -> np.ndarray:
        return rows["label"].to_numpy(np.int64)

    def strata(self, outcomes: np.ndarray) -> np.ndarray:
        """[N]: what splits should share evenly, besides the label."""
        return np.zeros(len(outcomes), int)

    def parts(self, labels: np.ndarray, outcomes: np.ndarray) -> list[Part]:
        return [Part(self, np.ones(len(labels), bool), labels, outcomes)]

    def parts_of(self, rows: pd.DataFrame) -> list[Part]:
        return self.parts(rows["label"].to_numpy(np.int64), self.outcomes(rows))

    def questions(self, outcomes: np.ndarray, logits: np.ndarray) -> list[Question]:
        raise NotImplementedError

    def design(self, outcomes: np.ndarray) -> np.ndarray:
        """[N, P], spanning the constants. What it explains by least squares is what the outcome explains."""
        raise NotImplementedError

    def given(self, outcomes: np.ndarray) -> np.ndarray:
        """For `within`."""
        return outcomes if self.has_classes else self.design(outcomes)

    def as_logits(self, outcomes: np.ndarray, margin: float = LABEL_MARGIN) -> np.ndarray:
        """float32 [N, outputs] of a teacher that only repeats the outcome, with NaN for gaps."""
        raise NotImplementedError

    def centred[Logits: (np.ndarray, Tensor)](self, logits: Logits) -> Logits:
        """Without what changes no score."""
        return logits

    def loss(self, logits: Tensor, outcomes: Tensor, reduction: str = "mean") -> Tensor:
        raise NotImplementedError

    def smoothed_loss(self, logits: Tensor, outcomes: Tensor, smoothing: float) -> Tensor:
        """One whose best logits are finite, even if the rows are separable."""
        return self.loss(logits, outcomes)

    def link(self, logits: np.ndarray) -> np.ndarray:
        """In float64, so that confident scores do not tie at 1."""
        raise NotImplementedError

    def exported(self, logits: Tensor) -> dict[str, Tensor]:
        """The outputs of an ONNX file, the scores first."""
        raise NotImplementedError

    def are_scores(self, outputs: np.ndarray) -> np.ndarray:
        """For each row of another program's outputs, whether they could be scores and not logits."""
        raise NotImplementedError

    def from_outputs(self, outputs: np.ndarray, are_scores: bool) -> np.ndarray:
        """Logits."""
        raise NotImplementedError

    def choose_decision(
        self, logits: np.ndarray, outcomes: np.ndarray, training_outcomes: np.ndarray, sensitivity: float | None
    ) -> dict[str, Any]:
        """What `decide` goes by, from the validation rows."""
        return self.plain_decision

    @property
    def plain_decision(self) -> dict[str, Any]:
        return {"threshold": None, "offsets": None}

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        raise NotImplementedError

    @property
    def score_names(self) -> list[str]:
        """The columns in which `predict` writes them."""
        return [f"p_{name}" for name in self.output_names]

    def predictions(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of `predict`."""
        raise NotImplementedError

    def score_columns(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of an evaluation's `predictions.parquet`."""
        named = zip(self.output_names, scores.T, strict=True)
        return {f"score_{name}": column for name, column in named} | {"prediction": predicted}

    def read_scores(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the predictions from those columns."""
        return table[[f"score_{name}" for name in self.output_names]].to_numpy(), table["prediction"].to_numpy()

    def measure(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The `metric` [R] under each column of `weights` [N, R]."""
        raise NotImplementedError

    def figure(self, scores: np.ndarray, outcomes: np.ndarray) -> float:
        """The `metric` of scores that come with no decision, such as a teacher's."""
        predicted = self.decide(scores, self.plain_decision)
        return self.measure(scores, predicted, outcomes, np.ones((len(scores), 1))).item()

    def balanced(
        self, scores: np.ndarray, predicted: np.ndarray, labels: np.ndarray, outcomes: np.ndarray, settings: np.ndarray
    ) -> float | None:
        """The `metric` with every setting equally common for each label; None if no setting has every label."""
        figures = []
        for part in self.parts(labels, outcomes):
            sizes, own = np.zeros((len(part.target.names), settings.max() + 1)), settings[part.known]
            np.add.at(sizes, (part.labels, own), 1)
            # A setting that lacks a label cannot be made independent of the label.
            weights = sizes.all(0)[own] * sizes.sum(1)[part.labels] / sizes[part.labels, own]
            if weights.any():
                seen = part.scores(scores), part.predicted(predicted), part.outcomes
                figures.append(part.target.measure(*seen, weights[:, None]).item())
        return float(np.mean(figures)) if figures else None

    def shifted(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, cells: Cells, weights: np.ndarray
    ) -> np.ndarray:
        """Of a part: the `metric` [R, S] of each weighting under each shift."""
        raise NotImplementedError

    def figures(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, float]:
        """Of a part, on weighted rows, the `metric` first. What the rows cannot define is NaN."""
        raise NotImplementedError

    def row_figures(self, predicted: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Of a part: [N], whose mean is the `cell_figure`."""
        return (predicted == outcomes).astype(float)

    def calibration(self, scores: np.ndarray, outcomes: np.ndarray) -> pd.DataFrame:
        """What was said and what was seen, under the names of their axes."""
        raise NotImplementedError

    def mistakes(self, scores: np.ndarray, outcomes: np.ndarray, count: int) -> dict[int, str]:
        """The rows of the worst ones, each in words."""
        raise NotImplementedError


@dataclass(frozen=True)
class Cells:
    labels: np.ndarray
    settings: np.ndarray
    """[N] indices, as the labels are."""
    shifts: np.ndarray
    """P(setting | label), [shifts, labels, settings]."""


def within(values: np.ndarray, given: np.ndarray, fit: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`values` [N, K], less what is expected of them `given` classes [N] or a design [N, P], by the rows `fit`."""
    if given.ndim == 2:
        return values - given @ np.linalg.lstsq(given[fit], values[fit], rcond=1e-6)[0]
    return values - pd.DataFrame(values[fit]).groupby(given[fit]).mean().reindex(given).to_numpy()


def cuts(values: np.ndarray) -> list[Any]:
    """A few values that have many of the others above them and many not, from the one that halves them best."""
    distinct, counts = np.unique(values, return_counts=True)
    shares = (counts.cumsum() / len(values))[: max(1, len(distinct) - 1)]
    order = np.argsort(abs(shares - 0.5), kind="stable")
    inner = order[abs(shares[order] - 0.5) <= 0.4]
    if len(inner) > MOST_CUTS:
        inner = pd.unique(abs(shares - np.array([[0.5], [0.25], [0.75]])).argmin(1))
    return distinct[inner if len(inner) else order[:1]].tolist()


def two_sided(logits: np.ndarray) -> np.ndarray:
    """From [N] to two classes' [N, 2]."""
    return np.column_stack([-logits / 2, logits / 2])
