"""One model on several processes under torchrun. Each runs its share of a batch; all compute the whole loss."""

import atexit
import os

import torch
from torch import Tensor, nn
from torch import distributed as dist


def join(device: torch.device) -> None:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_PORT" in os.environ and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def wait_for_all() -> None:
    if size() > 1:
        dist.barrier()


def own_share(rows: Tensor) -> Tensor:
    return rows[rank() :: size()]


def gather(outputs: Tensor, count: int) -> Tensor:
    """The outputs of all `count` rows, with a gradient through this process's own."""
    if size() == 1:
        return outputs
    whole = outputs.new_zeros((count, *outputs.shape[1:]))
    whole[rank() :: size()] = outputs.detach()
    dist.all_reduce(whole)
    whole[rank() :: size()] = outputs
    return whole


def sum_gradients(network: nn.Module) -> None:
    if size() > 1:
        gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        dist.all_reduce(flat)
        for gradient, total in zip(gradients, flat.split([each.numel() for each in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape))


def copy_buffers_from_lead(network: nn.Module) -> None:
    """Batch norm statistics drift apart, since each process sees only its own rows."""
    if size() > 1:
        for buffer in network.buffers():
            dist.broadcast(buffer.contiguous(), 0)
