"""A training step on a GPU: tipmi against a plain loop with mixed precision and workers.

    python benchmarks/gpu_step.py

It needs no data and no download: the weights are random, and the JPEGs and texts are made up. Both sides train the same
network on the same rows, in bf16 and batches of 32, with a fused optimiser and light augmentation of images. A step's
time is the median over the epochs after the first. The first epoch has the start-up, such as choosing kernels.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import transformers
from PIL import Image
from plain_script import BATCH, Pictures
from timm.models._hub import save_for_hf
from torchvision.transforms import v2

import tipmi_cli as tipmi
from tipmi_cli.parallel import cpu_count, in_threads
from tipmi_cli.training.loop import Loop

# An image model's name and side, or a BERT's layers, width, heads and most tokens.
CASES = {
    "dinov2-small-224": ("vit_small_patch14_dinov2", 224),
    "dinov2-small-112": ("vit_small_patch14_dinov2", 112),
    "resnet-18-128": ("resnet18", 128),
    "resnet-50-128": ("resnet50", 128),
    "resnet-50-256": ("resnet50", 256),
    "e5-small": (12, 384, 12, 256),
    "bert-tiny": (2, 128, 2, 512),
}
JPEG_SIDE, VOCABULARY, HELD_OUT = 320, 30_000, 8


def made_up(folder: Path, count: int) -> dict[str, list[str]]:
    """The texts are about as long as food reviews, with a median of 75 tokens."""

    def picture(number: int) -> str:
        random = np.random.default_rng(number)
        smooth = Image.fromarray(random.integers(0, 256, (20, 20, 3), np.uint8)).resize((JPEG_SIDE, JPEG_SIDE))
        smooth.save(path := folder / f"{number}.jpg", quality=90)
        return str(path)

    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(75), 0.7, count).astype(int) + 5
    texts = [" ".join(f"w{word}" for word in random.integers(VOCABULARY, size=length)) for length in lengths]
    return {"image": list(in_threads(picture, range(count))), "text": texts}


def save_model(case: tuple, folder: Path) -> None:
    if isinstance(case[0], str):
        save_for_hf(timm.create_model(case[0]), folder, safe_serialization=True)
        return
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{word}" for word in range(VOCABULARY))]
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(folder)
    sizes = dict(zip(("num_hidden_layers", "hidden_size", "num_attention_heads"), case, strict=False))
    transformers.BertModel(transformers.BertConfig(intermediate_size=4 * case[1], **sizes)).save_pretrained(folder)


def plain_images(rows: pd.DataFrame, folder: Path, side: int, loading: dict) -> tuple:
    sizing = {"img_size": side} if "patch" in (folder / "config.json").read_text() else {}
    model = timm.create_model(f"local-dir:{folder}", num_classes=2, **sizing)
    model.to("cuda", memory_format=torch.channels_last)
    varied = v2.Compose([v2.RandomResizedCrop(side, (0.7, 1)), v2.ColorJitter(0.1, 0.1)])

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        scaled = (images.cuda(non_blocking=True) / 127.5 - 1).contiguous(memory_format=torch.channels_last)
        return torch.nn.functional.cross_entropy(model(scaled), labels.cuda(non_blocking=True))

    return model, torch.utils.data.DataLoader(Pictures(rows, varied), **loading), loss


def plain_texts(rows: pd.DataFrame, folder: Path, length: int, loading: dict) -> tuple:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).cuda()
    ids = tokenizer(rows["input"].tolist(), truncation=True, max_length=length)["input_ids"]
    pad = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    examples = [{"input_ids": own, "labels": label} for own, label in zip(ids, rows["label"], strict=True)]
    loader = torch.utils.data.DataLoader(examples, collate_fn=lambda part: [dict(pad(part))], **loading)
    return model, loader, lambda batch: model(**{key: it.cuda(non_blocking=True) for key, it in batch.items()}).loss


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def plain_epochs(build: Callable, table: pd.DataFrame, folder: Path, size: int, epochs: int) -> list[float]:
    torch.backends.cudnn.benchmark = True
    loading = {"batch_size": BATCH, "shuffle": True, "num_workers": max(1, cpu_count() - 2), "pin_memory": True}
    loading |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    model, loader, loss = build(table.query("split == 'train'"), folder, size, loading)
    optimiser, seconds = torch.optim.AdamW(model.train().parameters(), 1e-5, fused=True), []
    for _ in range(epochs):
        started = now()
        for batch in loader:
            with torch.autocast("cuda", torch.bfloat16):
                value = loss(*batch)
            optimiser.zero_grad()
            value.backward()
            optimiser.step()
        seconds.append(now() - started)
    return seconds


def our_epochs(work: Path, **options: object) -> list[float]:
    """Of the last stage of `baseline l2`, without the validation after each."""
    seconds, started, take_step = [], [0.0], Loop._take_step

    def timed(loop: Loop, rows: torch.Tensor) -> None:
        if loop.step % loop.per_epoch == 0:
            started[0] = now()
        take_step(loop, rows)
        if loop.step % loop.per_epoch == 0:
            seconds.append(now() - started[0])

    Loop._take_step = timed
    try:
        tipmi.baseline("l2", recipe="quick", lr=1e-5, precision="bf16", force=True, work=work, **options)
    finally:
        Loop._take_step = take_step
    return seconds


def prepared(name: str, inputs: dict[str, list[str]], scratch: Path) -> tuple[pd.DataFrame, dict]:
    """The case's table, and the options of `baseline`."""
    case, images = CASES[name], isinstance(CASES[name][0], str)
    table = pd.DataFrame({"input": inputs["image" if images else "text"]})
    splits = np.repeat(["train", "val", "test"], [len(table) - 2 * HELD_OUT, HELD_OUT, HELD_OUT])
    table = table.assign(label=table.index % 2, split=splits)
    save_model(case, folder := scratch / f"{name}-model")
    columns = {"input": "input", "label": "label", "split": "split"}
    tipmi.prepare("custom", table=table, size=case[-1] if images else None, work=scratch / name, **columns)
    return table, {"work": scratch / name, "model": folder} | (
        {"augment": "light"} if images else {"max_length": case[-1]}
    )


def compare(name: str, inputs: dict[str, list[str]], scratch: Path, options: argparse.Namespace) -> dict[str, float]:
    table, given = prepared(name, inputs, scratch)
    build = plain_texts if "max_length" in given else plain_images
    sides = {
        "tipmi": our_epochs(epochs=options.epochs, **given),
        "plain": plain_epochs(build, table, given["model"], CASES[name][-1], options.epochs),
    }
    found = {f"{side} ms": 1000 * statistics.median(its[1:]) / options.steps for side, its in sides.items()}
    found["ratio"] = found["plain ms"] / found["tipmi ms"]
    return found | {f"{side} first epoch s": its[0] for side, its in sides.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", type=int, default=100, help="in an epoch")
    parser.add_argument("--epochs", type=int, default=4)
    options, rows = parser.parse_args(), {}
    print(f"{torch.cuda.get_device_name()}, {cpu_count()} CPUs, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
        inputs = made_up(Path(scratch), options.steps * BATCH + 2 * HELD_OUT)
        for name in options.cases:
            rows[name] = compare(name, inputs, Path(scratch), options)
            print(name, {key: round(value, 2) for key, value in rows[name].items()}, flush=True)
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
