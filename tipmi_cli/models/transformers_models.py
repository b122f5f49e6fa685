"""Loading Hugging Face models quietly, in float32, from a folder."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tipmi_cli.errors import UserError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_transformer(auto_class: str, folder: Path, pretrained: bool, reads: str) -> Any:
    """`reads` is the input that the model must take: `input_ids` or `pixel_values`."""
    builder = getattr(transformers, auto_class)
    try:
        if pretrained:
            model = builder.from_pretrained(folder, dtype=torch.float32)
        else:
            model = builder.from_config(transformers.AutoConfig.from_pretrained(folder), dtype=torch.float32)
    except (OSError, ValueError) as error:
        raise UserError(f"The model in {folder} does not fit here: {str(error).splitlines()[0]}") from error
    if model.main_input_name != reads:
        wanted = "text" if reads == "input_ids" else "images"
        raise UserError(f"A {model.config.model_type} model does not read {wanted}. Pass another --model.")
    return model


def load_tokenizer(folder: Path) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # Without its files, a tokenizer loads with no words at all and reads every text as unknown tokens.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise UserError(f"The model in {folder} has no tokenizer files. Save the tokenizer there, or download it anew.")
    return tokenizer
