"""Telling whether Dynamo compiled a program, since it can run one in eager without a word."""

import os
import sys

import torch

from fusecheck.backends.messages import stated_reason

# One case's cache entry can make another fail.
CACHE_IMPORTS = ("import torch._functorch.config", "import torch._inductor.config")
NO_DISK_CACHES = (
    "torch._inductor.config.fx_graph_cache = False\n"
    "torch._functorch.config.enable_autograd_cache = False\n"
)
# Limits that AOTAutograd states in so many words.
_REFUSALS = {
    "aliased inputs that are mutated in the graph": "mutated aliased inputs with dynamic sizes",
    "does not yet handle input mutations on views with different dtypes": "mixed-dtype aliases",
}


def is_dynamo_wrapper(function: object) -> bool:
    # torch.compiler.disable sets the _torchdynamo attributes too, but not this one.
    return hasattr(function, "get_compiler_config")


def is_dynamo_disabled() -> bool:
    """torch.compile then returns its argument, and no wrapper."""
    return os.environ.get("TORCHDYNAMO_DISABLE") == "1"


def dynamo_refusal(error: BaseException) -> str | None:
    if "torch._dynamo" not in sys.modules:
        return None
    exceptions = torch._dynamo.exc
    if isinstance(error, exceptions.FailOnRecompileLimitHit):
        return "recompile limit"
    if isinstance(error, exceptions.Unsupported):
        return "graph break: " + str(error).partition("\n")[0][:80]
    return stated_reason(error, _REFUSALS)


class DynamoWatch:
    """Resets Dynamo, and counts what it does from then on."""

    def __init__(self) -> None:
        torch.compiler.reset()
        self._counters = torch._dynamo.utils.counters
        self._counters.clear()

    def untested(self) -> str | None:
        if not self._counters["stats"]["unique_graphs"]:
            return "Dynamo captured no graph"
        frames = self._counters["frames"]
        return "Dynamo fell back to eager" if frames["ok"] < frames["total"] else None

    def facts(self) -> set[str]:
        return {"cache:recompiled"} if self._counters["stats"]["unique_graphs"] > 1 else set()
