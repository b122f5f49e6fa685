"""A body's two passes as CUDA graphs. A fast GPU runs kernels sooner than Python can launch them."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

ROOM = 3
"""Free memory must hold a step this many times: the graphs keep their own, and a new shape first runs without one."""


@dataclass(frozen=True)
class Recording:
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    batch: Tensor
    features: Tensor
    gradient: Tensor
    """The loss's, by the features."""
    reached: list[nn.Parameter]


class Replay:
    """Stands in for `body.forward`, once in a step. A shape of batch is run plainly first, and recorded when it recurs.

    torch's `make_graphed_callables` takes trial steps, which move batch norm's statistics, and holds a set of
    gradients for every shape. Here all shapes share one.
    """

    def __init__(self, body: nn.Module) -> None:
        self.plain: Callable[[Tensor], Tensor] = body.forward
        self.parameters = list(body.parameters())
        self.gradients: dict[nn.Parameter, Tensor] = {}
        self.recordable: dict[torch.Size, bool] = {}
        self.recordings: dict[torch.Size, Recording] = {}
        self.pool = torch.cuda.graph_pool_handle()
        self.pending: Recording | None = None

    def __call__(self, batch: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.plain(batch)
        assert self.pending is None, "a second pass would overwrite the activations of the first"
        if batch.shape not in self.recordable:
            return self._try(batch)
        if not self.recordable[batch.shape]:
            return self.plain(batch)
        if batch.shape not in self.recordings:
            self.recordings[batch.shape] = self._record(batch.clone())
        self.pending = recording = self.recordings[batch.shape]
        recording.batch.copy_(batch)
        recording.forward.replay()
        features = recording.features.detach().requires_grad_()
        features.register_hook(self._backward)
        return features

    def _backward(self, gradient: Tensor) -> None:
        recording, self.pending = self.pending, None
        assert recording is not None
        recording.gradient.copy_(gradient)
        recording.backward.replay()
        for parameter in recording.reached:
            parameter.grad = self.gradients[parameter]

    def _try(self, batch: Tensor) -> Tensor:
        """A graph cannot hold a wait for the GPU, and it would repeat any choice that was drawn on the CPU."""
        random, before = torch.get_rng_state(), torch.cuda.memory_allocated()
        with warnings.catch_warnings(record=True, action="always") as caught:
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode(max(mode, 1))
            try:
                features = self.plain(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        needed = torch.cuda.memory_allocated() - before + sum(parameter.nbytes for parameter in self.parameters)
        fits = ROOM * needed < torch.cuda.mem_get_info()[0]
        self.recordable[batch.shape] = fits and not waits and torch.equal(random, torch.get_rng_state())
        return features

    def _record(self, batch: Tensor) -> Recording:
        self.gradients = self.gradients or {parameter: torch.empty_like(parameter) for parameter in self.parameters}
        forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's, go on using the GPU meanwhile.
        with torch.cuda.graph(forward, self.pool, capture_error_mode="thread_local"):
            features = self.plain(batch)
        gradient = torch.empty_like(features)
        with torch.autocast("cuda", enabled=False), torch.cuda.graph(backward, self.pool, None, "thread_local"):
            found = torch.autograd.grad(features, self.parameters, gradient, allow_unused=True)
            reached = {it: own for it, own in zip(self.parameters, found, strict=True) if own is not None}
            torch._foreach_copy_([self.gradients[parameter] for parameter in reached], list(reached.values()))
        return Recording(forward, backward, batch, features.detach(), gradient, list(reached))


@contextmanager
def replaying(body: nn.Module) -> Iterator[None]:
    """Does nothing to a body that is on the CPU or has nothing to train."""
    if not any(parameter.is_cuda for parameter in body.parameters()):
        yield
        return
    body.forward = Replay(body)
    try:
        yield
    finally:
        del body.forward
