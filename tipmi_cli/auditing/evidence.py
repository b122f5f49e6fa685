"""What an audit knows of its rows before it looks at any run: inputs, features, and the mediator's opinion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tipmi_cli.auditing.spec import AuditSpec
from tipmi_cli.data.dataset import Dataset
from tipmi_cli.data.graph import Graph
from tipmi_cli.errors import UserError
from tipmi_cli.methods.plus.mixture import FOLDS, components, folds_of
from tipmi_cli.methods.plus.shortcuts import plain_features
from tipmi_cli.methods.plus.suspects import strongest_gaps
from tipmi_cli.methods.plus.witness import witness_logits
from tipmi_cli.methods.soft_labels import assemble, choose_teacher, mean_logits
from tipmi_cli.modalities.values import Numbers, Values
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.models.factory import frozen_body
from tipmi_cli.models.frozen import Frozen
from tipmi_cli.models.hub import BUILT_IN
from tipmi_cli.targets.base import Question, Target
from tipmi_cli.training.recipes import Shape, recipe_values


@dataclass(frozen=True)
class Evidence:
    """Its rows are the training rows, the validation rows and, only if they are asked for, the test rows."""

    graph: Graph
    spec: AuditSpec

    @property
    def dataset(self) -> Dataset:
        return self.graph.dataset

    @cached_property
    def positions(self) -> np.ndarray:
        return np.concatenate([self.dataset.select(split) for split in dict.fromkeys(["train", "val", self.spec.on])])

    def split(self, *names: str) -> np.ndarray:
        return np.flatnonzero(self.dataset.rows["split"].iloc[self.positions].isin(names))

    @cached_property
    def studied(self) -> np.ndarray:
        """The rows that anything is fitted to."""
        return self.split("train", "val")

    @cached_property
    def labels(self) -> np.ndarray:
        return self.dataset.rows["label"].to_numpy(int)[self.positions]

    @property
    def target(self) -> Target:
        return self.dataset.target

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.dataset.outcomes[self.positions]

    @cached_property
    def stated(self) -> np.ndarray:
        """The outcomes as logits [N, outputs], with 0 for gaps, at the logistic curve's slope in its middle."""
        return np.nan_to_num(self.target.as_logits(self.outcomes, 2)).astype(float)

    @cached_property
    def conditions(self) -> np.ndarray:
        """[N, P]: what the outcome says beyond the label."""
        return np.zeros((len(self.labels), 0)) if self.target.has_classes else self.target.design(self.outcomes)

    @cached_property
    def groups(self) -> np.ndarray:
        return self.dataset.rows["group"].factorize()[0][self.positions]

    @cached_property
    def inputs(self) -> Values:
        return self.dataset.inputs(self.positions)

    @cached_property
    def has_mediator(self) -> np.ndarray:
        return self.dataset.has_part()[self.positions]

    @cached_property
    def masks(self) -> Values | None:
        """Or rationales."""
        return self.dataset.marks(self.positions)

    @cached_property
    def compute(self) -> Compute:
        return choose_compute(self.spec.device, self.spec.precision, ["mlp"] * isinstance(self.inputs, Numbers))

    @cached_property
    def teacher_name(self) -> str | None:
        names = [path.name for path in self.graph.workspace.teachers()]
        if self.spec.teacher or len(names) == 1 or "default" in names:
            name = choose_teacher(self.graph.workspace, self.spec.teacher)
            return name if self.spec.teacher or self.graph.of_teacher(name).usable else None
        return None

    @cached_property
    def teacher(self) -> np.ndarray:
        """Logits [N, outputs], NaN where there are none."""
        if self.teacher_name is None:
            return np.full((len(self.positions), self.dataset.target.outputs), np.nan)
        logits, test = assemble(self.graph, self.teacher_name).logits[self.positions], self.split("test")
        folds = self.graph.workspace.folds(self.teacher_name)
        logits[test] = mean_logits(folds, self.dataset, self.positions[test], self.compute)
        return self.target.centred(logits)

    @cached_property
    def asked(self) -> list[tuple[Question, np.ndarray]]:
        """The target's questions, each with its witness."""
        questions = self.target.questions(self.outcomes, self.teacher)
        return [(it, witness_logits(self.masks, self.has_mediator, it, self.studied)) for it in questions]

    @cached_property
    def witness(self) -> np.ndarray:
        return np.hstack([witness for _, witness in self.asked])

    def closest(self, columns: np.ndarray) -> tuple[Question, np.ndarray]:
        """The one of `asked` whose classes these `columns` [N, K] tell apart best."""
        filled = np.nan_to_num(columns - np.nanmean(columns, axis=0))
        gaps = strongest_gaps(filled, [question for question, _ in self.asked], self.studied)
        return self.asked[gaps.max(1).argmax()]

    @cached_property
    def body(self) -> Frozen | None:
        """The standard recipe's frozen model, so that its features are shared with training."""
        shape = Shape.of(self.dataset, len(self.studied), self.compute.device.type == "cuda")
        chosen = recipe_values("standard", shape, model=self.spec.model, tune="head")
        if self.spec.model and (isinstance(self.inputs, Numbers) or self.spec.model in BUILT_IN):
            raise UserError("--model names a pretrained model of images or text, which does not apply: leave it out.")
        if chosen["model"] in BUILT_IN or not self.spec.find or isinstance(self.inputs, Numbers):
            return None
        studied = self.inputs.subset(self.studied)
        return frozen_body(chosen["model"], studied, chosen.get("max_length"), chosen["resolution"], self.compute)

    def layers_of(self, values: Values) -> list[np.ndarray]:
        return [plain_features(values)] if self.body is None else self.body.layers(values, self.compute)

    @cached_property
    def layers(self) -> list[np.ndarray]:
        return self.layers_of(self.inputs)

    def plain_scores(self, rows: np.ndarray, altered: Values | None = None) -> np.ndarray:
        """A linear model's, which stands in for plain training: for the `rows`, or for `altered` versions of them."""
        features = np.hstack(self.layers)
        scored = features[rows] if altered is None else np.hstack(self.layers_of(altered))
        fit = self.studied
        return self.target.centred(
            held_out_scores(features[fit], self.stated[fit], self.groups[fit], scored, self.groups[rows])
        )


def held_out_scores(
    features: np.ndarray, stated: np.ndarray, groups: np.ndarray, scored: np.ndarray, scored_groups: np.ndarray
) -> np.ndarray:
    """Logits for the features `scored`, each by a regression on the `stated` ones that has not met its group."""
    from sklearn.linear_model import Ridge

    both = components(np.vstack([features, scored]), np.arange(len(features)))
    features, scored = np.split(both / np.sqrt(both[: len(features)].var(0).sum() + 1e-12), [len(features)])
    folds, scored_folds = np.split(folds_of(np.concatenate([groups, scored_groups])), [len(groups)])
    scores = np.tile(stated.mean(0), (len(scored), 1))
    for fold in range(FOLDS):
        if (own := scored_folds == fold).any() and (fit := folds != fold).any():
            scores[own] = Ridge().fit(features[fit], stated[fit]).predict(scored[own]).reshape(own.sum(), -1)
    return scores
