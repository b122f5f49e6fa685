"""Diverse prototypical ensembles (To et al. 2025), by their authors' package: `pip install dpe netcal`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tipmi_cli as tipmi
from tipmi_cli.auditing.evidence import Evidence
from tipmi_cli.auditing.spec import AuditSpec
from tipmi_cli.data.graph import Graph
from tipmi_cli.store.workspace import Workspace

BATCH = 64
"""Their 256 would leave a small dataset without a whole batch."""


def import_dpe(name: str, dataset: object, work: Path, seed: int) -> str:
    """On the features that our heads read. Those have met no row, so it gets the training and the validation rows."""
    from dpe import DPE

    evidence = Evidence(Graph(Workspace(work)), AuditSpec.parse({"on": "test"}))
    features, fit, test = np.hstack(evidence.layers), evidence.studied, evidence.split("test")
    features = (features - features[fit].mean(0)) / (features[fit].std(0) + 1e-6)
    with tempfile.TemporaryDirectory() as folder:
        for split, rows in (("val", fit), ("test", test)):
            np.save(f"{folder}/feats_{split}.npy", features[rows])
        splits = np.repeat([1, 2], [len(fit), len(test)])
        pd.DataFrame({"filename": "x", "split": splits, "y": evidence.labels, "a": 0}).to_csv(f"{folder}/rows.csv")
        sizes = {"emb_dim": features.shape[1], "batch_size_train": BATCH}
        ensemble = DPE(data_dir=folder, metadata_path=f"{folder}/rows.csv", device="cpu", seed=seed, **sizes)
        ensemble.fit()
        scores = ensemble.predict_proba("test")[:, 1].numpy()
    ids = dataset.rows["id"].to_numpy()[evidence.positions[test]]
    return tipmi.import_run(name, pd.DataFrame({"id": ids, "score": scores}), work=work, force=True).name
