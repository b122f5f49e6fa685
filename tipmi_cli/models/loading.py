"""Refusals for model files that are damaged, and for pretrained weights that do not fit their network."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from tipmi_cli.errors import UserError, exhausted_device, some


@contextmanager
def reading(folder: Path, remedy: str = "Download or save it anew, or pass another model.") -> Iterator[None]:
    """The libraries have no common class for a bad file. Of nested blocks, the outermost gives the remedy."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, UserError) else error
        if cause is None or exhausted_device(cause):
            raise
        if isinstance(cause, PermissionError):
            remedy = "Get permission to read its files."
        reason = " ".join(str(cause).split())[:200].rstrip(".")
        raise UserError(
            f"The model in {folder} cannot be loaded ({type(cause).__name__}: {reason}). {remedy}"
        ) from cause


def refuse_unloaded(folder: Path, names: Collection[str]) -> None:
    if names:
        raise UserError(
            f"The weights in {folder} do not fit the network in its config.json: {len(names)} tensors would be left "
            f"random ({some(sorted(names), 3)}). Save the weights with their own config, or pass another model."
        )


def fully_loaded(folder: Path, build: Callable[[], nn.Module]) -> nn.Module:
    """`build()`, unless it keeps a tensor that its weights lacked.

    timm loads loosely and returns no report. It also renames keys before and after loading, so the file's keys cannot
    be compared with the result's. Hooks catch torch's own report, which reaches the outermost module last.
    """
    watched: set[nn.Module] = set()
    lacking: dict[str, Any] = {}

    def watch(parent: nn.Module, *_: object) -> None:
        if parent not in watched:
            watched.add(parent)
            hooks.enter_context(parent.register_load_state_dict_post_hook(note))

    def note(module: nn.Module, report: Any) -> None:
        nonlocal lacking
        state = module.state_dict(keep_vars=True)
        lacking = {name: state[name] for name in report.missing_keys if name in state}

    with ExitStack() as hooks, register_module_module_registration_hook(watch):
        model = build()
    kept = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    refuse_unloaded(folder, [name for name, tensor in lacking.items() if id(tensor) in kept])
    return model
