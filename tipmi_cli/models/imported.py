"""Classifiers from elsewhere, run by their own libraries and with their own preprocessing.

Nothing is unpickled, and no code from a model's folder is run.
"""

import json
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tipmi_cli.errors import UserError, some
from tipmi_cli.modalities.squares import fit_of, square
from tipmi_cli.modalities.values import Images, Numbers, Values
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.image import IMAGENET_MEAN, IMAGENET_STD
from tipmi_cli.models.loading import fully_loaded, reading
from tipmi_cli.parallel import in_threads
from tipmi_cli.progress import track

BATCH = 32
ONNX_FILE, TOKENIZER_FILE = "model.onnx", "tokenizer.json"
LONGEST = 512
"""Tokens, for a model that states no limit."""
SCALINGS = {"0-255": (0, 1 / 255), "0-1": (0, 1), "imagenet": (IMAGENET_MEAN, IMAGENET_STD)}
"""The mean and the deviation of pixels that run from 0 to 1."""


class Foreign:
    labels: list[str] | None = None
    """Of its outputs, if it names them."""
    parameters: int | None = None

    def run(self, batch: Sequence[Any], compute: Compute) -> np.ndarray:
        """[B, outputs] for RGB pictures, texts or rows of numbers."""
        raise NotImplementedError

    def outputs(self, items: Iterator[list[Any]], count: int, compute: Compute) -> np.ndarray:
        return np.concatenate([self.run(batch, compute) for batch in track(items, "Scoring", -(-count // BATCH))])


def batches_of(values: Values, originals: Sequence[Path] | None = None) -> Iterator[list[Any]]:
    """Of the `originals`, if there are any: stored images have been made square and small."""
    from tipmi_cli.modalities.image_files import whole_picture

    def load(rows: np.ndarray) -> list[Any]:
        if originals is not None:
            return [whole_picture(originals[row]) for row in rows]
        if isinstance(values, Images):
            images = values.load(torch.tensor(rows), torch.device("cpu")).expand(-1, 3, -1, -1)
            return list(map(Image.fromarray, images.permute(0, 2, 3, 1).numpy()))
        return list(values.array[rows]) if isinstance(values, Numbers) else list(values.subset(rows).texts)

    return in_threads(load, np.split(np.arange(len(values)), range(BATCH, len(values), BATCH)))


class LibraryModel(Foreign):
    """A timm or Hugging Face classifier's folder."""

    def __init__(self, folder: Path, reads: str) -> None:
        if not any(folder.glob("model*.safetensors")):
            raise UserError(
                f"{folder} has no model.safetensors. Other weights are pickled, and loading those can run code: save "
                "the model again with `save_pretrained`, or with timm's `save_for_hf(..., safe_serialization=True)`."
            )
        with reading(folder):
            config = json.loads((folder / "config.json").read_text())
            if "architecture" in config and reads == "image":
                self._from_timm(folder, config)
            elif "architecture" not in config and reads != "numbers":
                self._from_transformers(folder, reads)
            else:
                raise UserError(f"The model in {folder} does not read {reads}, which is the dataset's input.")
        self.parameters = sum(parameter.numel() for parameter in self.model.parameters())

    def _from_timm(self, folder: Path, config: dict[str, Any]) -> None:
        import timm

        self.model: Any = fully_loaded(folder, lambda: timm.create_model(f"local-dir:{folder}", pretrained=True))
        transform = timm.data.create_transform(**(wanted := timm.data.resolve_model_data_config(self.model)))
        mode = "L" if wanted["input_size"][0] == 1 else "RGB"
        self.encode: Any = lambda batch: {"x": torch.stack([transform(image.convert(mode)) for image in batch])}
        self.labels = config.get("label_names")

    def _from_transformers(self, folder: Path, reads: str) -> None:
        import transformers

        from tipmi_cli.models.transformers_models import load_pretrained, load_tokenizer

        task = "Image" if reads == "image" else "Sequence"
        self.model = load_pretrained(f"AutoModelFor{task}Classification", folder, torch.float32)
        if reads == "image":
            processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            self.encode = lambda batch: processor(batch, return_tensors="pt")
        else:
            tokenizer = load_tokenizer(folder)
            most = min(tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", LONGEST))
            options = {"padding": True, "truncation": True, "max_length": most, "return_tensors": "pt"}
            self.encode = lambda batch: tokenizer(batch, **options)
        named = [name for _, name in sorted(self.model.config.id2label.items())]
        self.labels = None if named[0] == "LABEL_0" else named

    @torch.no_grad()
    def run(self, batch: Sequence[Any], compute: Compute) -> np.ndarray:
        inputs = {name: tensor.to(compute.device) for name, tensor in self.encode(batch).items()}
        outputs = self.model.to(compute.device).eval()(**inputs)
        return getattr(outputs, "logits", outputs).float().cpu().numpy()


class OnnxModel(Foreign):
    """On the CPU. One of our own exports describes itself."""

    def __init__(self, folder: Path, described: dict[str, Any], pixels: str | None) -> None:
        """`described` is the dataset's input."""
        import onnxruntime

        with reading(folder):
            self.session = onnxruntime.InferenceSession(folder / ONNX_FILE, providers=["CPUExecutionProvider"])
        about, self.inputs = self.session.get_modelmeta().custom_metadata_map, self.session.get_inputs()
        self.is_ours = '"tipmi"' in about.get("run", "")
        self.labels = json.loads(about["labels"]) if self.is_ours else None
        floats = [it.name for it in self.session.get_outputs() if it.type in ("tensor(float)", "tensor(double)")]
        if not floats:
            raise UserError("The ONNX model has no output of scores. From scikit-learn, convert with zipmap=False.")
        self.output = "logits" if "logits" in floats else floats[0]
        self.described, self.pixels, first = described, pixels, self.inputs[0]
        reads = "text" if "int64" in first.type or "int32" in first.type else {4: "image"}.get(len(first.shape))
        if (reads or "numbers") != described["kind"] or (reads != "text" and len(self.inputs) > 1):
            taken = some(f"{it.name} {it.shape}" for it in self.inputs)
            raise UserError(f"The ONNX model takes {taken}, and the dataset's input is {described['kind']}.")
        if (reads == "image" and "uint8" not in first.type) != (pixels is not None):
            raise UserError(
                "--pixels is for an ONNX model that takes images as floats: leave it out."
                if pixels
                else f"The ONNX model does not say how its pixels are scaled. Pass --pixels {' or '.join(SCALINGS)}."
            )
        own = json.loads(about["preprocessing"]) if self.is_ours else {}
        self.fit, names = fit_of(own), own.get("names")
        if names and names != described["preprocessing"]["names"]:
            raise UserError(
                f"The ONNX model reads the columns {some(names, 20)}, in that order, and not the dataset's."
            )
        if reads == "text":
            self.tokenizer = _tokenizer(about.get("tokenizer") if self.is_ours else None, folder, first.shape[1])

    def run(self, batch: Sequence[Any], compute: Compute) -> np.ndarray:
        fixed = self.inputs[0].shape[0]
        size = fixed if isinstance(fixed, int) and fixed > 0 else len(batch)
        filled = [*batch, *[batch[-1]] * (-len(batch) % size)]
        with reading(Path(ONNX_FILE), "It must take the dataset's input, and give a score for each class."):
            parts = [
                self.session.run([self.output], self._fed(filled[at:][:size])) for at in range(0, len(filled), size)
            ]
        return np.concatenate([part.reshape(size, -1) for (part,) in parts])[: len(batch)]

    def _fed(self, batch: list[Any]) -> dict[str, np.ndarray]:
        if self.described["kind"] == "text":
            rows = self.tokenizer.encode_batch(batch)
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            arrays = [[getattr(row, fields.get(it.name, "ids")) for row in rows] for it in self.inputs]
        else:
            arrays = [batch if self.described["kind"] == "numbers" else self._images(batch)]
        kinds = [it.type.removeprefix("tensor(")[:-1] for it in self.inputs]
        return {
            it.name: np.array(array, "float32" if kind == "float" else kind)
            for it, array, kind in zip(self.inputs, arrays, kinds, strict=True)
        }

    def _images(self, batch: list[Image.Image]) -> Any:
        shape = self.inputs[0].shape[1:]
        first = shape[0] in (1, 3)
        channels, *sides = shape if first else (shape[2], *shape[:2])
        height, width = (it if isinstance(it, int) else self.described["preprocessing"]["size"] for it in sides)
        batch = batch if self.fit == "stretch" else [square(it, width, self.fit) for it in batch]
        resized = [it.convert("L" if channels == 1 else "RGB") for it in batch]
        array = np.stack([np.atleast_3d(it.resize((width, height), Image.Resampling.BILINEAR)) for it in resized])
        if self.pixels:
            mean, deviation = (np.resize(it, channels) for it in SCALINGS[self.pixels])
            array = (array / 255 - mean) / deviation
        return array.transpose(0, 3, 1, 2) if first else array


def _tokenizer(own: str | None, folder: Path, length: object) -> Any:
    from tokenizers import Tokenizer

    if own:
        return Tokenizer.from_str(own)
    if not (folder / TOKENIZER_FILE).is_file():
        raise UserError(f"The ONNX model reads tokens. Put its {TOKENIZER_FILE} beside it.")
    with reading(folder):
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    fixed = length if isinstance(length, int) else None
    tokenizer.enable_truncation(fixed or (tokenizer.truncation or {}).get("max_length", LONGEST))
    tokenizer.enable_padding(**(tokenizer.padding or {}) | {"length": fixed})
    return tokenizer


def need_onnx(purpose: str) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError(f'{purpose} needs the `onnx` extra. Run `pip install ".[onnx]"` in the tipmi checkout.')


def open_foreign(folder: Path, described: dict[str, Any], pixels: str | None) -> Foreign:
    if not (folder / ONNX_FILE).is_file():
        return LibraryModel(folder, described["kind"])
    need_onnx("An ONNX model")
    return OnnxModel(folder, described, pixels)
