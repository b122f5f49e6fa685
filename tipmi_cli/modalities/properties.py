"""What can be measured on an input without knowing what it shows, and words for how two kinds of input differ."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tipmi_cli.errors import some
from tipmi_cli.modalities.values import Numbers, Texts, Values
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track

if TYPE_CHECKING:
    from torch import Tensor

BATCH_PIXELS = 1 << 19
CORNER = 8
"""A corner's side goes this many times into the image's."""
COMPARATIVES = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "warmth": ("bluer", "redder"),
    "greenness": ("more purple", "greener"),
    "sharpness": ("blurrier", "sharper"),
    "noise": ("smoother", "noisier"),
    "darkness of the corners": ("lighter in the corners", "darker in the corners"),
    "text length": ("shorter", "longer"),
    "gaps in the input": ("more complete", "less complete"),
}
NOTABLE = 0.8
"""Cohen's large effect."""
SAMPLE, WORDS = 2000, 5


def properties(values: Values) -> pd.DataFrame:
    """A row for each input."""
    if isinstance(values, Texts):
        return pd.DataFrame({"text length": [float(len(text)) for text in values.texts]})
    if isinstance(values, Numbers):
        return pd.DataFrame({"gaps in the input": np.isnan(values.array).sum(1, dtype=float)})
    import torch

    batches = torch.arange(len(values)).split(max(1, BATCH_PIXELS // values.size**2))
    measured = in_threads(lambda rows: _measured(values.load(rows, torch.device("cpu"))), batches)
    return pd.concat(track(measured, "Measuring images", len(batches)), ignore_index=True)


def _measured(images: Tensor) -> pd.DataFrame:
    import torch

    red, green, blue = images.float().expand(-1, 3, -1, -1).unbind(1)
    grey, side = (red + green + blue) / 3, max(1, images.shape[-1] // CORNER)
    rim = torch.arange(-side, side)
    brightness, contrast = grey.mean((1, 2)), grey.std((1, 2))
    edges = (grey.diff(dim=1).square().mean((1, 2)) + grey.diff(dim=2).square().mean((1, 2))).sqrt()
    found = {
        "brightness": brightness,
        "contrast": contrast,
        "warmth": (red - blue).mean((1, 2)),
        "greenness": (2 * green - red - blue).mean((1, 2)),
        "sharpness": edges / (contrast + 1),
        # Immerkær's filter (1996), which edges hardly pass.
        "noise": grey.diff(2, 1).diff(2, 2).abs().mean((1, 2)),
        "darkness of the corners": 1 - (grey[:, rim][:, :, rim].mean((1, 2)) + 1) / (brightness + 1),
    }
    return pd.DataFrame({name: it.double().numpy() for name, it in found.items()})


def difference(values: Values, present: np.ndarray, labels: np.ndarray) -> str:
    """How the `present` inputs differ from others of their class, as in "are darker"; empty if nothing stands out."""
    rows = np.random.default_rng(0).permutation(len(values))[:SAMPLE]
    values, own = values.subset(rows), pd.Series(present[rows], dtype=float)
    own = (own - own.groupby(labels[rows]).transform("mean")).to_numpy()
    table = properties(values)
    table = table - table.groupby(labels[rows]).transform("mean")
    slopes = own @ table / (own @ own + 1e-9)
    effects = pd.Series(slopes / ((table - np.outer(own, slopes)).std() + 1e-9))
    notable = effects[effects.abs() > NOTABLE].sort_values(key=abs, ascending=False).head(2)
    said = [f"are {' and '.join(COMPARATIVES[name][int(it > 0)] for name, it in notable.items())}"] * bool(len(notable))
    if isinstance(values, Texts) and (words := _telling_words(values.texts, own)):
        said.append(f"more often say {some(words, WORDS)}")
    return " and ".join(said)


def word_counts(texts: Sequence[str], rarest: float = 0.01) -> tuple[np.ndarray, np.ndarray]:
    """The words in at least that share of the texts, and which text has which, as a sparse [N, words]."""
    from scipy.sparse import csr_array
    from sklearn.feature_extraction.text import CountVectorizer

    counter = CountVectorizer(token_pattern=r"\w+", binary=True, min_df=rarest, dtype=np.float64)
    try:
        present = csr_array(counter.fit_transform(texts))
    except ValueError:  # no word is frequent enough
        return np.zeros(0, object), csr_array((len(texts), 0))
    return counter.get_feature_names_out(), present


def _telling_words(texts: Sequence[str], own: np.ndarray) -> list[str]:
    words, present = word_counts(texts)
    shares = present.mean(0)
    deviations = present.T @ own / np.sqrt((own @ own) * shares * (1 - shares) + 1e-9)
    return [words[at] for at in np.argsort(-deviations)[:WORDS] if deviations[at] > 4]
