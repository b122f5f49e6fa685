"""What only a GPU can show."""

import os
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from toy import prepare_toy, site

import tipmi_cli
from tipmi_cli.methods.specs import BASELINES
from tipmi_cli.modalities import values
from tipmi_cli.training import loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
COMMANDS = ["distill", "distill --plus", "mbm", *(f"baseline {name}" for name in BASELINES)]


@pytest.fixture
def work(tmp_path):
    return tmp_path / "tipmi-work"


@pytest.fixture
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_method_learns_and_no_later_step_waits(tipmi, work, monkeypatch, command):
    prepare_toy(work, "image", "mask", ["squares"], rows=400, sites={"site": site(0.7)})
    take_step = loop.Loop._take_step

    def without_waiting(self, rows):
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error" if self.step > 2 * self.per_epoch else "default")
        take_step(self, rows)
        torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop.Loop, "_take_step", without_waiting)
    tipmi("teach", "--folds", 2, "--epochs", 8)
    tipmi(*command.split(), "--name", "gpu", "--epochs", 12, "--augment", "light")
    details = tipmi_cli.load_run(work / "runs/gpu").run.manifest.details
    assert details["compute"]["device"] != "cpu" and details["validation"]["auroc"] > 0.7


def test_data_too_large_for_the_gpu_gives_the_same_run(work, monkeypatch, repeatable):
    prepare_toy(work, "image", "mask", ["squares", "tint"])
    resident = tipmi_cli.baseline("l2", epochs=3, name="resident", work=work).history
    monkeypatch.setattr(values, "GPU_SHARE", 0)
    pd.testing.assert_frame_equal(tipmi_cli.baseline("l2", epochs=3, name="streamed", work=work).history, resident)


def test_an_interrupted_run_ends_like_a_whole_one(work, monkeypatch, repeatable):
    prepare_toy(work, "image", sites={"site": site(0.7)})
    given, take_step = {"epochs": 4, "augment": "light", "work": work}, loop.Loop._take_step
    whole = tipmi_cli.baseline("gdro", name="whole", **given).history

    def interrupted(self, rows):
        take_step(self, rows)
        if self.step == 7:
            os.kill(os.getpid(), signal.SIGUSR1)

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop.Loop, "_take_step", interrupted)
    earlier = signal.signal(signal.SIGUSR1, stop)
    with pytest.raises(KeyboardInterrupt):
        tipmi_cli.baseline("gdro", name="resumed", **given)
    signal.signal(signal.SIGUSR1, earlier)
    pd.testing.assert_frame_equal(tipmi_cli.baseline("gdro", name="resumed", **given).history, whole, rtol=1e-4)


@pytest.mark.parametrize("tune", ["head", "all"])
def test_a_run_scores_alike_on_the_gpu_and_the_cpu(work, image_models, tune):
    prepare_toy(work, "image")
    tipmi_cli.baseline("l2", recipe="standard", model=image_models["resnet"], tune=tune, work=work)
    on_gpu, on_cpu = (
        tipmi_cli.evaluate(device=device, precision="fp32", name=device, work=work) for device in ("cuda", "cpu")
    )
    first, second = (pd.read_parquet(it.folder / "predictions.parquet").select_dtypes(float) for it in (on_gpu, on_cpu))
    assert first.size and np.allclose(first, second, atol=1e-4)
