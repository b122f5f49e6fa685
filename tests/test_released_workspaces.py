"""Each folder in workspaces/ was written by a release, from `toy` data, and must open whole in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tipmi_cli.data.dataset import open_dataset
from tipmi_cli.methods.runs import load_run
from tipmi_cli.training.compute import choose_compute


def test_format_1(tipmi, tmp_path):
    work = shutil.copytree(Path(__file__).parent / "workspaces/format-1", tmp_path / "tipmi-work")
    assert tipmi("teach", "--folds", 2, "--epochs", 2).err.count("up to date") == 2
    assert "up to date" in tipmi("distill", "--epochs", 2).err
    assert "tipmi" in tipmi("evaluate", "--resamples", 0).out
    inputs = open_dataset(work / "dataset").inputs(np.arange(4))
    scores = load_run(work / "runs/tipmi").probabilities(inputs, choose_compute("cpu"))[:, 1]
    assert scores == pytest.approx([0.43063, 0.40371, 0.70466, 0.5578], abs=1e-4)
