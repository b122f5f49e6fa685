"""What an exported model takes for each kind of input, and made-up inputs to trace and verify it with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from tipmi_cli.data.values import Images, Numbers, Texts, Values
from tipmi_cli.errors import UserError
from tipmi_cli.models.base import Classifier
from tipmi_cli.models.tabular import Mlp
from tipmi_cli.models.text import PAD, TextBody

Probe = tuple[Values, dict[str, np.ndarray]]
"""The same inputs for torch, and by name for ONNX."""

SENTENCE = "The tea arrived quickly, but wasn't as good as last year's. "


@dataclass(frozen=True)
class Interface:
    description: str
    adapt: Callable[..., Tensor]
    """From the ONNX inputs to the batch that the classifier takes."""
    probe: Callable[[int], Probe]
    free_axes: tuple[str, ...] = ("batch",)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


def interface_of(classifier: Classifier, described: dict[str, Any]) -> Interface:
    if isinstance(classifier.body, TextBody):
        return _text(classifier.body)
    if isinstance(classifier.body, Mlp):
        return _numbers(classifier.body)
    return _image(described["preprocessing"])


def _image(preprocessing: dict[str, Any]) -> Interface:
    size, knees = preprocessing["size"], preprocessing["reader"] == "knee-film"
    channels = 1 if knees else 3

    def probe(count: int) -> Probe:
        pixels = np.random.default_rng(count).integers(0, 256, (count, size, size, channels), np.uint8)
        return Images.of(pixels), {"image": pixels}

    steps = (
        "one knee each, as tipmi_cli.sources.koa.films.read_knees cuts it from a film"
        if knees
        else "RGB, upright, stretched to the square with antialiased bilinear resampling"
    )
    if scale := preprocessing.get("scale"):
        steps += f", with the values {scale[0]:g} to {scale[1]:g} of a deep image scaled to 0 to 255"
    description = f"`image`: uint8 [batch, {size}, {size}, {channels}], {steps}"
    return Interface(description, lambda image: image.permute(0, 3, 1, 2), probe)


def _numbers(body: Mlp) -> Interface:
    mean, scale = body.scaler.mean.numpy(), body.scaler.scale.numpy()

    def probe(count: int) -> Probe:
        random = np.random.default_rng(count)
        values = (mean + random.normal(size=(count, len(mean))) / np.where(scale > 0, scale, 1)).astype(np.float32)
        values[1:2, 0] = np.nan
        return Numbers(values), {"numbers": values}

    description = f"`numbers`: float32 [batch, {len(mean)}], unscaled, in the order of `names`, with NaN for gaps"
    return Interface(description, lambda numbers: numbers, probe)


def _text(body: TextBody) -> Interface:
    from tokenizers import Tokenizer

    if not hasattr(body.tokenizer, "backend_tokenizer"):
        raise UserError("This run's tokenizer has no form outside Python to export. Use `tipmi predict`.")
    # A copy that truncates and pads by itself. The probes go through it, so verifying covers it too.
    tokenizer = Tokenizer.from_str(body.tokenizer.backend_tokenizer.to_str())
    tokenizer.enable_truncation(body.max_length, direction=body.tokenizer.truncation_side)
    tokenizer.enable_padding()

    def probe(count: int) -> Probe:
        texts = [SENTENCE * (1 + at**4) for at in range(count)]
        encoded = tokenizer.encode_batch(texts)
        return Texts(texts), {
            "input_ids": np.array([row.ids for row in encoded], np.int64),
            "attention_mask": np.array([row.attention_mask for row in encoded], np.int64),
        }

    return Interface(
        "`input_ids` and `attention_mask`: int64 [batch, tokens], from the tokenizer in its metadata",
        lambda ids, mask: ids.masked_fill(mask == 0, PAD),
        probe,
        ("batch", "tokens"),
        {"max_length": body.max_length},
        {"tokenizer": tokenizer.to_str()},
    )
