"""Running a kernel's file. Repro scripts quote this, so it needs only torch."""

import linecache
import random
import sys
import types
from pathlib import Path
from typing import Any

import torch

KERNELBENCH = ("Model", "ModelNew", "get_inputs")


def seed() -> None:
    """Each process that loads the file must get the same weights and the same example."""
    torch.manual_seed(0)
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)


def run_source(text: str, path: str) -> dict[str, Any]:
    """The file's globals. Triton reads a kernel's source, so that is kept where it looks."""
    module = sys.modules["checked_kernel"] = types.ModuleType("checked_kernel")
    module.__file__ = path
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    sys.path[:0] = [str(Path(path).parent.resolve()), str(Path.cwd())]
    sys.argv = [path]
    seed()
    exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    return vars(module)


def functions_of(names: dict[str, Any], device: str) -> tuple[Any, Any]:
    """The kernel and the reference. KernelBench's models get the same weights."""
    if "kernel" in names and "reference" in names and "make_inputs" in names:
        pair = [names["kernel"], names["reference"]]
    else:
        pair = []
        for name in ("ModelNew", "Model"):
            seed()
            pair.append(names[name](*names.get("get_init_inputs", list)()))
        ours, theirs = ({k: v.shape for k, v in each.state_dict().items()} for each in pair)
        if ours == theirs:
            for weight in (each.data for each in pair[1].parameters() if each.is_floating_point()):
                # A new norm's ones and zeros would hide a kernel that ignores them.
                weight += torch.rand_like(weight) / 2 * (weight.unique().numel() == 1)
            pair[0].load_state_dict(pair[1].state_dict())
    kernel, reference = (f.to(device) if isinstance(f, torch.nn.Module) else f for f in pair)
    return kernel, reference


def example_of(names: dict[str, Any]) -> Any:
    seed()
    return names["make_inputs" if "make_inputs" in names else "get_inputs"]()
