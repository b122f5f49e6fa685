"""The bilinear AUROC and its bootstrap, against scikit-learn and against shifts drawn at random."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from tipmi_cli.metrics import bootstrap
from tipmi_cli.targets.auroc import shifted_aurocs
from tipmi_cli.targets.classes import classes_of


def balanced_auroc(probabilities, labels, settings):
    return classes_of(["no", "yes"]).balanced(probabilities, labels, labels, labels, settings)


def classification_figures(probabilities, *rest):
    return classes_of([str(label) for label in range(probabilities.shape[1])]).figures(probabilities, *rest)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(classes=st.integers(2, 4), count=st.integers(1, 4), seed=st.integers(0, 10**6))
def test_any_shift_equals_a_weighted_auroc(classes, count, seed):
    random = np.random.default_rng(seed)
    cells = np.concatenate([np.arange(classes * count), random.integers(classes * count, size=60)])
    labels, setting = np.divmod(cells, count)
    probabilities = random.random((len(cells), classes)).round(1)  # many ties
    shift = random.dirichlet(np.ones(count), classes)
    counts = random.integers(1, 4, len(cells)).astype(float)

    weights = counts * shift[labels, setting] / np.bincount(cells, counts)[cells] * np.bincount(labels, counts)[labels]
    positives = [1] if classes == 2 else range(classes)
    expected = np.mean([roc_auc_score(labels == c, probabilities[:, c], sample_weight=weights) for c in positives])
    for copies in (1, 4):  # fewer shifts than settings take another route
        found = shifted_aurocs(probabilities, labels, setting, np.stack([shift] * copies), counts[:, None])
        np.testing.assert_allclose(found, expected)


def test_only_shifts_that_weigh_an_empty_cell_are_undefined():
    labels, setting = np.array([0, 0, 1]), np.array([0, 1, 1])
    probabilities = np.array([[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]])
    shifts = np.array([[[0.75, 0.25], [0, 1]], [[0.5, 0.5], [0.5, 0.5]]])
    aurocs = shifted_aurocs(probabilities, labels, setting, shifts, np.ones((3, 1)))
    np.testing.assert_allclose(aurocs, [[0.75, np.nan]])


@pytest.mark.parametrize("classes", [2, 3])
def test_one_class_has_no_auroc(classes):
    labels, shift = np.ones(4, int), np.ones((1, classes, 1))
    assert np.isnan(shifted_aurocs(np.full((4, classes), 0.5), labels, 0 * labels, shift, np.ones((4, 1)))).all()


def test_resamples_keep_groups_whole_whatever_the_block_size(monkeypatch):
    groups = np.array([0, 1, 1, 2, 0, 3])
    whole = np.hstack(list(bootstrap.group_weights(groups, 50)))
    monkeypatch.setattr(bootstrap, "WEIGHTS_PER_BLOCK", 20)
    np.testing.assert_array_equal(np.hstack(list(bootstrap.group_weights(groups, 50))), whole)
    assert whole.shape == (6, 51) and (whole[:, 0] == 1).all() and whole[:, 1:].std() > 0
    assert (whole[0] == whole[4]).all() and (whole[1] == whole[2]).all() and (whole[[0, 1, 3, 5]].sum(0) == 4).all()


def test_intervals_cover_the_true_auroc_when_rows_come_in_groups():
    random, covered = np.random.default_rng(0), 0
    groups = np.repeat(np.arange(80), 4)
    labels = groups % 2
    for _ in range(60):
        scores = labels + random.normal(size=80)[groups]
        weights = np.hstack(list(bootstrap.group_weights(groups, 200)))
        draws = shifted_aurocs(np.stack([-scores, scores], 1), labels, 0 * labels, np.ones((1, 2, 1)), weights)
        _, low, high = bootstrap.interval(draws[:, 0])
        covered += low <= 0.7602 <= high  # the normal distribution function at 1 / sqrt(2)
    assert covered >= 52


def test_figures_by_hand():
    scores, labels = np.array([0.25, 0.25, 0.75, 0.75]), np.array([0, 1, 1, 1])
    probabilities = np.stack([1 - scores, scores], 1)
    figures = classification_figures(probabilities, (scores > 0.5).astype(int), labels, np.array([1, 2, 1, 1.0]))
    assert (figures["sensitivity"], figures["specificity"], figures["accuracy"]) == (0.5, 1, 0.6)
    assert figures["brier"] == pytest.approx((3 * 0.25**2 + 2 * 0.75**2) / 5)
    figures = classification_figures(probabilities, labels, labels, np.array([3, 1, 1, 1.0]))
    assert figures["calibration_error"] == pytest.approx(0.5 / 6)


def test_figures_beyond_two_classes_are_means_over_the_classes_present():
    random = np.random.default_rng(0)
    labels, weights = random.choice([0, 1, 3], 200, p=[0.6, 0.3, 0.1]), random.random(200)
    probabilities = random.dirichlet(np.ones(4), 200) * 0.8 + 0.2 * np.eye(4)[labels]
    predicted, present = probabilities.argmax(1), [0, 1, 3]
    figures = classification_figures(probabilities, predicted, labels, weights)
    for name, metric in (("auroc", roc_auc_score), ("auprc", average_precision_score)):
        each = [metric(labels == c, probabilities[:, c], sample_weight=weights) for c in present]
        assert figures[name] == pytest.approx(np.mean(each))
    assert figures["macro_f1"] == pytest.approx(
        f1_score(labels, predicted, labels=present, average="macro", sample_weight=weights)
    )


def test_an_interval_holds_the_middle_95_percent_of_the_resamples():
    assert bootstrap.interval(np.r_[7, np.linspace(0, 1, 1001)]) == pytest.approx((7, 0.025, 0.975))
    assert np.isnan(bootstrap.interval(np.r_[7, 1, 2, [np.nan] * 3])[1:]).all()


def test_the_balanced_auroc_gives_a_shortcut_nothing():
    labels = np.repeat([0, 1], 50)
    settings = np.r_[[0] * 40, [1] * 5, [2] * 5, [0] * 5, [1] * 45]  # only one class has the last
    shortcut = np.stack([settings != 1, settings == 1], axis=1).astype(float)
    assert balanced_auroc(shortcut, labels, settings) == pytest.approx(0.5)
    assert balanced_auroc(np.eye(2)[labels], labels, settings) == pytest.approx(1)
    assert balanced_auroc(shortcut, labels, labels) is None


def test_no_figure_holds_a_matrix_of_the_classes():
    classes, labels = 5000, np.arange(40) % 20
    probabilities = np.random.default_rng(0).dirichlet(np.ones(classes), 40)
    tracemalloc.start()
    classification_figures(probabilities, labels, labels, np.ones(40))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < classes**2


def test_the_auroc_searches_each_classs_scores_a_few_times(monkeypatch):
    classes, searches, search = 200, [], np.searchsorted
    labels = np.arange(600) % classes
    probabilities = np.random.default_rng(0).dirichlet(np.ones(classes), 600)
    expected = roc_auc_score(labels, probabilities, multi_class="ovr")
    monkeypatch.setattr(np, "searchsorted", lambda *given: searches.append(1) or search(*given))
    found = shifted_aurocs(probabilities, labels, 0 * labels, np.ones((1, classes, 1)), np.ones((600, 1)))
    assert found.item() == pytest.approx(expected) and len(searches) <= 4 * classes


def test_calibration_beyond_two_classes_is_of_the_likeliest():
    probabilities = np.array([[0.75, 0.15, 0.1]] * 4)
    labels = np.array([0, 0, 1, 2])
    assert classification_figures(probabilities, labels, labels, np.ones(4))["calibration_error"] == pytest.approx(0.25)
