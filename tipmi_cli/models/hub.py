"""Finds pretrained models: in a local folder, in the Hugging Face cache, or by downloading them."""

from collections.abc import Collection
from pathlib import Path

from tipmi_cli.errors import UserError
from tipmi_cli.progress import say
from tipmi_cli.store.fingerprints import file_digest, fingerprint
from tipmi_cli.store.versions import cached_revision

BUILT_IN = ("small-cnn", "mlp")
"""Models that have no pretrained weights, and so nothing to download."""
DESCRIPTIONS = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def model_folder(name: str) -> Path:
    """A cached model is used without asking the network."""
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise UserError(f"The model folder {name} has no config.json. Save it in timm's or Hugging Face's layout.")
        return Path(name)
    from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

    repository = _repository(name)
    try:
        config = try_to_load_from_cache(repository, "config.json")
        if isinstance(config, str) and _has_weights(Path(config).parent):
            return Path(config).parent
        if not constants.HF_HUB_OFFLINE:
            say(f"Downloading {repository}.")
            # The weights come last, so a cache that has them has the rest too.
            snapshot_download(repository, allow_patterns=DESCRIPTIONS)
            for pattern in WEIGHTS:
                folder = Path(snapshot_download(repository, allow_patterns=[pattern]))
                if _has_weights(folder):
                    return folder
        cause = "the hub is set to offline" if constants.HF_HUB_OFFLINE else "the hub offered no weights"
    except Exception as error:  # the hub's client has no common base class for its failures
        cause = type(error).__name__
    raise UserError(
        f"The model {name!r} is not a folder, is not cached and could not be downloaded ({cause}). Check the name; "
        f"on a node without internet, first run `tipmi fetch {name}` where there is one."
    )


def only_float32(models: Collection[str], precision: str) -> bool:
    """bf16 would round the measurements that the MLP reads, and save nothing."""
    if set(models) == {"mlp"} and precision == "bf16":
        raise UserError("--precision bf16 cannot apply: the model mlp always works in float32. Leave it out.")
    return set(models) == {"mlp"}


def revisions(models: Collection[str]) -> dict[str, str]:
    """Of those that came from the hub, by repository."""
    repositories = [_repository(name) for name in models if name not in BUILT_IN and not Path(name).is_dir()]
    return {repository: revision for repository in repositories if (revision := cached_revision(repository))}


def model_identity(name: str) -> str:
    """A local folder is identified by what it holds, wherever it lies."""
    if name in BUILT_IN or not Path(name).is_dir():
        return name
    return "folder:" + fingerprint([file_digest(path) for path in sorted(Path(name).iterdir()) if path.is_file()])


def _has_weights(folder: Path) -> bool:
    for pattern in WEIGHTS:
        if files := list(folder.glob(pattern)):
            shards = files[0].stem.partition("-of-")[2]
            return len(files) >= int(shards) if shards.isdigit() else True
    return False


def _repository(name: str) -> str:
    """timm knows where its own names live; any other is a Hugging Face name."""
    if "/" in name:
        return name
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError as error:
        raise UserError(f"timm has no weights named {name!r}: {error}") from error
    return config.hf_hub_id if config is not None and config.hf_hub_id else name
