"""What `audit` finds, how often it raises a false alarm, and how long it takes.

    python benchmarks/audits.py DATA --work DIR

The cases are the report set of `unseen_shortcuts.py`, and the two scripts can share one --work.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from real_tables import whole_table
from scipy.special import expit
from shortcut_cases import HEART_INPUT, REPORT, SIDE
from sklearn.metrics import roc_auc_score
from unseen_shortcuts import prepared

import tipmi_cli as tipmi

HIDDEN = "ultrasound-blur ultrasound-banding animals-posterised animals-zoom skin-ruler skin-colour-cast"
HIDDEN += " reviews-typos reviews-drinks reviews-pets skin-sources"
CHEAP = ("ultrasound-blur", "ultrasound-banding", "heart-hospitals")
NO_TIE_AUDITS = 60


def found(options: argparse.Namespace) -> None:
    """The best found score's AUROC for the hidden shortcut, within a class, on test rows."""
    rows = {}
    for name in HIDDEN.split():
        for tie in (0.9, 0.8, 0.7):
            with prepared(name, 0, tie, options) as (work, dataset):
                run = tipmi.baseline("l2", name="l2", work=work)
                table = tipmi.audit(run.path, on="test", work=work).found.merge(dataset.rows.query("split == 'test'"))
            aurocs = [
                np.mean([roc_auc_score(part["v1"], part[column]) for _, part in table.groupby("label")])
                for column in table.filter(like="found_")
            ]
            rows.setdefault(name, {})[tie] = max((max(it, 1 - it) for it in aurocs), default=np.nan)
        print(name, rows[name], flush=True)
    print(pd.DataFrame(rows).T.round(2).to_string(na_rep="none"))


def alarms(options: argparse.Namespace) -> None:
    """With no tie, `l2` has no reason to lean on the shortcut's column. The whole skin data has real shortcuts too."""
    audits = [(name, seed) for seed in range(3) for name, (_, tie) in REPORT.items() if tie]
    audits += [(name, seed) for seed in range(3, NO_TIE_AUDITS) for name in CHEAP][: NO_TIE_AUDITS - len(audits)]
    records = []
    for name, seed in audits:
        with prepared(name, seed, 0.5, options) as (work, dataset):
            findings = tipmi.audit(tipmi.baseline("l2", name="l2", seed=seed, work=work).path, work=work).findings
        relied = findings[findings["verdict"] == "relies"]
        records.append(
            {
                "case": name,
                "audits": 1,
                "found": (findings["kind"] == "found").any(),
                "relies on the untied": relied["finding"].isin([it.name for it in dataset.shortcuts.values()]).any(),
                "relies on anything": len(relied) > 0,
            }
        )
        print(name, seed, relied["finding"].tolist(), findings.query("kind == 'found'")["note"].tolist(), flush=True)
    counts = pd.DataFrame(records).groupby("case").sum()
    print(pd.concat([counts, counts.sum().to_frame("all").T]).to_string())


def culprit(options: argparse.Namespace) -> None:
    """Imported scores lean on one of five columns that all go with the label, some of them with each other too."""
    first = alone = 0
    for seed in range(trials := 40):
        random, work = np.random.default_rng(seed), options.work / f"culprit-{seed}"
        labels = random.integers(2, size=2000)
        site = np.where(random.random(2000) < 0.8, labels, 1 - labels)
        columns = {
            "site": site,
            "scanner": np.where(random.random(2000) < 0.8, site, 1 - site),
            "ward": (random.integers(3, size=2000) + 2 * labels) % 5,
            "age": 50 + 10 * labels + random.normal(0, 10, 2000),
            "insured": np.where(random.random(2000) < 0.9, labels, 1 - labels),
        }
        sign, guilty = labels + random.normal(size=2000), list(columns)[seed % len(columns)]
        table = pd.DataFrame(columns | {"label": labels, "sign": sign, "id": range(2000)})
        tipmi.prepare("custom", table=table, input="sign", label="label", id="id", seed=seed, work=work)
        lean = (table[guilty] - table[guilty].mean()) / table[guilty].std()
        tipmi.import_run("theirs", table[["id"]].assign(score=expit(sign - 0.5 + lean)), work=work)
        findings = tipmi.audit(work=work).findings
        first += findings["finding"][0] == guilty
        alone += findings.query("verdict == 'relies'")["finding"].tolist() == [guilty]
    print(f"Of {trials} audits, {first} put the culprit first and {alone} blame it alone.")


def real(options: argparse.Namespace) -> None:
    skin = {"table": whole_table("skin", options.data), "input": "input", "label": "label", "mediator": "mask"}
    skin["table"]["label"] = np.take(["nevus", "melanoma"], skin["table"]["label"])
    tipmi.prepare(
        "custom", **skin, positive="melanoma", group="group", size=SIDE, fit="stretch", work=options.work / "skin"
    )
    heart = {"table": options.data / "heart/heart.csv", "input": HEART_INPUT, "label": "disease", "id": "id"}
    tipmi.prepare("custom", **heart, work=options.work / "heart")
    for work in (options.work / "skin", options.work / "heart"):
        if not (work / "runs").exists():
            print(tipmi.audit(work=work))
        tipmi.baseline("l2", work=work)
        print(tipmi.audit(work=work))


def speed(options: argparse.Namespace) -> None:
    """Whole processes on crops of the skin images. The second audit finds its features in the cache.

    So that the cache fills quickly, a small random network with as many features stands in for DINOv2.
    """
    import timm
    from PIL import Image
    from timm.models._hub import save_for_hf

    shape, model = {"patch_size": SIDE // 2, "depth": 3, "img_size": SIDE}, options.work / "stand-in"
    save_for_hf(timm.create_model("vit_small_patch16_224", **shape), model, model_args=shape, safe_serialization=True)
    skin, random = whole_table("skin", options.data), np.random.default_rng(0)
    (folder := options.work / "crops").mkdir(exist_ok=True)
    for count in options.rows:
        table = skin.sample(count, replace=True, random_state=0).reset_index(drop=True).drop(columns="mask")
        for at, source in enumerate(table["input"]):
            picture, (left, top) = Image.open(source), random.integers(12, size=2).tolist()
            picture.crop((left, top, left + picture.width - 12, top + picture.height - 12)).save(folder / f"{at}.jpg")
        table["input"], work = [str(folder.resolve() / f"{at}.jpg") for at in table.index], options.work / f"{count}"
        tipmi.prepare("custom", table=table, input="input", label="label", group="group", size=SIDE, work=work)
        for cache in ("empty", "filled"):
            started, command = time.perf_counter(), [sys.executable, "-m", "tipmi_cli", "audit", "--work", str(work)]
            subprocess.run([*command, "--model", str(model)], check=True, capture_output=True)
            print(f"{count:,} images, {cache} cache: {time.perf_counter() - started:.1f} s", flush=True)


PARTS = {part.__name__: part for part in (found, alarms, culprit, real, speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000], help="for speed")
    options = parser.parse_args(namespace=argparse.Namespace(report=True))
    options.work.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
