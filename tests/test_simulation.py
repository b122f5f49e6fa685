import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from tipmi_cli.simulation import experiment, methods
from tipmi_cli.simulation.experiment import format_table, quartiles
from tipmi_cli.simulation.methods import Ridge, draw, rmse_by_method, soft_labels


@pytest.fixture
def few_rows(monkeypatch):
    monkeypatch.setattr(methods, "TRAIN_ROWS", 63)


def correlation(left, right):
    return np.corrcoef(left.ravel(), right.ravel())[0, 1]


@pytest.mark.parametrize(("dims", "scaled"), [(1, True), (5, True), (50, True), (20, False)])
def test_a_fixed_penalty_matches_scikit_learn(dims, scaled):
    train, test = draw(dims, seed=0, repeat=0)
    ours = Ridge(train.inputs, scaled, np.array([1.0])).fit(train.mediators)
    theirs = KernelRidge(alpha=1, kernel="poly", degree=5, gamma=None if scaled else 1)
    theirs.fit(train.inputs, train.mediators)
    np.testing.assert_allclose(ours.predict(test.inputs), theirs.predict(test.inputs), rtol=0, atol=1e-6)


def test_selection_matches_a_grid_search_with_uneven_folds(few_rows):
    train, _ = draw(3, seed=0, repeat=1)
    penalties = np.logspace(-1, 5, 7)
    search = GridSearchCV(KernelRidge(kernel="poly", degree=5), {"alpha": penalties}, scoring="neg_mean_squared_error")
    search.fit(train.inputs, train.mediators)
    ridge = Ridge(train.inputs, penalties=penalties)
    errors = ridge._errors(ridge._coefficients(train.mediators))
    np.testing.assert_allclose(errors, -search.cv_results_["mean_test_score"], 1e-6)
    assert ridge.fit(train.mediators).penalty == search.best_params_["alpha"]


@pytest.mark.parametrize("repeat", range(5))
def test_the_shortcut_turns_against_the_label_at_test_but_enters_the_input_as_before(repeat):
    train, test = draw(4, seed=0, repeat=repeat, weights="uniform")
    assert (train.inputs.shape, test.mediators.shape) == ((500, 5), (100, 5))
    assert correlation(train.shortcut, train.labels) > 0.5
    assert correlation(test.shortcut, test.labels) < -0.5
    for sample in (train, test):
        assert correlation(sample.shortcut, sample.inputs[:, 1]) > 0.3
        assert abs(correlation(sample.shortcut, sample.mediators[:, 0])) < 0.3


def test_the_sign_changes_under_the_default_weights_too():
    pairs = [[correlation(part.shortcut, part.labels) for part in draw(1, 0, repeat)] for repeat in range(40)]
    # A weight near zero leaves a correlation that 100 test rows cannot tell from none.
    clear = [(train, test) for train, test in pairs if abs(train) > 0.4]
    assert {np.sign(train) for train, _ in clear} == {-1, 1}
    assert all(train * test < 0 for train, test in clear)


def test_the_literal_shift_flips_the_input_too_and_so_spares_l2():
    (train, shifted), (same, literal) = (draw(4, 0, 0, "uniform", shift) for shift in ("label", "literal"))
    np.testing.assert_array_equal(train.inputs, same.inputs)
    np.testing.assert_array_equal(shifted.labels, literal.labels)
    assert correlation(literal.shortcut, literal.inputs[:, 1]) < -0.3
    learner = partial(Ridge, penalties=np.logspace(0, 6, 7))
    assert rmse_by_method(train, literal, learner)["l2"] < 0.6 * rmse_by_method(train, shifted, learner)["l2"]


def test_more_dimensions_extend_the_same_draw():
    (narrow, _), (wide, _) = draw(2, 0, 3), draw(7, 0, 3)
    np.testing.assert_array_equal(narrow.inputs, wide.inputs[:, :3])
    np.testing.assert_array_equal(narrow.labels, wide.labels)


def test_a_soft_label_owes_nothing_to_its_own_fold(few_rows):
    train, _ = draw(2, 0, 0)
    spoiled = train.labels.copy()
    spoiled[:13] += 100
    before, after = soft_labels(train, Ridge), soft_labels(replace(train, labels=spoiled), Ridge)
    np.testing.assert_array_equal(before[:13], after[:13])
    assert not np.allclose(before[13:], after[13:])


def test_tipmi_resists_a_strong_shortcut_that_l2_follows():
    errors = rmse_by_method(*draw(10, 0, 0, "uniform"), partial(Ridge, penalties=np.logspace(0, 6, 7)))
    assert errors["tipmi"] < 0.8 * errors["l2"]


def test_the_table_shows_medians_and_quartiles():
    rows = [(2, method, scale * at) for scale, method in enumerate(["l2", "tipmi", "mbm"], 1) for at in range(5)]
    table = format_table(quartiles(pd.DataFrame(rows, columns=["dims", "method", "rmse"])))
    assert " ".join(table.splitlines()[-1].split()) == "2 2.00 (1.00-3.00) 4.00 (2.00-6.00) 6.00 (3.00-9.00)"


def test_the_command_resumes_then_rests_then_guards_its_results(tipmi, tmp_path, few_rows, monkeypatch):
    arguments = ("simulate", "--dims", "3,0", "--repeats", 2)
    whole = tipmi(*arguments, "--work", "whole")
    drawn, failing = [], {3}

    def watched(dims, *others):
        if dims in failing:
            raise RuntimeError("interrupted")
        drawn.append(dims)
        return draw(dims, *others)

    monkeypatch.setattr(experiment, "draw", watched)
    with pytest.raises(RuntimeError, match="interrupted"):
        tipmi(*arguments)
    folder = tmp_path / "tipmi-work" / "simulation"
    assert not folder.exists()
    failing.clear()
    assert tipmi(*arguments).out == whole.out
    assert "up to date" in tipmi(*arguments).err
    assert drawn == [0, 0, 3, 3]
    results = pd.read_csv(folder / "results.csv")
    assert list(results) == ["dims", "repeat", "method", "rmse"]
    assert len(results) == 12
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert "--force" in tipmi(*arguments, "--kernel", "unscaled", status=2).err
    assert tipmi(*arguments, "--kernel", "unscaled", "--force").out != whole.out
    assert "shift" not in (tmp_path / "whole/simulation/manifest.json").read_text()
    assert tipmi(*arguments, "--shift", "literal", "--force").out != whole.out


@pytest.mark.parametrize("dims", ["", "1;2", "1.5", "-1", "100000"])
def test_bad_dimensions_are_refused(tipmi, dims):
    assert "--dims" in tipmi("simulate", f"--dims={dims}", status=2).err


def test_the_simulation_needs_no_torch():
    script = "import sys, tipmi_cli.simulation.experiment; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
