"""Runs a study on this machine: a worker for each GPU, or a few on the CPU. Workers live on, to import torch once."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

from tipmi_cli.parallel import cpu_count
from tipmi_cli.progress import say
from tipmi_cli.signals import handling_stops
from tipmi_cli.studies.job import Job
from tipmi_cli.studies.stages import Stage

MAX_CPU_WORKERS = 8
SECONDS_TO_SAVE = 60


class Worker:
    """A pool of one, so that a process that is killed fails its own stage and no other."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.restart()

    def restart(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, (self.environment,))

    def submit(self, job: Job, stage: Stage) -> Future[bool]:
        try:
            return self.pool.submit(job, stage)
        except BrokenProcessPool:
            self.restart()
            return self.pool.submit(job, stage)


def run_locally(stages: list[Stage], job: Job, jobs: int | None) -> None:
    workers = [Worker(job.environment() | devices) for devices in _slots(jobs, job.threads)]
    say(f"Running {len(stages):,} stages, {len(workers)} at a time.")
    others = set(multiprocessing.active_children())

    def stop(number: int, _: object) -> None:
        """A worker that is training saves its state first, and `shutdown` waits for that."""
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        raise SystemExit(128 + number)

    try:
        with handling_stops(stop):
            for count, (stage, done) in enumerate(_schedule(stages, job, workers), 1):
                outcome = "done" if done else "not run" if stage.is_blocked() else "FAILED"
                say(f"[{count}/{len(stages)}] {stage.title}: {outcome}")
    finally:
        for worker in workers:
            worker.pool.shutdown(cancel_futures=True)


def _schedule(stages: list[Stage], job: Job, workers: list[Worker]) -> Iterator[tuple[Stage, bool]]:
    """Always start the first stage that is ready, so that workspaces are finished one after another."""
    waiting, unfinished, idle = dict.fromkeys(stages), set(stages), list(workers)
    running: dict[Future[bool], tuple[Stage, Worker]] = {}
    while unfinished:
        ready = (stage for stage in list(waiting) if unfinished.isdisjoint([*stage.needs, *stage.after]))
        while idle and (stage := next(ready, None)):
            del waiting[stage]
            worker = idle.pop()
            running[worker.submit(job, stage)] = stage, worker
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            stage, worker = running.pop(future)
            unfinished.remove(stage)
            idle.append(worker)
            if isinstance(future.exception(), BrokenProcessPool):
                stage.log.parent.mkdir(parents=True, exist_ok=True)
                with stage.log.open("a") as log:
                    print("\nThe worker was killed, perhaps for lack of memory. Rerun, with fewer --jobs.", file=log)
                yield stage, False
            else:
                yield stage, future.result()


def _slots(jobs: int | None, threads: int) -> list[dict[str, str]]:
    import torch

    from tipmi_cli.models.compute import gpu_problem

    if gpu_problem():
        return [{}] * (jobs or max(1, min(MAX_CPU_WORKERS, cpu_count() // threads)))
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
    return [{"CUDA_VISIBLE_DEVICES": gpus[slot % count]} for slot in range(jobs or count)]


def _set_up(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A study that is killed must not leave workers holding the GPUs."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)
