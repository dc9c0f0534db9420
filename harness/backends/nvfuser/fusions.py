"""Watching loaded definitions, to see which schedulers and paths of the cache the calls take."""

import re
import threading
from collections import defaultdict
from typing import Any

import torch

from fusecheck.backends.base import Compiled, Script
from fusecheck.backends.nvfuser.kernels import normalised

_KERNEL = re.compile(r"\bnvfuser_(\w+?)_f\d+_c(\d+)_r(\d+)_g(\d+)\b")
_VECTOR = re.compile(r"/\*vec_size=\*/(\d+)")
# How far a kernel's threads work together, by the runtime functions that it calls.
_COOPERATION = {
    "across blocks": re.compile(r"grid(?:Reduce|Welford)|\.(?:reduce|welford)\w*<"),
    "within a block": re.compile(r"block(?:Reduce|Welford)"),
    "within a warp": re.compile(r"warp::"),
}
_REMEMBERED_INPUTS = 100
_WIDEST_VECTOR = 16


class KernelCacheLog:
    """The paths that one definition's calls take through its kernel cache, as coverage labels."""

    def __init__(self) -> None:
        self.facts: set[str] = set()
        # The scheduler of each kernel, by the kernel's numbers.
        self.segments: dict[tuple[str, ...], str] = {}
        # Each is a concretisation's number and a number within it.
        self.runtimes: set[tuple[str, str]] = set()
        self._keys_by_last_use: list[object] = []

    def add_call(self, inputs: list[Any]) -> bool:
        """Record a call. True if no earlier one had its cache key."""
        keys, key = self._keys_by_last_use, list(map(_cache_key, inputs))
        is_new = key not in keys
        if not is_new:
            evicted = len(keys) - keys.index(key) > _REMEMBERED_INPUTS
            self.facts.add("cache:evicted, then called again" if evicted else "cache:same inputs")
            keys.remove(key)
        keys.append(key)
        return is_new

    def add_kernels(self, source: str) -> None:
        """Record the CUDA source of a new call, whose kernels' names tell how they were made."""
        kernels = set(_KERNEL.findall(source))
        self.facts.update(f"scheduler:{scheduler}" for scheduler, *_ in kernels)
        self.segments.update((tuple(numbers), scheduler) for scheduler, *numbers in kernels)
        self.facts.update(filter(None, map(_parameters, source.split("__global__"))))
        if any(segment != "0" for *_, segment in kernels):
            self.facts.add("fusion:segmented")
        for runtime in {(concrete, number) for _, concrete, number, _ in kernels}:
            if runtime in self.runtimes:
                self.facts.add("cache:kernel reused for new inputs")
            elif any(concrete == runtime[0] for concrete, _ in self.runtimes):
                self.facts.add("cache:new heuristics")
            elif self.runtimes:
                self.facts.add("cache:new concretisation")
            self.runtimes.add(runtime)


class Fusions(Compiled):
    """A loaded script of definitions, with a log of each one's kernel cache."""

    def __init__(self, script: Script, device: str, code: list[str] | None = None) -> None:
        """The kernels' source is added to `code`."""
        super().__init__(script, device)
        self._code = code
        self._logs: dict[str, KernelCacheLog] = defaultdict(KernelCacheLog)
        # Calls may come from several threads, and a race of ours would look like nvFuser's error.
        self._logging = threading.Lock()

    def run(self, index: int, inputs: list[Any]) -> Any:
        outputs = super().run(index, inputs)
        name = self.script.calls[index].partition(".")[0]
        with self._logging:
            log = self._logs[name]
            if log.add_call(inputs):
                try:
                    log.add_kernels(source := self.namespace[name].fec.get_cuda_kernel(inputs))
                    if self._code is not None and (text := normalised(source)) not in self._code:
                        self._code.append(text)
                except Exception:
                    # Our question failed, not the user's call.
                    log.facts.add("fusion:kernels not readable")
        return outputs

    def facts(self) -> list[str]:
        logs = self._logs.values()
        compiled = "fusion:kernel" if any(log.runtimes for log in logs) else "fusion:no kernel"
        segments = (f"segment:{name}" for log in logs for name in log.segments.values())
        return [*{compiled}.union(*(log.facts for log in logs)), *segments]


def _parameters(kernel: str) -> str:
    """A label for the parameters that the scheduler chose, as far as the source shows them."""
    if not (name := _KERNEL.search(kernel)):
        return ""
    traits = ["vectorised"] * any(int(size) > 1 for size in _VECTOR.findall(kernel))
    traits += [scope for scope, sign in _COOPERATION.items() if sign.search(kernel)][:1]
    return f"kernel:{name[1]}, {', '.join(traits) or 'plain'}"


def _cache_key(argument: Any) -> object:
    if not isinstance(argument, torch.Tensor):
        return None
    address = argument.data_ptr() | _WIDEST_VECTOR
    return argument.shape, argument.stride(), address & -address
