"""Builds a network for some values from a model's name, and rebuilds a saved one offline."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from tipmi_cli.errors import UserError
from tipmi_cli.modalities.values import Images, Numbers, Values
from tipmi_cli.models.base import SPEC_FILE, Body, Classifier, Network
from tipmi_cli.models.bottlenecks import Regressor, Segmenter, SmallUnetBody, UnetBody, Writer, WriterBody
from tipmi_cli.models.hub import BUILT_IN, model_folder
from tipmi_cli.models.image import SmallCnn, TimmBody, TransformersImageBody
from tipmi_cli.models.loading import reading
from tipmi_cli.models.tabular import Mlp
from tipmi_cli.models.text import TextBody
from tipmi_cli.store.manifest import WEIGHTS_FILE, has_weights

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
}
NETWORKS = {"Classifier": Classifier, "Regressor": Regressor, "Segmenter": Segmenter, "Writer": Writer}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def new_body(model: str, values: Values, pretrained: bool, max_length: int | None) -> Body:
    """`values` are the training rows': numbers are standardised by them."""
    if isinstance(values, Numbers):
        if model != "mlp":
            raise UserError(f"Numbers are read by the model mlp, not {model!r}. Leave --model out.")
        mlp = Mlp(None, False, values.array.shape[1])
        mlp.scaler.fit(values.array)
        return mlp
    if isinstance(values, Images) and model == "small-cnn":
        return SmallCnn(None, False, values.size)
    if model in BUILT_IN:
        raise UserError(f"The model {model} cannot read {values.kind} values. Pass another --model.")
    folder = model_folder(model)
    if isinstance(values, Images):
        with reading(folder):
            if _is_timm(folder):
                return TimmBody(folder, pretrained, values.size)
            image_body = TransformersImageBody(folder, pretrained, values.size)
        image_body.keep_all_patches()
        return image_body
    if _is_timm(folder):
        raise UserError(f"The model {model} reads images, not text. Pass another --model.")
    assert max_length is not None
    body = TextBody(folder, pretrained, max_length)
    remedy = f"Pass a multilingual --model (and --mediator-model, for mbm), such as {MULTILINGUAL}."
    body.check_vocabulary(values.texts, remedy)
    return body


def new_unet(model: str, size: int, pretrained: bool) -> Body:
    if model == "small-cnn":
        return SmallUnetBody(None, False, size)
    if model in BUILT_IN or not _is_timm(folder := model_folder(model)):
        raise UserError(f"A U-Net needs a timm encoder, and {model} is not one. Pass --mediator-model resnet18.")
    with reading(folder, "If a U-Net cannot use this encoder, pass --mediator-model resnet18."):
        return UnetBody(folder, pretrained, size)


def load_network(folder: Path) -> Network:
    if not has_weights(folder):
        raise UserError(f"{folder} has no weights; a study may have discarded them. Rerun its command with --force.")
    with reading(folder, "Its files are damaged: restore them from a copy, or delete it and train it again."):
        saved = json.loads((folder / SPEC_FILE).read_text())
        network = NETWORKS[saved["network"]](BODIES[saved["body"]](folder, False, **saved["spec"]), saved["outputs"])
        weights = load_file(folder / WEIGHTS_FILE)
        if weights.keys() != network.weights().keys():
            raise UserError(f"The weights in {folder} do not fit the network that the installed libraries build.")
        network.load_state_dict(weights, strict=False)
    return channels_last(network).eval()


def channels_last(network: Network) -> Network:
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return network


def _is_timm(folder: Path) -> bool:
    with reading(folder):
        return "architecture" in json.loads((folder / "config.json").read_text())
