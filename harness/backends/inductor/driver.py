"""torch.compile, with Inductor or with one of the stages before it."""

import os
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from fusecheck.backends.base import Compiled, Driver, Script, Shortcut
from fusecheck.backends.dynamo import (
    CACHE_IMPORTS,
    COMPILED_A_GRAPH,
    DYNAMO_REFUSALS,
    NO_DISK_CACHES,
    DynamoWatch,
    dynamo_refusal,
)
from fusecheck.backends.inductor.aten_ops import implemented_ops, recording_ops
from fusecheck.backends.inductor.blame import blame_part, blame_stage
from fusecheck.backends.inductor.parts import CODE_GENERATION, STAGES
from fusecheck.backends.inductor.script_settings import settings_in
from fusecheck.backends.inductor.switches import AUTOCAST_SWITCH, SWITCHES
from fusecheck.backends.inquiry import Inquiry
from fusecheck.ir.case import AUTOCAST, Case, Options
from fusecheck.ir.finding import Blame
from fusecheck.ops.vocabulary import Vocabulary, settings_of

_BEFORE_INDUCTOR = (
    "torch/(_functorch/(_aot_autograd/(?!autograd_cache|logging)|partitioners|compile_utils)"
    "|_decomp/|_refs/|utils/_sympy/|fx/experimental/symbolic_shapes)"
)
# Caches, builds and timings depend on more than the program.
_INDUCTOR = (
    "torch/_inductor/(?!runtime/|compile_worker/|.*cache|async_compile|autotune_process|cpp_builder"
    "|cpu_vec_isa|debug|metrics|output_code|triton_bundler|cudagraph_trees)"
)
EAGERS_RANDOM_NUMBERS = {"fallback_random": True}
# By default Dynamo draws them from torch's generator.
_NUMPYS_RANDOM_NUMBERS = (
    "import torch._dynamo",
    "torch._dynamo.config.use_numpy_random_stream = True",
)
_COMPILING = "compiled = torch.compile(f"
_IMPORT_PASSES = "from fusecheck.backends.inductor.graph_passes import graph_passes"


def case_settings(options: Options) -> dict[str, Any]:
    return settings_of(SWITCHES, options.switches) | settings_in(options.switches)


def file_settings(fixed: Mapping[str, bool]) -> dict[str, Any]:
    """What --option sets for a user's file, which says for itself where autocast is on."""
    passes = [switch.name for switch in SWITCHES if switch.entries]
    own = {name: value for name, value in fixed.items() if name not in (AUTOCAST, *passes)}
    return own | settings_of(SWITCHES, [name for name in passes if fixed.get(name)])


