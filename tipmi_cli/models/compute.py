"""Where a network runs, and in what precision."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bf16: bool
    reason: str = ""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        return f"{self.device}, {'bf16' if self.bf16 else 'fp32'}" + (f" ({self.reason})" if self.reason else "")
