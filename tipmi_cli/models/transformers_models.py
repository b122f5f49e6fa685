"""Loading Hugging Face models quietly, from a folder, and with nothing from the network."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers

from tipmi_cli.errors import UserError
from tipmi_cli.models.loading import reading, refuse_unloaded

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

UNREAD = re.compile(r"^pooler\.|(mask_token|num_batches_tracked)$")
"""What the hidden states do not pass through, so that the weights may lack it."""


def load_pretrained(auto_class: str, folder: Path, dtype: torch.dtype) -> Any:
    # On CUDA, kernels would be fetched from the hub, which a compute node may not reach.
    model, report = getattr(transformers, auto_class).from_pretrained(
        folder,
        dtype=dtype,
        use_kernels=False,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    missing = [name for name in report["missing_keys"] if not UNREAD.search(name)]
    if auto_class == "AutoModel" and model.config.is_encoder_decoder:
        # Only the encoder of such a model gives features.
        missing = [name for name in missing if not name.startswith("decoder.")]
    refuse_unloaded(folder, [*missing, *(name for name, *_ in report["mismatched_keys"])])
    return model


def load_transformer(auto_class: str, folder: Path, pretrained: bool, reads: str) -> Any:
    """In float32. `reads` is the input that the model must take: `input_ids` or `pixel_values`."""
    with reading(folder):
        if pretrained:
            model = load_pretrained(auto_class, folder, torch.float32)
        else:
            config = transformers.AutoConfig.from_pretrained(folder)
            model = getattr(transformers, auto_class).from_config(config, dtype=torch.float32)
    if model.main_input_name != reads:
        wanted = "text" if reads == "input_ids" else "images"
        raise UserError(f"A {model.config.model_type} model does not read {wanted}. Pass another --model.")
    return model


def load_tokenizer(folder: Path) -> Any:
    with reading(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Without its files, a tokenizer loads with no words at all and reads every text as unknown tokens.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise FileNotFoundError("it has no tokenizer files")
    return tokenizer
