"""Each formula against a version written with loops."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from toy import baseline_spec, training_data

from tipmi_cli.methods.baselines.dfr import refit
from tipmi_cli.methods.baselines.gdro import GroupDro
from tipmi_cli.methods.baselines.irm import Irm
from tipmi_cli.methods.baselines.jtt import Upsampled
from tipmi_cli.methods.baselines.mcpm import Mcpm
from tipmi_cli.methods.baselines.scpm import ScaledScpm, Scpm
from tipmi_cli.methods.losses import LogitMatching
from tipmi_cli.methods.mbm import dice, known_error
from tipmi_cli.methods.method import embed_mediators, find_method
from tipmi_cli.methods.plus.within_class import WithinClass
from tipmi_cli.metrics.kernels import kci_statistic
from tipmi_cli.metrics.rouge import rouge_1
from tipmi_cli.modalities.values import Numbers
from tipmi_cli.targets.auroc import chance_deviation, macro_auroc
from tipmi_cli.targets.classes import choose_threshold, classes_of
from tipmi_cli.training.trainer import Trainer

N = 40
RANDOM = np.random.default_rng(0)
Y, V = np.arange(N) % 2, (RANDOM.random(N) < 0.35).astype(np.int64)
EVERYONE = np.arange(N)
DATA = training_data(np.zeros((N, 1)), Y, V, N)
LOGITS, FEATURES = (torch.tensor(RANDOM.normal(size=(N, width)), dtype=torch.float32) for width in (2, 5))
BATCHES = {
    "every group": EVERYONE,
    "a group absent": np.flatnonzero((Y == 0) | (V == 0)),
    "a group of one": np.append(np.flatnonzero((Y == 0) | (V == 0)), np.flatnonzero((Y == 1) & (V == 1))[0]),
    "one class": np.flatnonzero(Y == 1),
    "two rows": EVERYONE[:2],
}
each_batch = pytest.mark.parametrize("rows", BATCHES.values(), ids=BATCHES)


def risk(rows, scale=1.0):
    return cross_entropy(LOGITS[rows] * scale, torch.tensor(Y[rows]))


def loss_of(objective, rows, outputs=LOGITS):
    """The loss, once its gradient is seen to be finite."""
    outputs = outputs[rows].clone().requires_grad_()
    loss = objective.loss(outputs, torch.tensor(rows))
    assert torch.autograd.grad(loss, outputs)[0].isfinite().all()
    return loss.item()


@each_batch
def test_group_dro(rows):
    objective = GroupDro(DATA, baseline_spec("gdro", eta=0.5, adjustment=2))
    groups = [(y == Y) & (v == V) for y in (0, 1) for v in (0, 1)]
    losses = [risk(rows[group[rows]]).item() if group[rows].any() else 0 for group in groups]
    q = [0.25] * 4
    for _ in range(3):
        q = [q[g] * math.exp(0.5 * (losses[g] + 2 / math.sqrt(groups[g].sum()))) for g in range(4)]
        q = [weight / sum(q) for weight in q]
        assert loss_of(objective, rows) == pytest.approx(np.dot(q, losses), rel=1e-5)
    assert not objective.log_q.requires_grad


def test_group_dro_samples_the_groups_equally():
    objective, generator = GroupDro(DATA, baseline_spec("gdro")), torch.Generator().manual_seed(0)
    drawn = torch.cat([objective.sample(torch.arange(N), generator) for _ in range(200)])
    assert np.bincount(DATA.cells[drawn]) / len(drawn) == pytest.approx([0.25] * 4, abs=0.02)


@each_batch
@pytest.mark.parametrize("environments", ["shortcut-label", "shortcut"])
def test_irm(rows, environments):
    names = (V + 2 * Y if environments == "shortcut-label" else V)[rows]
    parts = [rows[names == name] for name in np.unique(names)]
    w = torch.tensor(1.0, requires_grad=True)
    products = [
        math.prod(torch.autograd.grad(risk(half, w), w)[0].item() for half in (part[0::2], part[1::2]))
        for part in parts
        if len(part) > 1
    ]
    mean_risk = np.mean([risk(part).item() for part in parts])
    objective = Irm(DATA, baseline_spec("irm", alpha=3, environments=environments))
    assert loss_of(objective, rows) == pytest.approx(mean_risk, rel=1e-5)
    objective.progress = 0.5
    assert loss_of(objective, rows) == pytest.approx((mean_risk + 3 * np.mean(products or [0])) / 3, rel=1e-4)


@each_batch
@pytest.mark.parametrize("marginal", [False, True])
def test_scpm(rows, marginal):
    def mean_kernel(first, second):
        return np.mean([math.exp(-(FEATURES[i] - FEATURES[j]).square().sum() / 8) for i in first for j in second])

    def mmd(own):
        first, second = own[V[own] == 0], own[V[own] == 1]
        if not len(first) or not len(second):
            return 0
        return mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second)

    penalty = mmd(rows) if marginal else sum((y == Y).mean() * mmd(rows[Y[rows] == y]) for y in (0, 1))
    objective = Scpm(DATA, baseline_spec("scpm", alpha=4, sigma=2, marginal=marginal))
    outputs = torch.cat([LOGITS, FEATURES], dim=1)
    assert loss_of(objective, rows, outputs) == pytest.approx(risk(rows).item() + 4 * penalty, rel=1e-4)


@each_batch
@pytest.mark.parametrize("on", ["features", "log-probabilities"])
def test_scaled_scpm(rows, on):
    def plain_penalty(points, slack):
        points = 10 * points / (torch.cdist(points[rows], points[rows]).square().mean() + slack).sqrt()
        return loss_of(Scpm(DATA, baseline_spec("scpm")), rows, torch.cat([LOGITS, points], dim=1)) - risk(rows).item()

    penalty = plain_penalty(LOGITS - LOGITS.mean(1, keepdim=True), 1) + (on == "features") * plain_penalty(FEATURES, 0)
    loss = loss_of(ScaledScpm(DATA, baseline_spec("scpm", on=on)), rows, torch.cat([LOGITS, FEATURES], dim=1))
    assert loss == pytest.approx(risk(rows).item() + penalty, rel=1e-4)


def naive_kci(f, y, m):
    from scipy.spatial.distance import pdist, squareform
    from scipy.stats import zscore

    def gram(points, reference):
        median, centring = np.median([d for d in pdist(reference) if d > 0]), np.eye(len(points)) - 1 / len(points)
        return centring @ np.exp(-(squareform(pdist(points)) ** 2) / (4 * median**2)) @ centring

    f, y, m = (np.asarray(part, float) for part in (f, y, m))
    y, m = zscore(y, ddof=1), zscore(m, ddof=1) / m.shape[1] ** 0.5
    residual = np.linalg.inv(gram(m, m) + 1e-3 * len(m) * np.eye(len(m)))
    joint = gram(np.hstack([f / np.sqrt(1 + f.var(ddof=1)), m / 2]), np.hstack([zscore(f, ddof=1), m / 2]))
    left, right = residual @ joint @ residual, residual @ gram(y, y) @ residual
    return np.trace(left @ right) / (np.trace(left + 0.05 * residual @ residual) * np.trace(right))


@each_batch
def test_mcpm(rows):
    loss = loss_of(Mcpm(DATA, FEATURES[:, :2], 5), rows)
    varied = len(set(Y[rows])) > 1
    statistic = naive_kci((LOGITS[:, 1:] - LOGITS[:, :1])[rows] / 2, Y[rows, None], FEATURES[rows, :2]) if varied else 0
    assert loss == pytest.approx(risk(rows).item() + 5 * statistic * len(rows) / 256, rel=2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 2e-4), (torch.float32, 5e-3)])
def test_kci_agrees_with_causal_learn(monkeypatch, dtype, tolerance):
    from causallearn.utils.KCI.KCI import KCI_CInd

    random = np.random.default_rng(1)
    m = random.normal(size=(256, 1))
    y = (m + random.normal(size=(256, 1)) > 0).astype(float)
    f = 1e4 * (m + y + random.normal(size=(256, 1)))
    monkeypatch.setattr("tipmi_cli.metrics.kernels.KCI_SLACK", 0)
    test = KCI_CInd(est_width="median")
    test.epsilon_x = test.epsilon_y = 1e-3 * 256
    statistic, left, right = test.KCI_V_statistic(*test.kernel_matrix(f, y, m))
    found = kci_statistic(*(torch.tensor(part, dtype=dtype) for part in (f, y, m)))
    assert found == pytest.approx(statistic / (left.trace() * right.trace()), tolerance)


def widened(columns, width):
    """As in an embedding, each column mixes the same few factors with noise of its own."""
    random = np.random.default_rng(width)
    mixed = columns @ random.normal(size=(2, width)) + 0.5 * random.normal(size=(len(columns), width))
    return torch.tensor(columns if width == 2 else mixed, dtype=torch.float32)


@pytest.mark.parametrize("seed", range(6))
def test_the_kernel_penalties_have_one_size_at_any_width(seed):
    random, rows = np.random.default_rng(seed), np.arange(256)
    y = rows % 2
    v, m = np.where(random.random(256) < 0.8, y, 1 - y), y[:, None] + random.normal(size=(256, 2))
    data = replace(DATA, labels=y, known=v[:, None], train=rows)
    fair, leaning = (torch.tensor(np.outer(score, [-1, 1])).float() for score in (m.sum(1), m.sum(1) + 6 * v))

    def penalty(objective, outputs):
        return loss_of(objective, rows, outputs) - cross_entropy(outputs[:, :2], torch.tensor(y)).item()

    mcpm, scpm = [], []
    for width in (2, 16, 256, 2048):
        objective = Mcpm(data, widened(m, width), 1)
        mcpm.append(penalty(objective, leaning))
        assert mcpm[-1] > 5 * penalty(objective, fair)
        features = widened(np.column_stack([m[:, 0], 3 * v]), width)
        scpm.append(penalty(ScaledScpm(data, baseline_spec("scpm", alpha=1)), torch.cat([0 * fair, features], dim=1)))
    assert all(0.05 < max(sizes) < 2 * min(sizes) for sizes in (mcpm, scpm))


@each_batch
@pytest.mark.parametrize("gamma", [0, 0.3, 1])
def test_within_class(rows, gamma):
    teacher, target = FEATURES[:, :2], classes_of(["no", "yes"])
    residual = ((LOGITS - teacher)[:, 1] - (LOGITS - teacher)[:, 0]).numpy()[rows] / 2
    means = np.array([residual[Y[rows] == y].mean() for y in Y[rows]])
    expected = np.mean((residual - means) ** 2) + gamma * means.var() + residual.mean() ** 2
    assert loss_of(WithinClass(target, teacher, Y, gamma), rows) == pytest.approx(expected, rel=1e-4)
    if gamma == 1:
        assert loss_of(LogitMatching(target, teacher), rows) == pytest.approx(expected, rel=1e-4)


def test_the_mediator_measures():
    masks = torch.zeros(2, 1, 10, 10)
    masks[0, :, :4] = 1
    assert dice(masks, masks.roll(2, 2)).tolist() == pytest.approx([41 / 81, 1])
    assert known_error(torch.ones(1, 3), torch.tensor([[3.0, torch.nan, 1.0]])) == 2
    assert rouge_1("The cat, the hat", "the cat sat") == pytest.approx(4 / 7)


def test_the_threshold_is_the_best_one_and_meets_a_sensitivity():
    scores = RANDOM.random(N).round(1) + 0.3 * Y

    def balanced(threshold):
        return (scores[Y == 1] >= threshold).mean() + (scores[Y == 0] < threshold).mean()

    assert balanced(choose_threshold(scores, Y)) == pytest.approx(max(map(balanced, scores)))
    threshold = choose_threshold(scores, Y, 0.9)
    assert (scores[Y == 1] >= threshold).mean() >= 0.9 > (scores[Y == 1] > scores[scores >= threshold].min()).mean()


def test_macro_auroc_agrees_with_scikit_learn():
    from sklearn.metrics import roc_auc_score

    probabilities, labels = FEATURES[:, :3].round().double().softmax(1).numpy(), EVERYONE % 3
    assert macro_auroc(probabilities, labels) == pytest.approx(roc_auc_score(labels, probabilities, multi_class="ovr"))


def test_chance_deviation_is_that_of_random_scores():
    labels, random = (EVERYONE < 8).astype(int), np.random.default_rng(0)
    aurocs = [macro_auroc(random.random((N, 2)), labels) for _ in range(500)]
    assert chance_deviation(labels) == pytest.approx(np.std(aurocs), rel=0.1)


def test_epochs_are_judged_by_the_worst_group():
    wrong = LOGITS.argmax(1).numpy() != Y
    worst = max(wrong[DATA.cells == cell].mean() for cell in range(4))
    assert GroupDro(DATA, baseline_spec("gdro")).validate(LOGITS, torch.arange(N)) == pytest.approx(worst, abs=1e-3)


def test_jtt_draws_and_judges_its_errors_more():
    objective, generator = Upsampled(DATA, torch.tensor(1.0 + 4 * V).float()), torch.Generator().manual_seed(0)
    drawn = torch.cat([objective.sample(torch.arange(N), generator) for _ in range(200)])
    repeated = np.repeat(EVERYONE, 1 + 4 * V)
    assert V[drawn].mean() == pytest.approx(V[repeated].mean(), abs=0.02)
    assert objective.validate(LOGITS, torch.arange(N)) == pytest.approx(risk(repeated).item())


def test_dfr_balances_the_groups():
    labels, values = np.repeat([0, 1], 100), np.repeat([0, 1, 0, 1], [90, 10, 10, 90])
    assert not refit(values[:, None], labels, 2 * labels + values, 1, 0).any()


def test_mediators_are_scaled_by_the_training_rows_alone():
    mediators = Numbers((FEATURES + 5 * (torch.arange(N) >= 30)[:, None]).numpy())
    trainer = Trainer(baseline_spec("mcpm"), None, None)
    embedded = embed_mediators(replace(DATA, mediators=mediators, train=EVERYONE[:30]), trainer)
    assert embedded[:30].mean(0).abs().max() < 1e-5


def test_each_recipe_has_its_authors_schedule():
    def adjusted(name, recipe):
        return find_method(name).adjust({"recipe": recipe, "epochs": 100, "tune": "all"})

    assert adjusted("mcpm", "paper") == {"batch_size": 256, "epochs": 100, "lr": 1e-5}
    assert adjusted("scpm", "quick") == {"batch_size": 256, "epochs": 200, "keep": "best"}
    assert [adjusted("gdro", recipe) for recipe in ("quick", "paper")] == [{"keep": "best"}, {}]
