"""What this machine has: cores, memory and GPUs."""

import contextlib
import os
import subprocess
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

import psutil
import torch

from fusecheck.errors import UsageError
from fusecheck.execution.lifeline import Fork

Answer = TypeVar("Answer")

_GIB = 2**30
# A worker is three processes with torch loaded; a slow one also holds large tensors and bounds.
HOST_BYTES = {False: 2 * _GIB, True: 4 * _GIB}
GPU_BYTES = {False: 2 * _GIB, True: 5 * _GIB}
_CGROUP = Path("/sys/fs/cgroup")


def gpu_count() -> int:
    """Asks the management library, so that this process takes no CUDA context."""
    return torch.cuda.device_count()


def default_device() -> str:
    return "cuda" if gpu_count() else "cpu"


def gpu_environment(worker: int) -> dict[str, str]:
    """Gives each worker one of the visible GPUs, in turn."""
    count = max(gpu_count(), 1)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    return {"CUDA_VISIBLE_DEVICES": names[worker % len(names)]}


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    old = [*_numbers(cgroup / "cpu/cpu.cfs_quota_us"), *_numbers(cgroup / "cpu/cpu.cfs_period_us")]
    for limit in (old, *(_numbers(group / "cpu.max") for group in _own_groups(cgroup))):
        if len(limit) == 2 and limit[0] > 0:
            cores = min(cores, max(limit[0] // limit[1], 1))
    return cores


def free_host_bytes(cgroup: Path = _CGROUP) -> int:
    limits = [cgroup / "memory/memory.limit_in_bytes"]
    limits += [group / "memory.max" for group in _own_groups(cgroup)]
    return min([psutil.virtual_memory().available, *(n for path in limits for n in _numbers(path))])


def without_context(question: Callable[[], Answer]) -> Answer:
    """Ask in a fork, since a process that has a CUDA context can fork no worker that uses CUDA."""
    if not gpu_count() or torch.cuda.is_initialized():
        return question()

    def answer(connection: Connection) -> None:
        with contextlib.suppress(RuntimeError):
            connection.send(question())

    fork = Fork(answer)
    try:
        return fork.connection.recv()  # type: ignore[no-any-return]
    except EOFError:
        # Loading the driver without a context is enough to spoil forks, so nothing is lost.
        with contextlib.suppress(RuntimeError):
            return question()
        raise UsageError("CUDA does not start here. Run `fusecheck doctor`.") from None
    finally:
        fork.stop()


def free_gpu_bytes() -> list[int]:
    """For each visible GPU. Empty if the driver's tool cannot say."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError):
        rows = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout
        free = dict(row.replace(" ", "").split(",") for row in rows.splitlines())
        uuids = [torch.cuda.get_device_properties(i).uuid for i in range(gpu_count())]
        return [int(free[f"GPU-{uuid}"]) * 2**20 for uuid in uuids]
    return []


def workers_for(cores: int, host_bytes: int, gpu_bytes: list[int], slow: bool) -> int:
    limits = [cores, host_bytes // HOST_BYTES[slow]]
    if gpu_bytes:
        # Workers go to the GPUs in turn, so the fullest one sets the limit.
        limits.append(min(gpu_bytes) // GPU_BYTES[slow] * len(gpu_bytes))
    return max(min(limits), 1)


def automatic_workers(device: str, slow: bool) -> int:
    gpus = without_context(free_gpu_bytes) if device != "cpu" else []
    return workers_for(usable_cores(), free_host_bytes(), gpus, slow)


def _own_groups(cgroup: Path) -> list[Path]:
    """This process's control group and those above it."""
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        return [cgroup / group for group in (own, *own.parents)]
    return [cgroup]


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
