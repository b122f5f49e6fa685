from contextlib import nullcontext

import pandas as pd
import pytest
import torch
from toy import prepare_toy

import tipmi_cli
from tipmi_cli.training import loop, replay
from tipmi_cli.training.replay import Replay, replaying

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


@pytest.fixture
def recorded(monkeypatch):
    shapes, record = [], Replay._record
    monkeypatch.setattr(Replay, "_record", lambda self, batch: shapes.append(batch.shape) or record(self, batch))
    return shapes


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", ["small-cnn", "resnet", "vit", "bert"])
def test_graphs_give_the_losses_of_plain_steps(
    work, monkeypatch, recorded, repeatable, image_models, text_models, model, precision
):
    prepare_toy(work, "text" if model == "bert" else "image", rows=180)
    given = {"model": (image_models | text_models).get(model, model), "epochs": 4, "precision": precision}
    given |= {} if model == "bert" else {"augment": "strong"}
    graphs = tipmi_cli.baseline("l2", name="graphs", work=work, **given).history
    assert len(recorded) > 1
    monkeypatch.setattr(loop, "replaying", lambda body: nullcontext())
    plain = tipmi_cli.baseline("l2", name="plain", work=work, **given).history
    pd.testing.assert_frame_equal(graphs, plain, rtol=1e-3)


class Awkward(torch.nn.Linear):
    def forward(self, batch):
        return super().forward(batch) * self.factor(batch)


@pytest.mark.parametrize(
    ("factor", "room", "expected"),
    [
        (lambda batch: 2, 1, 1),
        (lambda batch: 2, 1e12, 0),
        (lambda batch: batch.sum().item(), 1, 0),
        (lambda batch: torch.rand([]).item(), 1, 0),
    ],
    ids=["plain", "no room", "waits", "draws on the CPU"],
)
def test_what_a_graph_cannot_hold_runs_plainly(monkeypatch, recorded, factor, room, expected):
    monkeypatch.setattr(replay, "ROOM", room)
    body = Awkward(4, 4).cuda()
    body.factor = factor
    with replaying(body):
        for _ in range(3):
            body.zero_grad()
            body(torch.rand(8, 4, device="cuda")).sum().backward()
            assert body.weight.grad.abs().min() > 0
    assert len(recorded) == expected and "forward" not in vars(body)
