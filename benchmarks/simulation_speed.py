"""Times the simulation's kernel ridge against scikit-learn's GridSearchCV over KernelRidge, on one core each.

Usage: python benchmarks/simulation_speed.py [--dims 10] [--repeats 3]
"""

import argparse
import time
from statistics import median

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from tipmi_cli.simulation.methods import DEGREE, FOLDS, PENALTIES, Ridge, draw, rmse_by_method


class GridSearch:
    """The same folds, penalties and kernel, refitted for each."""

    def __init__(self, inputs):
        self.inputs = inputs

    def fit(self, targets):
        model = KernelRidge(kernel="poly", degree=DEGREE)
        search = GridSearchCV(model, {"alpha": PENALTIES}, cv=FOLDS, scoring="neg_mean_squared_error")
        return search.fit(self.inputs, targets)


def one_fit(train, test, learner):
    return learner(train.inputs).fit(train.labels).predict(test.inputs)


def one_repeat(train, test, learner):
    return np.array(list(rmse_by_method(train, test, learner).values()))


def compare(job, samples):
    seconds, results = {}, {}
    for learner in (Ridge, GridSearch):
        seconds[learner], results[learner] = [], []
        for train, test in samples:
            started = time.perf_counter()
            results[learner].append(job(train, test, learner))
            seconds[learner].append(time.perf_counter() - started)
    ours, theirs = median(seconds[Ridge]), median(seconds[GridSearch])
    difference = np.abs(np.subtract(results[Ridge], results[GridSearch])).max()
    print(
        f"{job.__name__}: {ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f}x (median of {len(samples)}); "
        f"the results differ by at most {difference:.1e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with threadpool_limits(1):
        for job in (one_fit, one_repeat):
            compare(job, [draw(options.dims, 0, repeat) for repeat in range(options.repeats)])
