"""Parts of both reports: examples of the data, a run's surest mistakes, and its calibration."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from tipmi_cli.data.dataset import Dataset
from tipmi_cli.evaluation.figures import calibration_figure
from tipmi_cli.evaluation.page import Sample, Section
from tipmi_cli.modalities.values import Values
from tipmi_cli.targets.classes import Classes

MISTAKES = 8
SAMPLE_CHARACTERS = 400
BINS = 8


def samples_of(inputs: Values, captions: Sequence[str], dataset: Dataset) -> list[Sample]:
    shown = dataset.modality.show(inputs, dataset.input["preprocessing"])
    return list(map(Sample, captions, map(_embedded, shown), strict=True))


def mistakes_section(
    run: str, probabilities: np.ndarray, inputs: Values, labels: np.ndarray, dataset: Dataset
) -> Section:
    title, own = f"The surest mistakes of {run}", probabilities[np.arange(len(labels)), labels]
    rows = np.argsort(own, kind="stable")
    if not len(rows := rows[probabilities.argmax(1)[rows] != labels[rows]][:MISTAKES]):
        return Section(title, "The likeliest class is right for every row.")
    names = dataset.classes
    captions = [
        f"{names[labels[at]]}, called {names[(it := probabilities[at]).argmax()]} ({it.max():.0%})" for at in rows
    ]
    text = "They often share a shortcut, or a wrong label."
    return Section(title, text, samples=samples_of(inputs.subset(rows), captions, dataset))


def calibration_section(probabilities: dict[str, np.ndarray], labels: np.ndarray, target: Classes) -> Section:
    curves = {}
    for run, own in probabilities.items():
        claimed = target.claimed(own)
        table = pd.DataFrame({"said": own[np.arange(len(labels)), claimed], "seen": labels == claimed})
        curves[run] = table.groupby((BINS * table["said"].rank(method="first") - 1) // len(table)).mean()
    event = f"of {target.positive}" if target.positive else "that the likeliest class is right"
    text = "On the diagonal, a probability means what it says. Each point has equally many examples."
    return Section("Calibration", text, figure=calibration_figure(curves, f"Probability {event}"))


def _embedded(sample: np.ndarray | str) -> bytes | str:
    if isinstance(sample, str):
        return sample[:SAMPLE_CHARACTERS] + "..." * (len(sample) > SAMPLE_CHARACTERS)
    image, content = Image.fromarray(sample), io.BytesIO()
    image.thumbnail((256, 256))
    image.save(content, "png")
    return content.getvalue()
