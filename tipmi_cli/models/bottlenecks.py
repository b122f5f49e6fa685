"""MBM's mediator models: each turns inputs into the values that the target model reads."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate

from tipmi_cli.errors import memory_advice
from tipmi_cli.modalities.values import PAD, Images, Numbers, Texts, Values, masked
from tipmi_cli.models.base import Body, Classifier, Feed, Network, scoring_batches
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.image import ImageBody, TimmBody
from tipmi_cli.models.text import TextBody

PROMPT = "summarize: "


class Regressor(Classifier):
    """Predicts standardised measurements, or the fixed embedding of another kind of mediator."""

    def translate(self, values: Values, compute: Compute) -> Values:
        return Numbers(self.map(values, compute).numpy())


def _unet(encoder: str, pretrained: bool, **options: Any) -> torch.nn.Module:
    from segmentation_models_pytorch import Unet

    # None, not False: False still downloads.
    return Unet(encoder, encoder_weights=pretrained or None, **options)


class UnetBody(TimmBody):
    def build(self, name: str, pretrained: bool, sizing: dict[str, int]) -> torch.nn.Module:
        return _unet(f"tu-{name}", pretrained, **sizing)


class SmallUnetBody(ImageBody):
    """The U-Net that goes with `small-cnn`: two levels, trained from scratch."""

    def __init__(self, folder: Path | None, pretrained: bool, size: int, side: int | None = None) -> None:
        super().__init__(size, side=side)
        self.model = _unet("tu-test_resnet", False, encoder_depth=2, decoder_channels=(16, 16))

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalised(images))


class Segmenter(Network):
    def forward(self, images: Tensor) -> Tensor:
        """The probability of the object, [B, 1, size, size]."""
        logits = self.body(images).float()
        if "side" in self.body.spec:
            logits = interpolate(logits, images.shape[-2:], mode="bilinear")
        return logits.sigmoid()

    def masks(self, values: Values, compute: Compute) -> np.ndarray:
        """uint8 [N, size, size, 1]. They are hard: a soft mask would let a faint background through."""
        hard = self.map(values, compute, lambda images: (self(images) > 0.5).to(torch.uint8) * 255)
        return hard.permute(0, 2, 3, 1).numpy()

    def translate(self, values: Values, compute: Compute) -> Values:
        assert isinstance(values, Images)
        return masked(values, Images.of(self.masks(values, compute)))


class WriterBody(TextBody):
    auto_class = "AutoModelForSeq2SeqLM"

    def __init__(self, folder: Path, pretrained: bool, max_length: int) -> None:
        from transformers import GenerationConfig

        super().__init__(folder, pretrained, max_length)
        # A checkpoint's own beams, penalties and lengths suit its own task, and a saved run does not carry them.
        self.model.generation_config = GenerationConfig.from_model_config(self.model.config)


class Writer(Network):
    """Writes a text mediator of at most `outputs` tokens."""

    body: WriterBody

    def __init__(self, body: Body, outputs: int) -> None:
        super().__init__(body, outputs)
        self._written: dict[str, str] = {}

    @staticmethod
    def prompts(values: Values) -> Texts:
        assert isinstance(values, Texts)
        return Texts([PROMPT + text for text in values.texts])

    def feed(self, values: Values, compute: Compute) -> Feed:
        """Prompts or mediators to train on."""
        assert isinstance(values, Texts)
        self.body.check_vocabulary(values.texts, "Pass a multilingual seq2seq --mediator-model.")
        return super().feed(values, compute)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        """Each row's summed negative log-likelihood and its number of tokens, [B, 2]."""
        labels = targets[:, : self.outputs]
        labels = labels.masked_fill(labels == PAD, -100)
        previous = self.body.model.prepare_decoder_input_ids_from_labels(labels)
        logits = self.body.model(ids.clamp(min=0), ids != PAD, decoder_input_ids=previous, use_cache=False).logits
        losses = cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none").view_as(labels)
        return torch.stack([losses.sum(1), (labels >= 0).sum(1)], dim=1)

    def translate(self, values: Values, compute: Compute) -> Texts:
        """Greedy, in batches of similar length, and only once for each distinct input."""
        prompts = self.prompts(values).texts
        if new := [text for text in dict.fromkeys(prompts) if text not in self._written]:
            feed = self.to(compute.device).eval().body.feed(Texts(new), compute)
            with memory_advice(), torch.no_grad(), compute.autocast():
                for rows in scoring_batches(feed, torch.arange(len(new))):
                    ids = feed.load(rows)
                    written = self.body.model.generate(
                        ids.clamp(min=0), attention_mask=ids != PAD, max_new_tokens=self.outputs, do_sample=False
                    )
                    texts = self.body.tokenizer.batch_decode(written, skip_special_tokens=True)
                    self._written.update(zip((new[row] for row in rows), texts, strict=True))
        return Texts([self._written[text] for text in prompts])


MediatorModel = Regressor | Segmenter | Writer
