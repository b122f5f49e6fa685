"""Chooses the device and the precision from the hardware."""

import ctypes
import os
import platform
import re

import torch

from tipmi_cli.errors import UserError
from tipmi_cli.models.compute import Compute

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
KEPT_BYTES = 1 << 30


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    if precision not in ("auto", "bf16", "fp32"):
        raise UserError(f"--precision takes auto, bf16 or fp32, not {precision!r}.")
    chosen = _choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        _keep_freed_memory()
        native = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if precision != "auto":
        return Compute(chosen, precision == "bf16", "as requested")
    return Compute(chosen, native, "the hardware has it natively" if native else "the hardware has no native bf16")


def _choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UserError(f"--device takes auto, cpu, cuda or cuda:N, not {name!r}.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise UserError(f"There is no GPU {index}: PyTorch sees {torch.cuda.device_count()}. Pass another --device.")
    return torch.device("cuda", index)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault in all its activations anew."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((M_TRIM_THRESHOLD, KEPT_BYTES), (M_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(setting, value)
