"""L2, TIPMI and MBM as kernel ridge regressions."""

from collections.abc import Callable

import numpy as np

from tipmi_cli.simulation.generator import Sample
from tipmi_cli.simulation.ridge import Ridge, fold_slices

METHODS = ("l2", "tipmi", "mbm")
type Learner = Callable[[np.ndarray], Ridge]
"""From inputs to something that can `fit` targets to them."""


def soft_labels(train: Sample, learner: Learner) -> np.ndarray:
    """Each fold's predictions from a teacher that was fitted, and had its penalty chosen, without that fold."""
    parts = []
    for fold in fold_slices(len(train.labels)):
        teacher = learner(np.delete(train.mediators, fold, axis=0)).fit(np.delete(train.labels, fold, axis=0))
        parts.append(teacher.predict(train.mediators[fold]))
    return np.concatenate(parts)


def rmse_by_method(train: Sample, test: Sample, learner: Learner) -> dict[str, float]:
    from_inputs = learner(train.inputs)
    mediator_model = from_inputs.fit(train.mediators)
    # Appendix E: the target model trains on predicted mediators.
    target_model = learner(mediator_model.predict(train.inputs)).fit(train.labels)
    predictions = {
        "l2": from_inputs.fit(train.labels).predict(test.inputs),
        "tipmi": from_inputs.fit(soft_labels(train, learner)).predict(test.inputs),
        "mbm": target_model.predict(mediator_model.predict(test.inputs)),
    }
    return {method: float(np.sqrt(np.mean((predictions[method] - test.labels) ** 2))) for method in METHODS}
