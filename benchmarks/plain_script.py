"""What a competent researcher would write without tipmi: fine-tune, keep the best epoch, and print the test AUROC.

    python benchmarks/plain_script.py TABLE SEED [SIDE]

TABLE has `input`, `label` and `split`. With SIDE the inputs are images; without it, texts. It works in float32.
"""

import copy
import os
import sys
import tempfile

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

IMAGE_MODEL, IMAGE_EPOCHS = "resnet18.a1_in1k", 10
TEXT_MODEL, TEXT_EPOCHS = "intfloat/e5-small-v2", 2
BATCH = 32


class Pictures(torch.utils.data.Dataset):
    def __init__(self, rows: pd.DataFrame, transform: torch.nn.Module) -> None:
        self.paths, self.labels, self.transform = rows["input"].tolist(), rows["label"].tolist(), transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> tuple[torch.Tensor, int]:
        from torchvision.io import decode_image

        return self.transform(decode_image(self.paths[at], "RGB")), self.labels[at]


def images(splits: dict[str, pd.DataFrame], side: int) -> float:
    import timm
    from torchvision.transforms import v2

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(IMAGE_MODEL, pretrained=True, num_classes=2).to(device, memory_format=torch.channels_last)
    scale = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*map(model.pretrained_cfg.get, ("mean", "std")))]
    varied = [v2.RandomResizedCrop(side, (0.7, 1)), v2.RandomHorizontalFlip(), v2.ColorJitter(0.1, 0.1)]

    def loader(split: str) -> torch.utils.data.DataLoader:
        train = split == "train"
        rows = Pictures(splits[split], v2.Compose([*(varied if train else [v2.Resize((side, side))]), *scale]))
        # On a CPU, workers would only take the cores from the network.
        workers = min(8, os.cpu_count() or 1) * (device == "cuda")
        return torch.utils.data.DataLoader(rows, BATCH, shuffle=train, drop_last=train, num_workers=workers)

    @torch.no_grad()
    def auroc(split: str) -> float:
        logits = torch.cat([model.eval()(batch.to(device)).cpu() for batch, _ in loader(split)])
        return roc_auc_score(splits[split]["label"], logits[:, 1] - logits[:, 0])

    optimiser, batches = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True), loader("train")
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, IMAGE_EPOCHS * len(batches))
    best, kept = -1.0, {}
    for _ in range(IMAGE_EPOCHS):
        for batch, labels in batches:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model.train()(batch.to(device)), labels.to(device)).backward()
            optimiser.step()
            schedule.step()
        if (found := auroc("val")) > best:
            best, kept = found, copy.deepcopy(model.state_dict())
    model.load_state_dict(kept)
    return auroc("test")


def texts(splits: dict[str, pd.DataFrame], seed: int, folder: str) -> float:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    tokenizer = AutoTokenizer.from_pretrained(TEXT_MODEL)
    rows = {
        split: [
            dict(tokenizer(text, truncation=True, max_length=128), labels=label)
            for text, label in zip(own["input"], own["label"], strict=True)
        ]
        for split, own in splits.items()
    }
    arguments = TrainingArguments(
        folder,
        num_train_epochs=TEXT_EPOCHS,
        per_device_train_batch_size=BATCH // 2,
        learning_rate=5e-5,
        warmup_steps=0.1,
        weight_decay=0.01,
        train_sampling_strategy="group_by_length",
        eval_strategy="epoch",
        save_strategy="epoch",
        save_only_model=True,
        load_best_model_at_end=True,
        metric_for_best_model="auroc",
        seed=seed,
    )
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(TEXT_MODEL),
        arguments,
        train_dataset=rows["train"],
        eval_dataset=rows["val"],
        processing_class=tokenizer,
        compute_metrics=lambda it: {"auroc": roc_auc_score(it.label_ids, it.predictions @ [-1, 1])},
    )
    trainer.train()
    return trainer.predict(rows["test"]).metrics["test_auroc"]


if __name__ == "__main__":
    table, seed, *side = sys.argv[1:]
    torch.manual_seed(int(seed))
    parts = dict(list(pd.read_csv(table).groupby("split")))
    with tempfile.TemporaryDirectory() as scratch:
        print(images(parts, int(side[0])) if side else texts(parts, int(seed), scratch))
