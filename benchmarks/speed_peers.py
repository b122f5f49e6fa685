"""The peers' side of `speed.py`. It runs in their own environment, and prints the seconds spent training.

python speed_peers.py l2|gdro TABLE SIZE      SpuCo on JPEG files
python speed_peers.py text TABLE MAX_LENGTH   Hugging Face's Trainer
"""

import csv
import sys
import tempfile
import time

import torch

BATCH = 32
LR = 1e-5
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Jpegs(torch.utils.data.Dataset):
    def __init__(self, rows, size):
        from torchvision import transforms

        normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.rows = rows
        self.transform = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalize])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        from PIL import Image

        row = self.rows[index]
        return self.transform(Image.open(row["input"]).convert("RGB")), int(row["label"])


def spuco_trainer(method, rows, size):
    from spuco.datasets import GroupLabeledDatasetWrapper
    from spuco.robust_train import ERM, GroupDRO
    from torchvision.models import resnet50

    model, images = resnet50(num_classes=2).to(DEVICE), Jpegs(rows, size)
    optimiser = torch.optim.Adam(model.parameters(), LR, weight_decay=1e-5)
    common = {"model": model, "batch_size": BATCH, "optimizer": optimiser, "num_epochs": 1, "device": DEVICE}
    if method == "l2":
        return ERM(trainset=images, **common)
    groups = {}
    for index, row in enumerate(rows):
        groups.setdefault((int(row["label"]), int(row["site"])), []).append(index)
    return GroupDRO(trainset=GroupLabeledDatasetWrapper(images, groups), **common)


def text_trainer(rows, max_length, scratch):
    import transformers

    name = "google/bert_uncased_L-2_H-128_A-2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer([row["input"] for row in rows], truncation=True, max_length=max_length)["input_ids"]
    return transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(name),
        transformers.TrainingArguments(scratch, per_device_train_batch_size=BATCH, num_train_epochs=1),
        transformers.DataCollatorWithPadding(tokenizer),
        [{"input_ids": ids, "labels": int(row["label"])} for ids, row in zip(tokens, rows, strict=True)],
    )


def main(method, table, size):
    with open(table, newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    with tempfile.TemporaryDirectory() as scratch:
        trainer = text_trainer(rows, int(size), scratch) if method == "text" else spuco_trainer(method, rows, int(size))
        started = time.perf_counter()
        trainer.train()
        print(f"\n{time.perf_counter() - started}")


if __name__ == "__main__":
    main(*sys.argv[1:])
