"""Builds a network for some values from a model's name, and rebuilds a saved one offline."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Images, Numbers, Texts, Values
from tipmi_cli.models.base import SPEC_FILE, Body, Classifier, Network
from tipmi_cli.models.bottlenecks import Regressor, Segmenter, SmallUnetBody, UnetBody, Writer, WriterBody
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.frozen import BACKBONE_FOLDER, Backbone, Frozen, thaw
from tipmi_cli.models.hub import BUILT_IN, model_folder, model_identity, revisions
from tipmi_cli.models.image import SmallCnn, TimmBody, TransformersImageBody
from tipmi_cli.models.loading import reading
from tipmi_cli.models.tabular import Mlp
from tipmi_cli.models.text import TextBody
from tipmi_cli.store.artifact import Artifact
from tipmi_cli.store.feature_cache import cache_folder
from tipmi_cli.store.manifest import WEIGHTS_FILE, has_weights
from tipmi_cli.store.versions import VERSIONS

# These names are written to network.json, so they are part of the workspace format.
BODIES: dict[str, Any] = {
    "SmallCnn": SmallCnn,
    "TimmBody": TimmBody,
    "TransformersImageBody": TransformersImageBody,
    "TextBody": TextBody,
    "Mlp": Mlp,
    "UnetBody": UnetBody,
    "SmallUnetBody": SmallUnetBody,
    "WriterBody": WriterBody,
    "Frozen": lambda folder, _, **spec: Frozen(Backbone(folder / BACKBONE_FOLDER, load_network), **spec),
}
NETWORKS = {
    "Network": Network,
    "Classifier": Classifier,
    "Regressor": Regressor,
    "Segmenter": Segmenter,
    "Writer": Writer,
}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def new_body(
    model: str, values: Values, pretrained: bool, max_length: int | None, side: int | None = None, depths: bool = False
) -> Body:
    """`values` are the training rows': numbers are standardised by them."""
    if isinstance(values, Numbers):
        if model != "mlp":
            raise UserError(f"Numbers are read by the model mlp, not {model!r}. Leave --model out.")
        mlp = Mlp(None, False, values.array.shape[1])
        mlp.scaler.fit(values.array)
        return mlp
    if isinstance(values, Images) and model == "small-cnn":
        return SmallCnn(None, False, values.size, side)
    if model in BUILT_IN:
        raise UserError(f"The model {model} cannot read {values.kind} values. Pass another --model.")
    folder = model_folder(model)
    if isinstance(values, Images):
        with reading(folder):
            if _is_timm(folder):
                return TimmBody(folder, pretrained, values.size, side, depths)
            image_body = TransformersImageBody(folder, pretrained, values.size, side)
        image_body.keep_all_patches()
        return image_body
    if _is_timm(folder):
        raise UserError(f"The model {model} reads images, not text. Pass another --model.")
    assert max_length is not None
    _vet(values, body := TextBody(folder, pretrained, max_length, depths=depths))
    return body


def _vet(values: Values, body: Body) -> None:
    if isinstance(body, TextBody) and isinstance(values, Texts):
        remedy = f"Pass a multilingual --model (and --mediator-model, for mbm), such as {MULTILINGUAL}."
        body.check_vocabulary(values.texts, remedy)


def frozen_body(
    model: str, values: Images | Texts, max_length: int | None, side: int | None, compute: Compute
) -> Frozen:
    """Standardised by `values`. The model is saved once in the cache, and most commands then never load it."""
    model_folder(model)
    reads = [values.size, side or values.size] if isinstance(values, Images) else max_length
    settings = {"model": model_identity(model), "revisions": revisions([model]), "reads": reads}
    saved = Artifact(Path(), "backbone", settings | {"version": VERSIONS.get("features", 1)}, {}).kept_in(
        cache_folder()
    )

    def make(folder: Path, _scratch: Path) -> dict[str, Any]:
        network = Network(new_body(model, values.subset(np.arange(0)), True, max_length, side, depths=True), 0)
        network.save(folder)
        return {"width": network.body.width, "early": network.body.early_width, "size": network.parameter_count}

    # Whether the cache has it must not change the random numbers that follow.
    with torch.random.fork_rng([]):
        facts = saved.build(make, force=True).details
        body = Frozen(Backbone(saved.path, load_network), saved.fingerprint, facts["width"], facts["size"])
        body.standardise(body.features(values, compute, partial(_vet, values)), facts["early"])
    return body


def new_unet(model: str, size: int, pretrained: bool, side: int | None = None) -> Body:
    if model == "small-cnn":
        return SmallUnetBody(None, False, size, side)
    if model in BUILT_IN or not _is_timm(folder := model_folder(model)):
        raise UserError(f"A U-Net needs a timm encoder, and {model} is not one. Pass --mediator-model resnet18.")
    with reading(folder, "If a U-Net cannot use this encoder, pass --mediator-model resnet18."):
        return UnetBody(folder, pretrained, size, side)


def load_network(folder: Path, cached: bool = False) -> Network:
    """With `cached`, one that was trained on frozen features goes on reading and adding to the cache of them."""
    if not has_weights(folder):
        raise UserError(f"{folder} has no weights; a study may have discarded them. Rerun its command with --force.")
    with reading(folder, "Its files are damaged: restore them from a copy, or delete it and train it again."):
        saved = json.loads((folder / SPEC_FILE).read_text())
        network = NETWORKS[saved["network"]](BODIES[saved["body"]](folder, False, **saved["spec"]), saved["outputs"])
        weights = load_file(folder / WEIGHTS_FILE)
        if weights.keys() != network.weights().keys():
            raise UserError(f"The weights in {folder} do not fit the network that the installed libraries build.")
        network.load_state_dict(weights, strict=False)
    if isinstance(network, Classifier) and isinstance(network.body, Frozen) and not cached:
        thaw(network)
    return channels_last(network).eval()


def channels_last(network: Network) -> Network:
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return network


def _is_timm(folder: Path) -> bool:
    with reading(folder):
        return "architecture" in json.loads((folder / "config.json").read_text())
