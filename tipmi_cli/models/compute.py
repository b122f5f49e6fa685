"""Where a network runs and in what precision, chosen from the hardware."""

import ctypes
import os
import platform
import re
from collections.abc import Collection
from dataclasses import dataclass

import torch

from tipmi_cli.errors import UserError
from tipmi_cli.models.hub import only_float32
from tipmi_cli.progress import warn


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bf16: bool
    reason: str = ""
    tf32: bool = False

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "tf32" if self.tf32 else "fp32"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}" + (f" ({self.reason})" if self.reason else "")


M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
KEPT_BYTES = 1 << 30


def choose_compute(device: str = "auto", precision: str = "auto", models: Collection[str] = ()) -> Compute:
    """For the networks named in `models`, if they are known."""
    if precision not in ("auto", "bf16", "tf32", "fp32"):
        raise UserError(f"--precision takes auto, bf16, tf32 or fp32, not {precision!r}.")
    chosen = _choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
        torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        _keep_freed_memory()
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities()["avx512_bf16"]
    if precision == "tf32" and not (native and chosen.type == "cuda"):
        raise UserError("--precision tf32 needs an NVIDIA GPU from Ampere on. Leave it out.")
    if precision == "tf32":
        return Compute(chosen, False, "as requested", tf32=True)
    if only_float32(models, precision):
        return Compute(chosen, False, "mlp has no other")
    if precision != "auto":
        return Compute(chosen, precision == "bf16", "as requested")
    return Compute(chosen, native, "the hardware has it natively" if native else "the hardware has no native bf16")


def gpu_problem(index: int = 0) -> str | None:
    """Why PyTorch cannot use this GPU. `device_count` asks the driver, so it also counts what the runtime rejects."""
    count = torch.cuda.device_count()
    if index >= count:
        return f"There is no GPU {index}: PyTorch {torch.__version__} sees {count}"
    if not torch.cuda.is_available():
        return f"PyTorch cannot start the GPU: its driver may be too old for CUDA {torch.version.cuda}"
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor < min(built_for, default=0):
        return f"GPU {index}, of compute capability {major}.{minor}, is too old for PyTorch {torch.__version__}"
    return None


def _choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UserError(f"--device takes auto, cpu, cuda or cuda:N, not {name!r}.")
    if name == "cpu":
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if not (problem := gpu_problem(index)):
        return torch.device("cuda", index)
    remedy = "See Hardware in docs/training.md, or pass --device cpu."
    # Processes under torchrun must all be on GPUs or all on the CPU.
    if name != "auto" or (index and not gpu_problem()):
        raise UserError(f"{problem}. {remedy}")
    if re.match(r"\d|GPU-|MIG-", os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("SLURM_JOB_GPUS", ""))):
        raise UserError(f"{problem}, though Slurm or CUDA_VISIBLE_DEVICES gave this job a GPU. {remedy}")
    if torch.cuda.device_count():
        warn(f"{problem}. Using the CPU.")
    return torch.device("cpu")


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault in all its activations anew."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((M_TRIM_THRESHOLD, KEPT_BYTES), (M_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(setting, value)
