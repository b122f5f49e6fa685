"""Parts of both reports: examples of the data, a run's surest mistakes, and its calibration."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.evaluation.figures import calibration_figure
from tipmi_cli.evaluation.page import Sample, Section
from tipmi_cli.modalities.values import Values
from tipmi_cli.targets.base import Target

MISTAKES = 8
SAMPLE_CHARACTERS = 400
BINS = 8


def samples_of(inputs: Values, captions: Sequence[str], dataset: Dataset) -> list[Sample]:
    shown = dataset.modality.show(inputs, dataset.input["preprocessing"])
    return list(map(Sample, captions, map(_embedded, shown), strict=True))


def mistakes_section(run: str, scores: np.ndarray, inputs: Values, outcomes: np.ndarray, dataset: Dataset) -> Section:
    title = f"The surest mistakes of {run}"
    if not (found := dataset.target.mistakes(scores, outcomes, MISTAKES)):
        return Section(title, "The likeliest class is right for every row.")
    samples = samples_of(inputs.subset(np.array(list(found))), list(found.values()), dataset)
    return Section(title, "They often share a shortcut, or a wrong label.", samples=samples)


def calibration_section(scores: dict[str, np.ndarray], outcomes: np.ndarray, target: Target) -> Section:
    curves = {}
    for run, own in scores.items():
        table = target.calibration(own, outcomes)
        curves[run] = table.groupby(
            ((BINS * table.iloc[:, 0].rank(method="first") - 1) // len(table)).to_numpy()
        ).mean()
    text = "On the diagonal, a score means what it says. Each point has equally many examples."
    return Section("Calibration", text, figure=calibration_figure(curves))


def _embedded(sample: np.ndarray | str) -> bytes | str:
    if isinstance(sample, str):
        return sample[:SAMPLE_CHARACTERS] + "..." * (len(sample) > SAMPLE_CHARACTERS)
    image, content = Image.fromarray(sample), io.BytesIO()
    image.thumbnail((256, 256))
    image.save(content, "png")
    return content.getvalue()
