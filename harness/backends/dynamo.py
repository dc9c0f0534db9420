"""What Dynamo did with a program: compiled it, refused it, or silently ran it in eager."""

import os
import re
import sys
from pathlib import Path

import torch

from fusecheck.backends.messages import stated_reason

# One case's cache entry can make another fail.
CACHE_IMPORTS = ("import torch._functorch.config", "import torch._inductor.config")
NO_DISK_CACHES = (
    "torch._inductor.config.fx_graph_cache = False\n"
    "torch._functorch.config.enable_autograd_cache = False\n"
)
COMPILED_A_GRAPH = (
    'assert torch._dynamo.utils.counters["stats"]["unique_graphs"], '
    '"torch.compile compiled nothing"'
)
FELL_BACK = "Dynamo fell back to eager"
# As DynamoWatch, for a backend that may or may not be made of torch.compile.
COMPILED_EVERY_FRAME = f"""\
if hasattr(compiled, "get_compiler_config"):
    {COMPILED_A_GRAPH}
    frames = torch._dynamo.utils.counters["frames"]
    assert frames["ok"] == frames["total"], {FELL_BACK!r}"""
# Limits that AOTAutograd states in so many words.
_REFUSALS = {
    "mutated in the graph, but at least one input": "mutated aliases beside a tensor subclass",
    "does not currently support double backward": "double backward",
    "mutated in the graph you are trying to export": "mutated aliases in an exported graph",
    "does not yet handle input mutations on views with different dtypes": "mixed-dtype aliases",
    "does not yet handle non-differentiable view input": "mutated aliases that have no base",
    "does not support RNG ops in recompute regions": "a draw in a checkpoint without gradients",
}
_STUMP = re.compile(r"Error: (/.+\.so): (?:file too short|invalid ELF header)")
DYNAMO_REFUSALS = ("exc.FailOnRecompileLimitHit", "exc.Unsupported", "exc.UserError", *_REFUSALS)


def removed_cut_off_library(traceback: str) -> bool:
    """A compile that was killed leaves a stump in Inductor's cache, which spoils later ones."""
    if not (stump := _STUMP.search(traceback)) or "torch._inductor.codecache" not in sys.modules:
        return False
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    if is_cached := Path(stump[1]).resolve().is_relative_to(Path(cache_dir()).resolve()):
        Path(stump[1]).unlink(missing_ok=True)
    return is_cached


def is_dynamo_wrapper(function: object) -> bool:
    # torch.compiler.disable sets the _torchdynamo attributes too, but not this one.
    return hasattr(function, "get_compiler_config")


def is_dynamo_disabled() -> bool:
    """Whether torch.compile is switched off, so that it returns its argument and no wrapper."""
    return os.environ.get("TORCHDYNAMO_DISABLE") == "1"


def dynamo_refusal(error: BaseException) -> str | None:
    """The reason, if `error` is Dynamo or AOTAutograd declining a program."""
    if "torch._dynamo" not in sys.modules:
        return None
    exceptions = torch._dynamo.exc
    if isinstance(error, exceptions.FailOnRecompileLimitHit):
        return "recompile limit"
    # Without fullgraph, both break the graph. Only in older torch is one a subclass of the other.
    if isinstance(error, exceptions.Unsupported | exceptions.UserError):
        return "graph break: " + str(error).partition("\n")[0][:80]
    return stated_reason(error, _REFUSALS)


class DynamoWatch:
    """Counts the graphs that Dynamo compiles. Creating one resets Dynamo."""

    def __init__(self) -> None:
        torch.compiler.reset()
        self._counters = torch._dynamo.utils.counters
        self._counters.clear()

    def untested(self) -> str | None:
        if not self._counters["stats"]["unique_graphs"]:
            return "Dynamo captured no graph"
        frames = self._counters["frames"]
        return FELL_BACK if frames["ok"] < frames["total"] else None

    def facts(self) -> set[str]:
        return {"cache:recompiled"} if self._counters["stats"]["unique_graphs"] > 1 else set()