class TorchCompileDriver(Driver):
    def __init__(self, name: str) -> None:
        self.name = name
        self.stages = tuple(takewhile(lambda stage: stage != name, STAGES))
        self.batch = 16 if name == "inductor" else 1
        self.has_dry_run = self.promises_strides = name == "inductor"
        self.random_settings = EAGERS_RANDOM_NUMBERS if name == "inductor" else {}
        self.observed = _BEFORE_INDUCTOR + f"|{_INDUCTOR}" * (name == "inductor")

    def unavailable(self, device: str) -> str | None:
        compiler = os.environ.get("CXX") or "g++"
        if self.name == "inductor" and device == "cpu" and not shutil.which(compiler):
            return f"Inductor needs a C++ compiler, and {compiler} is not on PATH. Install g++."
        return None

    def version(self) -> str:
        return str(torch.__version__)

    def build(self) -> str:
        return f"torch {torch.__version__} ({torch.version.git_version[:10]})"

    def preload(self, device: str) -> tuple[str, ...]:
        if self.name != "inductor":
            return ("torch._dynamo",)
        return (
            "fusecheck.backends.inductor.warmup"
            if device == "cpu"
            else "torch._inductor.compile_fx",
        )

    def vocabulary(self) -> Vocabulary:
        switches = (*SWITCHES, AUTOCAST_SWITCH) if self.name == "inductor" else ()
        return Vocabulary(
            switches=switches,
            gradient_share=0.2,
            long_tail=True,
            constructs=True,
            eager_stream=True,
        )

    def long_tail_parts(self) -> Collection[str]:
        return sorted(implemented_ops()) if self.name == "inductor" else ()

    def compile_script(self, options: Options) -> Script:
        arguments = ", fullgraph=True" + ", dynamic=True" * options.symbolic_sizes
        settings = case_settings(options) if self.name == "inductor" else {}
        return self._compiling(arguments + f", options={settings}" * bool(settings))

    def shortcuts(self) -> tuple[Shortcut, ...]:
        earlier = tuple(TorchCompileDriver(stage).script for stage in self.stages[-1:])
        return (*earlier, self._passes_script) if self.name == "inductor" else earlier

    def _passes_script(self, case: Case) -> Script:
        script = self.script(case)
        body = script.body.replace(_COMPILING, f"{_COMPILING}, backend=graph_passes")
        return replace(script, imports=(*script.imports, _IMPORT_PASSES), body=body)

    def compile_as_written(self, settings: Mapping[str, bool]) -> Script:
        script = self._compiling(f', **options_for(site, "{self.name}", {file_settings(settings)})')
        return replace(script, imports=(*script.imports, *_NUMPYS_RANDOM_NUMBERS))

    def _compiling(self, arguments: str) -> Script:
        backend = "" if self.name == "inductor" else f', backend="{self.name}"'
        body = f"{_COMPILING}{backend}{arguments})\n"
        imports, caches = (CACHE_IMPORTS, NO_DISK_CACHES) if self.name == "inductor" else ((), "")
        return Script(imports, caches + body, (), proof=COMPILED_A_GRAPH, refusals=DYNAMO_REFUSALS)

    def load(self, script: Script, device: str) -> Compiled:
        is_inductor = "torch._inductor" in script.body
        return (_InductorCompiled if is_inductor else _DynamoCompiled)(script, device)

    def generating(self, dry: bool) -> Any:
        from fusecheck.backends.inductor.output_code import generating

        return generating(dry) if self.name == "inductor" else super().generating(dry)

    def searching(self) -> Any:
        from fusecheck.backends.inductor.unity_build import unity_build

        return unity_build() if self.name == "inductor" else super().searching()

    def refusal(self, error: BaseException) -> str | None:
        return dynamo_refusal(error)

    def narrow_part(self, blame: Blame) -> str:
        is_named = blame.part != CODE_GENERATION and blame.cured_by
        return " ".join([blame.part, *blame.cured_by]) if is_named else ""

    def blame(self, inquiry: Inquiry) -> tuple[Blame, str]:
        blame, stage = blame_stage(inquiry, self.stages, self.name)
        if blame.stage != "inductor":
            return blame, stage
        decomposing = TorchCompileDriver("aot_eager_decomp_partition").script(inquiry.case)
        blame, part = blame_part(inquiry, self.script(inquiry.case), decomposing)
        return blame, f"{stage} {part}".strip()


class _DynamoCompiled(Compiled):
    def __init__(self, script: Script, device: str) -> None:
        self._dynamo = DynamoWatch()
        super().__init__(script, device)

    def untested(self) -> str | None:
        return self._dynamo.untested()

    def facts(self) -> set[str]:
        return self._dynamo.facts()


class _InductorCompiled(_DynamoCompiled):
    def __init__(self, script: Script, device: str) -> None:
        from torch._inductor import metrics

        self._metrics, self._aten_ops = metrics, set[str]()
        metrics.reset()
        super().__init__(script, device)

    def run(self, index: int, inputs: list[Any]) -> Any:
        with recording_ops(self._aten_ops):
            return super().run(index, inputs)

    def facts(self) -> set[str]:
        fusion = "fusion:kernel" if self._metrics.generated_kernel_count else "fusion:no kernel"
        return {*super().facts(), fusion, *self._aten_ops}
