"""Watching loaded definitions, to see which schedulers and paths of the cache the calls take."""

import re
from typing import Any

import torch

from fusecheck.backends.base import Compiled, Script

_KERNEL = re.compile(r"\bnvfuser_(\w+?)_f\d+_c(\d+)_r(\d+)_g(\d+)\b")
_REMEMBERED_INPUTS = 100
_WIDEST_VECTOR = 16


class Fusions(Compiled):
    """Reads the schedulers and the cache's path for each call off the kernels' names."""

    def __init__(self, script: Script, device: str) -> None:
        super().__init__(script, device)
        self._facts: set[str] = set()
        # For each definition: when each set of inputs was last used, and its runtimes.
        self._inputs: dict[str, list[object]] = {}
        self._runtimes: dict[str, set[tuple[str, str]]] = {}

    def run(self, index: int, inputs: list[Any]) -> Any:
        outputs = super().run(index, inputs)
        name = self.script.calls[index].partition(".")[0]
        recent, key = self._inputs.setdefault(name, []), list(map(_cache_key, inputs))
        if key in recent:
            evicted = len(recent) - recent.index(key) > _REMEMBERED_INPUTS
            self._facts.add("cache:evicted, then called again" if evicted else "cache:same inputs")
            recent.remove(key)
        else:
            self._observe(name, inputs)
        recent.append(key)
        return outputs

    def _observe(self, name: str, inputs: list[Any]) -> None:
        try:
            kernels = set(_KERNEL.findall(self.namespace[name].fec.get_cuda_kernel(inputs)))
        except Exception:
            # Our question failed, not the user's call.
            self._facts.add("fusion:kernels not readable")
            return
        self._facts.update(f"scheduler:{scheduler}" for scheduler, *_ in kernels)
        if any(segment != "0" for *_, segment in kernels):
            self._facts.add("fusion:segmented")
        seen = self._runtimes.setdefault(name, set())
        for runtime in {(concrete, number) for _, concrete, number, _ in kernels}:
            if runtime in seen:
                self._facts.add("cache:kernel reused for new inputs")
            elif any(concrete == runtime[0] for concrete, _ in seen):
                self._facts.add("cache:new heuristics")
            elif seen:
                self._facts.add("cache:new concretisation")
            seen.add(runtime)

    def facts(self) -> set[str]:
        compiled = any(self._runtimes.values())
        return {*self._facts, "fusion:kernel" if compiled else "fusion:no kernel"}


def _cache_key(argument: Any) -> object:
    if not isinstance(argument, torch.Tensor):
        return None
    address = argument.data_ptr() | _WIDEST_VECTOR
    return argument.shape, argument.stride(), address & -address
