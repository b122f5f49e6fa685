"""The body for text. It takes token ids [B, L], with `PAD` after each text's end."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import PAD, Store, Texts
from tipmi_cli.models.base import DEPTHS, Body, Feed
from tipmi_cli.models.compute import Compute
from tipmi_cli.progress import warn

LENGTH_STEP = 8
"""Batches are padded to a multiple of this, so that few shapes need their kernels chosen."""
CHUNK = 2048
PLAIN_ATTENTION = ("bert", "roberta", "xlm-roberta", "distilbert")
SCORING_BATCH = {"cpu": 32, "cuda": 256}
UNKNOWN_NOTED, UNKNOWN_REFUSED = 0.02, 0.25
"""Shares of unknown tokens. Emoji and rare signs reach the first; a script that the model lacks passes the second."""


class TextBody(Body):
    auto_class = "AutoModel"

    def __init__(
        self, folder: Path, pretrained: bool, max_length: int, pooled: bool = True, depths: bool = False
    ) -> None:
        """With `pooled`, the features are the pooler's if the model has one; otherwise they are the tokens' mean.

        With `depths`, they are the tokens' means in the last layer, and at a third and two thirds of the way.
        """
        from tipmi_cli.models.transformers_models import load_tokenizer, load_transformer

        super().__init__()
        self.max_length = max_length
        self.model = load_transformer(self.auto_class, folder, pretrained, "input_ids")
        self.tokenizer = load_tokenizer(folder)
        self.pooled = pooled and not (pretrained and _has_untrained_pooler(self.model))
        self.spec = {"max_length": max_length} | ({} if self.pooled else {"pooled": False})
        self.spec |= {"depths": True} if depths else {}
        self.early_width = depths * len(DEPTHS) * self.model.config.hidden_size
        self.width = self.model.config.hidden_size + self.early_width
        limit = min(getattr(self.model.config, "max_position_embeddings", max_length), self.tokenizer.model_max_length)
        if max_length > limit:
            raise UserError(f"This model reads at most {limit} tokens. Pass --max-length {limit} or less.")
        if self.auto_class == "AutoModel" and self.model.config.is_encoder_decoder:
            self.model = self.model.get_encoder()

    def check_vocabulary(self, texts: Sequence[str], remedy: str) -> None:
        """Texts that differ only in unknown tokens look the same to the model. Judged on an even sample."""
        if not (sample := list(texts[:: len(texts) // CHUNK + 1])):
            return
        encoded = self.tokenizer(sample, add_special_tokens=False, truncation=True, max_length=self.max_length)
        ids = list(chain(*encoded["input_ids"]))
        share = ids.count(self.tokenizer.unk_token_id) / max(1, len(ids))
        finding = f"{share:.0%} of the texts' tokens are unknown to the model"
        if share > UNKNOWN_REFUSED:
            raise UserError(f"{finding}, so it cannot read them. {remedy}")
        if share > UNKNOWN_NOTED:
            warn(f"{finding}, which cannot tell them apart.")

    def tokens(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Ids [N, max_length] and lengths [N]. A text that was cut counts as one token longer than the limit."""
        ids, lengths = np.full((len(texts), self.max_length), PAD, np.int32), np.zeros(len(texts), np.int64)
        for start in range(0, len(texts), CHUNK):
            part = slice(start, start + CHUNK)
            encoded = self.tokenizer(
                list(texts[part]),
                truncation=True,
                max_length=self.max_length,
                return_attention_mask=False,
                return_token_type_ids=False,
            )
            lengths[part] = [len(row) for row in encoded["input_ids"]]
            ids[part][np.arange(self.max_length) < lengths[part, None]] = list(chain(*encoded["input_ids"]))
            lengths[part] += [bool(text.overflowing) for text in encoded.encodings] if encoded.encodings else 0
        return ids, lengths

    def feed(self, values: Texts, compute: Compute) -> Feed:
        if (device := compute.device).type == "cpu":
            # The fused kernel's fallback for dropout works in float32, and is slower than plain bf16 products.
            self.model.set_attn_implementation("eager")
        ids, counts = self.tokens(values.texts)
        store, lengths = Store(ids), torch.from_numpy(counts)

        def load(rows: Tensor) -> Tensor:
            steps = -(-max(1, int(lengths[rows].max())) // LENGTH_STEP)
            return store.take(rows, device)[:, : steps * LENGTH_STEP].long()

        return Feed(len(values), load, SCORING_BATCH[device.type], lengths)

    def forward(self, ids: Tensor) -> Tensor:
        present = ids != PAD
        depths, config = "depths" in self.spec, self.model.config
        # Given a flat mask, transformers asks whether it is all true, and so waits for the GPU.
        ready = config.model_type in PLAIN_ATTENTION and config._attn_implementation == "sdpa"
        mask = present[:, None, None].expand(-1, 1, ids.shape[1], -1) if ready else present
        output = self.model(input_ids=ids.clamp(min=0), attention_mask=mask, output_hidden_states=depths)
        if self.pooled and not depths and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        states = output.last_hidden_state
        if depths:
            layers = output.hidden_states
            states = torch.cat([states, *(layers[round((len(layers) - 1) * share)] for share in DEPTHS)], dim=2)
        return (states * present[..., None]).sum(1) / present.sum(1, keepdim=True).clamp(min=1)

    def describe(self, folder: Path) -> None:
        self.model.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def _has_untrained_pooler(model: torch.nn.Module) -> bool:
    """Its bias is still zero, whether the weights lack the pooler or hold one that pretraining never used."""
    biases = [tensor for name, tensor in model.named_parameters() if name.startswith("pooler.") and "bias" in name]
    return bool(biases) and not any(bias.any() for bias in biases)
