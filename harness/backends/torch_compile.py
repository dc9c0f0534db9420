"""torch.compile, with Inductor or with one of the stages before it."""

import os
import shutil

import torch

from fusecheck.backends.base import Compiled, Driver, Script
from fusecheck.backends.messages import stated_reason
from fusecheck.ir.case import Options

_STAGES = ("eager", "aot_eager", "inductor")
# One case's cache entry can make another fail.
_NO_DISK_CACHES = (
    "torch._inductor.config.fx_graph_cache = False\n"
    "torch._functorch.config.enable_autograd_cache = False\n"
)
# Limits that AOTAutograd states in so many words.
_REFUSALS = {
    "aliased inputs that are mutated in the graph": "mutated aliased inputs with dynamic sizes",
    "does not yet handle input mutations on views with different dtypes": "mixed-dtype aliases",
}


class TorchCompileDriver(Driver):
    def __init__(self, name: str) -> None:
        self.name = name
        self.stages = _STAGES[: _STAGES.index(name)]
        self.preload = (
            "fusecheck.backends.inductor_warmup" if name == "inductor" else "torch._dynamo",
        )
        self.batch = 16 if name == "inductor" else 1

    def unavailable(self, device: str) -> str | None:
        compiler = os.environ.get("CXX") or "g++"
        if self.name == "inductor" and device == "cpu" and not shutil.which(compiler):
            return f"Inductor needs a C++ compiler, and {compiler} is not on PATH. Install g++."
        return None

    def version(self) -> str:
        return str(torch.__version__)

    def compile_script(self, options: Options) -> Script:
        arguments = "" if self.name == "inductor" else f', backend="{self.name}"'
        arguments += ", fullgraph=True" + ", dynamic=True" * options.symbolic_sizes
        body = f"compiled = torch.compile(f{arguments})\n"
        if self.name != "inductor":
            return Script((), body, ())
        imports = ("import torch._functorch.config", "import torch._inductor.config")
        return Script(imports, _NO_DISK_CACHES + body, ())

    def load(self, script: Script, device: str) -> Compiled:
        return _DynamoCompiled(script, device)

    def refusal(self, error: BaseException) -> str | None:
        exceptions = torch._dynamo.exc
        if isinstance(error, exceptions.FailOnRecompileLimitHit):
            return "recompile limit"
        if isinstance(error, exceptions.Unsupported):
            return "graph break: " + str(error).partition("\n")[0][:80]
        return stated_reason(error, _REFUSALS)


class _DynamoCompiled(Compiled):
    def __init__(self, script: Script, device: str) -> None:
        from torch._inductor import metrics

        torch.compiler.reset()
        self._counters = torch._dynamo.utils.counters
        self._counters.clear()
        self._metrics = metrics
        metrics.reset()
        super().__init__(script, device)

    def untested(self) -> str | None:
        return None if self._counters["stats"]["unique_graphs"] else "Dynamo captured no graph"

    def facts(self) -> set[str]:
        facts = {"cache:recompiled"} if self._counters["stats"]["unique_graphs"] > 1 else set()
        if "torch._inductor" in self.script.body:
            facts.add(
                "fusion:kernel" if self._metrics.generated_kernel_count else "fusion:no kernel"
            )
        return facts
