import pytest
import torch
import transformers
from reviews import examples_in, kaggle_table, write_kaggle
from tokenizers import Tokenizer, models, pre_tokenizers

from tipmi_cli.models import summarizer
from tipmi_cli.models.compute import choose_compute
from tipmi_cli.sources.food.summaries import Summarizer, cached_summaries

WORDS = ["<pad>", "</s>", "<unk>", *map(str, range(200))]
TEMPLATE = "{{ messages[0].content }}{% if add_generation_prompt %} 199{% endif %}"


def tiny_model(folder, kind, template=TEMPLATE):
    """Random weights, large enough that each prompt gets its own continuation."""
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", unk_token="<unk>")
    common = {"vocab_size": len(WORDS), "eos_token_id": 1}
    if kind == "chat":
        tokenizer.chat_template = template
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**common, **sizes, initializer_range=0.5))
    else:
        tokenizer.pad_token = "<pad>"
        sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
        model = transformers.T5ForConditionalGeneration(
            transformers.T5Config(**common, **sizes, decoder_start_token_id=0)
        )
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("kind", ["chat", "seq2seq"])
def test_a_batch_gives_each_review_the_summary_it_would_get_alone(tmp_path, kind):
    folder, compute = tiny_model(tmp_path, kind), choose_compute("cpu", "fp32")
    reviews = [f"{row} " * (row % 4 + 1) for row in range(9)] + ["7 " * 400 + "8", "7 " * 400 + "9 " * 3000]
    alone, batched = (dict(summarizer.summarize(reviews, folder, compute, size, 5)) for size in (1, 4))
    assert batched == alone
    assert len(set(alone.values())) > 2
    assert max(len(summary.split()) for summary in alone.values()) == 5
    assert alone[reviews[-1]] == alone[reviews[-2]]


def test_an_interrupted_cache_loses_only_its_torn_line(tmp_path):
    asked = []

    def write(reviews):
        asked.append(list(reviews))
        yield from ((review, review.upper()) for review in reviews[:3])
        if len(reviews) > 3:
            raise KeyboardInterrupt

    writer = Summarizer("upper", "0", write, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        cached_summaries(writer, list("abcde"))
    (file,) = tmp_path.rglob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-4])
    assert cached_summaries(writer, list("abcde")) == list("ABCDE")
    assert cached_summaries(writer, list("ea")) == list("EA")
    assert asked == [list("abcde"), list("cde")]


def test_other_settings_reuse_the_summaries_of_unperturbed_reviews(tipmi, tmp_path, monkeypatch):
    seen, summarize = [], summarizer.summarize
    monkeypatch.setattr(summarizer, "summarize", lambda texts, *rest: seen.extend(texts) or summarize(texts, *rest))
    model = tiny_model(tmp_path / "model", "chat")
    command = ("prepare", "food", "--reviews", write_kaggle(tmp_path, kaggle_table()), "--summarizer", model, "--force")
    tipmi(*command, "--count", 40, "--summary-tokens", 3)
    first = examples_in(tmp_path / "tipmi-work").set_index("id")
    assert sorted(seen) == sorted(first["input_text"])
    assert not first["mediator_text"].str.contains("title").any()

    assert "40 cached, 20 to write" in tipmi(*command, "--summary-tokens", 3, "--shortcuts", "suffix").err
    second = examples_in(tmp_path / "tipmi-work").set_index("id")
    assert list(second["mediator_text"][first.index]) == list(first["mediator_text"])
    assert len(seen) == 60
    assert "0 cached, 60 to write" in tipmi(*command, "--summary-tokens", 2, "--shortcuts", "suffix").err


def test_a_model_that_cannot_follow_a_request_is_refused(tipmi, tmp_path):
    model, reviews = tiny_model(tmp_path / "model", "chat", template=None), write_kaggle(tmp_path, kaggle_table())
    assert "chat template" in tipmi("prepare", "food", "--reviews", reviews, "--summarizer", model, status=2).err
