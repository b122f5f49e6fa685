"""Bodies for images. They take uint8 [B, 1 or 3, size, size]."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from tipmi_cli.modalities.values import SCORING_PIXELS, Images
from tipmi_cli.models.base import DEPTHS, Body, Feed
from tipmi_cli.models.compute import Compute
from tipmi_cli.models.loading import fully_loaded

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ImageBody(Body):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        size: int,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        side: int | None = None,
    ) -> None:
        """Images come at `size`, and the layers see them at `side`."""
        super().__init__()
        self.side = side or size
        self.spec = {"size": size} | ({"side": side} if self.side != size else {})
        self.register_buffer("mean", 255 * torch.tensor(mean).reshape(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).reshape(1, -1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        """Grey images become three channels by broadcasting."""
        if "side" in self.spec:
            images = interpolate(images.float(), self.side, mode="bilinear", antialias=True)
        return ((images.float() - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def feed(self, values: Images, compute: Compute) -> Feed:
        batch = max(2, SCORING_PIXELS[compute.device.type] // self.side**2)
        return Feed(len(values), lambda rows: values.load(rows, compute.device), batch)


class SmallCnn(ImageBody):
    """Three convolutions and a hidden layer, trained from scratch: enough for images of a few dozen pixels."""

    def __init__(self, folder: Path | None, pretrained: bool, size: int, side: int | None = None) -> None:
        super().__init__(size, side=side)
        self.width = 128
        layers: list[nn.Module] = []
        for before, after in ((3, 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        side = -(-self.side // 8)
        window = -(-side // 4)
        pool = nn.MaxPool2d(window, ceil_mode=True) if window > 1 else nn.Identity()
        hidden = nn.Linear(64 * (-(-side // window)) ** 2, self.width)
        self.layers = nn.Sequential(*layers, pool, nn.Flatten(), hidden, nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(self.normalised(images))


class TimmBody(ImageBody):
    model: Any

    def __init__(
        self, folder: Path, pretrained: bool, size: int, side: int | None = None, depths: bool = False
    ) -> None:
        """With `depths`, the features include each channel's mean and spread at a third and two thirds of the way."""
        config = json.loads((folder / "config.json").read_text())
        trained_on = config.get("pretrained_cfg", config)
        super().__init__(size, trained_on.get("mean", IMAGENET_MEAN), trained_on.get("std", IMAGENET_STD), side)
        self.config = config
        sizing = {"img_size": self.side} if trained_on.get("fixed_input_size") else {}
        self.model = fully_loaded(folder, lambda: self.build(f"local-dir:{folder}", pretrained, sizing))
        if depths and hasattr(self.model, "forward_intermediates"):
            self.spec["depths"], stages = True, len(self.model.feature_info)
            self.stages = sorted({max(0, round(stages * share) - 1) for share in DEPTHS})
            with torch.no_grad():
                self.early_width = self.eval()(torch.zeros(2, 3, size, size)).shape[1] - self.width
            self.width += self.early_width

    def build(self, name: str, pretrained: bool, sizing: dict[str, int]) -> nn.Module:
        import timm

        model = timm.create_model(name, pretrained=pretrained, num_classes=0, **sizing)
        self.width = model.head_hidden_size
        return model

    def forward(self, images: Tensor) -> Tensor:
        if "depths" not in self.spec:
            return self.model(self.normalised(images))
        last, maps = self.model.forward_intermediates(self.normalised(images), self.stages, norm=True)
        early = [part for it in maps for part in (it.mean((2, 3)), it.std((2, 3), correction=0))]
        return torch.cat([self.model.forward_head(last), *early], dim=1)

    def describe(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(self.config, indent=2) + "\n")


class TransformersImageBody(ImageBody):
    def __init__(self, folder: Path, pretrained: bool, size: int, side: int | None = None) -> None:
        from tipmi_cli.models.transformers_models import load_transformer

        processor = folder / "preprocessor_config.json"
        scaling = json.loads(processor.read_text()) if processor.is_file() else {}
        super().__init__(size, scaling.get("image_mean", IMAGENET_MEAN), scaling.get("image_std", IMAGENET_STD), side)
        self.model = load_transformer("AutoModel", folder, pretrained, "pixel_values")
        self.model.eval()
        with torch.no_grad():
            self.width = self(torch.zeros(2, 3, size, size)).shape[1]

    def keep_all_patches(self) -> None:
        """A masked autoencoder drops most patches at random, even in evaluation mode."""
        if self.model.config.model_type == "vit_mae":
            self.model.config.mask_ratio = 0.0

    def forward(self, images: Tensor) -> Tensor:
        config = self.model.config
        options: dict[str, Any] = {"interpolate_pos_encoding": True} if hasattr(config, "patch_size") else {}
        if config.model_type == "vit_mae" and not config.mask_ratio:
            # It would still shuffle the patches, and round differently each time.
            patches = (self.side // config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)
        hidden = self.model(pixel_values=self.normalised(images), **options).last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    def describe(self, folder: Path) -> None:
        self.model.config.save_pretrained(folder)
