"""A number, such as an age or a width. A network gives it in standard deviations from the training rows' mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tipmi_cli.targets.agreement import r_squared, terms, under_shifts, weighted
from tipmi_cli.targets.base import LABEL_MARGIN, OUTCOME_PREFIX, Cells, Question, Target, cuts, two_sided

if TYPE_CHECKING:
    from torch import Tensor


STEPS = 4
STRATA = 8


@dataclass(frozen=True)
class Number(Target):
    """Its labels are the lower and the upper half."""

    column: str
    unit: str = ""
    mean: float = 0.0
    scale: float = 1.0

    kind = "number"
    metric = "r2"
    tied_to = "the number's half"
    cell_figure = "mae"
    residual_scale = 0.5**0.5

    def __str__(self) -> str:
        return f"A number: {self.column}" + f", in {self.unit}" * bool(self.unit)

    @property
    def output_names(self) -> list[str]:
        return [self.column]

    @property
    def form(self) -> list[str]:
        return [self.unit] * bool(self.unit)

    @property
    def sides(self) -> np.ndarray:
        return np.array([0.0, 1.0])

    def fitted(self, outcomes: np.ndarray) -> Number:
        return replace(self, mean=float(outcomes.mean()), scale=float(outcomes.std() or 1)) if len(outcomes) else self

    def outcomes(self, rows: pd.DataFrame) -> np.ndarray:
        return rows[OUTCOME_PREFIX + self.column].to_numpy(float)

    def strata(self, outcomes: np.ndarray) -> np.ndarray:
        return _steps(outcomes, STRATA)

    def questions(self, outcomes: np.ndarray, logits: np.ndarray) -> list[Question]:
        teacher, others = two_sided(logits[:, 0]), np.zeros((len(outcomes), 0))
        return [Question(*divided(outcomes, cut), teacher, others, is_cut=True) for cut in cuts(outcomes)]

    def design(self, outcomes: np.ndarray) -> np.ndarray:
        """A slope, and a step at each quartile."""
        return np.hstack([np.eye(STEPS)[_steps(outcomes, STEPS)], self.as_logits(outcomes)])

    def as_logits(self, outcomes: np.ndarray, margin: float = LABEL_MARGIN) -> np.ndarray:
        return self.from_outputs(outcomes[:, None], True).astype(np.float32)

    def loss(self, logits: Tensor, outcomes: Tensor, reduction: str = "mean") -> Tensor:
        losses = (logits[:, 0] - ((outcomes - self.mean) / self.scale).to(logits.dtype)).square() / 2
        return losses.mean() if reduction == "mean" else losses

    def link(self, logits: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * logits.astype(np.float64)

    def exported(self, logits: Tensor) -> dict[str, Tensor]:
        return {"prediction": self.mean + self.scale * logits}

    def are_scores(self, outputs: np.ndarray) -> np.ndarray:
        return np.isfinite(outputs).all(1)

    def from_outputs(self, outputs: np.ndarray, are_scores: bool) -> np.ndarray:
        return (outputs.astype(float) - self.mean) / self.scale

    def decide(self, scores: np.ndarray, decision: Mapping[str, Any]) -> np.ndarray:
        return scores[:, 0]

    @property
    def score_names(self) -> list[str]:
        return ["prediction"]

    def predictions(self, scores: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
        return {"prediction": predicted}

    score_columns = predictions

    def read_scores(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return table[["prediction"]].to_numpy(), table["prediction"].to_numpy()

    def measure(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return weighted(r_squared, terms(predicted, outcomes), weights)

    def shifted(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, cells: Cells, weights: np.ndarray
    ) -> np.ndarray:
        return under_shifts(r_squared, terms(predicted, outcomes), cells, weights)

    def figures(
        self, scores: np.ndarray, predicted: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, float]:
        errors = predicted - outcomes
        absolute, squared, bias = np.average([abs(errors), errors**2, errors], axis=1, weights=weights).tolist()
        explained = self.measure(scores, predicted, outcomes, weights[:, None]).item()
        return {"r2": explained, "mae": absolute, "rmse": squared**0.5, "bias": bias}

    def row_figures(self, predicted: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        return abs(predicted - outcomes)

    def calibration(self, scores: np.ndarray, outcomes: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({f"Predicted {self.column}": scores[:, 0], f"Mean true {self.column}": outcomes})

    def mistakes(self, scores: np.ndarray, outcomes: np.ndarray, count: int) -> dict[int, str]:
        rows = np.argsort(-abs(scores[:, 0] - outcomes), kind="stable")[:count]
        return {at: f"{outcomes[at]:.5g}, called {scores[at, 0]:.5g}" for at in rows}


def divided(values: np.ndarray, cut: float) -> tuple[list[str], np.ndarray]:
    """The two sides' names, and each row's side."""
    return [f"up to {cut:g}", f"over {cut:g}"], (values > cut).astype(int)


def _steps(values: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count, method="lower"), values)
