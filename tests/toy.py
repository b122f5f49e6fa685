"""Tiny datasets of every modality, and tiny local models, so that tests need no download."""

import numpy as np
import pandas as pd

from tipmi_cli.data.examples import Examples, Source
from tipmi_cli.data.prepare import prepare
from tipmi_cli.data.spec import PrepareSpec
from tipmi_cli.methods.method import TrainingData, find_method
from tipmi_cli.methods.specs import BaselineSpec
from tipmi_cli.modalities.base import Column
from tipmi_cli.modalities.pictures import ImageWriter
from tipmi_cli.modalities.values import Numbers
from tipmi_cli.targets.classes import classes_of
from tipmi_cli.training.recipes import Shape

SIZE = 16
WORDS = ["the", "be", "a", "to", "and", "good", "bad", "tea", "soup", "very", "cold", "warm", "summarize"]
SUFFIXED = ["##x", "##y"]


def toy_source(input_kind, mediator_kind, rows=120, classes=2, lacking=0, sites=None, edit=None):
    """Every value carries the label with noise. Rows come in groups of two; the first `lacking` have no mediator."""

    def decode(folder, _scratch):
        random = np.random.default_rng(0)
        labels = np.arange(rows) // 2 % classes
        strength = labels + random.normal(0, 0.45, rows)
        table = pd.DataFrame({"id": [f"r{row}" for row in range(rows)], "label": labels})
        table["group"] = [f"g{row // 2}" for row in range(rows)]
        if mediator_kind:
            table["has_mediator"] = np.arange(rows) >= lacking
        examples = Examples(
            table,
            classes_of([f"c{label}" for label in range(classes)]),
            _modality(input_kind, folder / "input.npy", strength, random),
            _modality(mediator_kind, folder / "mediator.npy", strength, random) if mediator_kind else None,
            observed={name: list(make(labels)) for name, make in (sites or {}).items()},
        )
        return edit(examples) if edit else examples

    settings = {"kinds": [input_kind, mediator_kind], "rows": rows, "classes": classes, "lacking": lacking}
    return Source("toy", settings, [], decode)


def _modality(kind, path, strength, random):
    if kind == "numbers":
        values = strength[:, None] + random.normal(0, 0.2, (len(strength), 3))
        return Column(kind, values.astype(np.float32), {"names": ["a", "b", "c"]})
    if kind == "text":
        texts = [
            " ".join(
                [
                    "the",
                    *["good" if value > 0.5 else "bad"] * 3,
                    "a",
                    *random.choice(WORDS[7:12], random.integers(6, 10)),
                ]
            )
            for value in strength
        ]
        return Column(kind, texts)
    with ImageWriter(path, SIZE, 1 if kind == "mask" else 3) as writer:
        for value in strength:
            side = int(np.clip(4 + 3 * value, 2, 11))
            image = np.zeros((SIZE, SIZE, 1), np.uint8)
            image[4 : 4 + side, 4 : 4 + side] = 255
            writer.append(image if kind == "mask" else image // 2 + random.integers(40, 90, (SIZE, SIZE, 3), np.uint8))
    return Column(kind, preprocessing={"reader": "image", "size": SIZE})


def prepare_toy(work, input_kind="numbers", mediator_kind="numbers", shortcuts=(), correlation=(), seed=0, **toy):
    source = toy_source(input_kind, mediator_kind, **toy)
    drawn = {"shortcuts": list(shortcuts) or None, "correlation": list(correlation) or None}
    return prepare(PrepareSpec.parse({"work": work, "seed": seed, "force": True, **drawn}), source)


def site(agreement, seed=1):
    """An observed shortcut that agrees with a binary label in about this share of the rows."""

    def make(labels):
        agrees = np.random.default_rng(seed).random(len(labels)) < agreement
        return np.where(agrees == (labels == 1), "east", "west")

    return make


def save_text_models(folder):
    """A BERT and a T5 of a few thousand random weights each."""
    import torch
    import transformers

    torch.manual_seed(0)
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *SUFFIXED]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)})
    sizes = {"vocab_size": len(vocabulary), "pad_token_id": 0}
    bert = transformers.BertConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32, initializer_range=0.2, **sizes
    )
    t5 = transformers.T5Config(
        d_model=32,
        d_kv=8,
        d_ff=32,
        num_layers=1,
        num_heads=4,
        dropout_rate=0,
        decoder_start_token_id=0,
        eos_token_id=3,
        **sizes,
    )
    for name, model in (("bert", transformers.BertModel(bert)), ("t5", transformers.T5ForConditionalGeneration(t5))):
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return {"bert": folder / "bert", "t5": folder / "t5"}


def training_data(inputs, labels, known, train, mediators=None):
    """Of two classes. The first `train` rows train, and the rest validate."""
    rows = np.arange(len(labels))
    shape = Shape("quick", "numbers", "numbers", train)
    parts = rows, rows[:train], rows[train:], known[:, None], shape, rows >= 0, mediators
    return TrainingData(Numbers(inputs), labels, labels, classes_of(["no", "yes"]), *parts)


def baseline_spec(name, recipe="quick", rows=1000, **options):
    spec = BaselineSpec.parse({"method": name, **options})
    return find_method(name).resolve(spec, Shape(recipe, "numbers", "numbers", rows))[0]


def save_image_models(folder):
    """A vision transformer and a ResNet in timm's layout, with random weights."""
    import timm
    import torch
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    for name in ("vit", "resnet"):
        save_for_hf(timm.create_model(f"test_{name}"), folder / name, safe_serialization=True)
    return {name: folder / name for name in ("vit", "resnet")}
