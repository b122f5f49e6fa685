"""What made a trained artifact, besides its settings and inputs: our code, and a hub model's revision."""

from pathlib import Path

from tipmi_cli.store.manifest import Manifest

TRAINED = ("teacher", "run")
VERSIONS = {"mcpm": 2, "scpm": 2, "dfr": 2, "tipmi-plus": 3}
"""Raise a method's, `teacher`'s, the `loop`'s or the cached `features`' when its results change. The others are 1."""


def code_versions(method: str) -> dict[str, int]:
    return {name: VERSIONS[name] for name in ("loop", method) if name in VERSIONS}


def why_outdated(manifest: Manifest) -> str | None:
    """Such an artifact is whole and still counts, but its command would give something else today."""
    if manifest.kind not in TRAINED:
        return None
    for name, version in code_versions(manifest.settings.get("method", manifest.kind)).items():
        if manifest.details.get("code", {}).get(name, 1) < version:
            return f"an earlier version of {'the training loop' if name == 'loop' else name} made it"
    for repository, revision in manifest.details.get("revisions", {}).items():
        if cached_revision(repository) not in (None, revision):
            return f"it started from another revision of {repository}"
    return None


def cached_revision(repository: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repository, "config.json")
    return Path(config).parent.name if isinstance(config, str) else None
