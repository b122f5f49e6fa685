"""Summaries of reviews by any Hugging Face chat or seq2seq model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from tipmi_cli.errors import UserError, memory_advice
from tipmi_cli.models.compute import Compute, choose_compute
from tipmi_cli.models.hub import model_folder, model_identity
from tipmi_cli.models.loading import reading
from tipmi_cli.sources.food.summaries import Summarizer
from tipmi_cli.sources.specs import FoodSpec
from tipmi_cli.store.fingerprints import fingerprint

# The paper does not give its prompt. The request comes last, where a small model still heeds it.
CHAT_PROMPT = "Review: {review}\n\nSummarize this food review in one short sentence."
SEQ2SEQ_PROMPT = "summarize: {review}"
REVIEW_TOKENS = 400
"""Leaves room for the prompt and the summary in a context of 512."""


def open_summarizer(spec: FoodSpec) -> Summarizer:
    assert spec.summarizer
    compute, folder = choose_compute(spec.device, spec.precision), model_folder(spec.summarizer)
    return Summarizer(
        spec.summarizer,
        fingerprint(model_identity(str(folder)), CHAT_PROMPT, SEQ2SEQ_PROMPT, REVIEW_TOKENS, spec.summary_tokens),
        lambda reviews: summarize(reviews, folder, compute, spec.batch_size, spec.summary_tokens),
        (spec.shared or spec.work) / "summaries",
    )


def summarize(
    reviews: Sequence[str], folder: Path, compute: Compute, batch_size: int, summary_tokens: int
) -> Iterator[tuple[str, str]]:
    """Yield each review with its greedy summary. The longest go first, so that a lack of memory shows at once."""
    model, tokenizer = _load(folder, torch.bfloat16 if compute.bf16 else torch.float32)
    model.to(compute.device)
    chat = not model.config.is_encoder_decoder
    ordered = sorted(reviews, key=len, reverse=True)
    for start in range(0, len(ordered), batch_size):
        batch = ordered[start : start + batch_size]
        prompts = [_prompt(tokenizer, review, chat) for review in batch]
        # A chat template writes its own special tokens.
        inputs = tokenizer(prompts, padding=True, add_special_tokens=not chat, return_tensors="pt").to(compute.device)
        with memory_advice("Rerun with a smaller --batch-size to go on"):
            outputs = model.generate(
                input_ids=inputs.input_ids,
                attention_mask=inputs.attention_mask,
                max_new_tokens=summary_tokens,
                do_sample=False,
                num_beams=1,
                pad_token_id=tokenizer.pad_token_id,
            )
        written = outputs[:, inputs.input_ids.shape[1] :] if chat else outputs
        yield from zip(batch, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True)


def _prompt(tokenizer: Any, review: str, chat: bool) -> str:
    """The review is cut on its own, so that the request after it always survives."""
    tokens = tokenizer(review, add_special_tokens=False, truncation=True, max_length=REVIEW_TOKENS).input_ids
    if len(tokens) == REVIEW_TOKENS:
        review = tokenizer.decode(tokens, skip_special_tokens=True)
    if not chat:
        return SEQ2SEQ_PROMPT.format(review=review)
    message = {"role": "user", "content": CHAT_PROMPT.format(review=review)}
    return tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)


def _load(folder: Path, dtype: torch.dtype) -> tuple[Any, Any]:
    import transformers

    from tipmi_cli.models.transformers_models import load_pretrained

    remedy = "Pass --summarizer a chat model such as HuggingFaceTB/SmolLM2-135M-Instruct, or a seq2seq one such as T5."
    with reading(folder, remedy):
        seq2seq = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).is_encoder_decoder
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, padding_side="right" if seq2seq else "left", truncation_side="right", trust_remote_code=False
        )
        if not seq2seq and not tokenizer.chat_template:
            raise UserError(f"{folder} is not a seq2seq model and has no chat template. {remedy}")
        model = load_pretrained("AutoModelForSeq2SeqLM" if seq2seq else "AutoModelForCausalLM", folder, dtype)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    # A checkpoint's own length limits would overrule or contradict ours.
    model.generation_config.update(max_length=None, min_length=0)
    return model, tokenizer
