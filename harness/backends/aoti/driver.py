"""The driver of torch.export and AOTInductor."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from fusecheck.backends.base import Compiled, Driver, Script, Shortcut
from fusecheck.backends.dynamo import DYNAMO_REFUSALS, dynamo_refusal
from fusecheck.backends.inductor.aten_ops import recording_ops
from fusecheck.backends.inductor.driver import TorchCompileDriver, case_settings, file_settings
from fusecheck.backends.inductor.switches import AUTOCAST_SWITCH, SWITCHES
from fusecheck.backends.inquiry import Inquiry, no_answer
from fusecheck.backends.quoting import quoted
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Case, Options
from fusecheck.ir.finding import Blame
from fusecheck.ops.vocabulary import Switch, Vocabulary, settings_of

_OWN_SWITCHES = (
    Switch("stack_allocation", option="aot_inductor.allow_stack_allocation"),
    # It acts only on a model's weights.
    Switch("constant_folding", option="aot_inductor.use_runtime_constant_folding", drawn=False),
)
# A package always has a C++ wrapper, and never a CUDA graph of its own.
_SWITCHES = (*(s for s in SWITCHES if s.name not in ("cpp_wrapper", "cudagraphs")), *_OWN_SWITCHES)
# Limits that torch.export states: by a text in the error or its class.
_REFUSALS = {
    "GuardOnDataDependentSymNode": "control flow that depends on data",
    "Pls register it as buffer": "a write to a tensor that is no input and no buffer",
}
# Optimising the wrapper, which only calls the kernels, would take most of a compile's time.
_QUICKLY = {"aot_inductor.compile_wrapper_opt_level": "O0"}
_DECLINING = (*DYNAMO_REFUSALS, *_REFUSALS, "NotExportable")
_CPP_FRAMES = re.compile(r"\n(frame #.*|\.\.\.)")
_PACKAGE = "fusecheck.backends.aoti"
_IMPORT_DRY = f"from {_PACKAGE}.output_code import dry"
_DRY = "compiled.built = dry(compiled.built)\n"
_WITHOUT_INDUCTOR = "compiled.built = lambda program: program.module()\n"


class AotiDriver(Driver):
    name = "aoti"
    # Its outputs come from C++, as new tensors.
    promises_aliasing = False
    exports = promises_strides = has_dry_run = True
    batch = 16

    def __init__(self) -> None:
        self._inductor = TorchCompileDriver("inductor")
        self.random_settings = self._inductor.random_settings
        self.observed = f"{self._inductor.observed}|torch/(_export/(?!serde)|export/_)"

    def unavailable(self, device: str) -> str | None:
        if not shutil.which(compiler := os.environ.get("CXX") or "g++"):
            return f"AOTInductor needs a C++ compiler, and {compiler} is not on PATH. Install g++."
        if device == "cuda":
            from torch.utils.cpp_extension import CUDA_HOME

            if not CUDA_HOME:
                return "AOTInductor needs the CUDA toolkit. Install it, and set CUDA_HOME."
        return None

    def version(self) -> str:
        return self._inductor.version()

    def build(self) -> str:
        return self._inductor.build()

    def preload(self, device: str) -> tuple[str, ...]:
        return (*self._inductor.preload(device), "torch.export._trace", "torch._inductor.package")

    def vocabulary(self) -> Vocabulary:
        return replace(
            self._inductor.vocabulary(),
            # Export refuses the second, and makes constants of the first.
            features=self._inductor.vocabulary().features - {"numbers", "shared-writes"},
            switches=(*_SWITCHES, AUTOCAST_SWITCH),
            # Only such a package serves calls of other sizes.
            symbolic_share=0.4,
            gradient_share=0,
            autograd=False,
        )

    def long_tail_parts(self) -> Collection[str]:
        return self._inductor.long_tail_parts()

    def compile_script(self, options: Options) -> Script:
        settings = _QUICKLY | case_settings(options) | settings_of(_OWN_SWITCHES, options.switches)
        dynamic = ", dynamic=True" * options.symbolic_sizes
        return _script(f"Packaged(f, {settings}{dynamic})", f"{_PACKAGE}.packaged")

    def compile_as_written(self, settings: Mapping[str, bool]) -> Script:
        call = f'packaged_model(f, **options_for(site, "aoti", {file_settings(settings)}))'
        return _script(call, f"{_PACKAGE}.packaged", f"{_PACKAGE}.models")

    def script(self, case: Case) -> Script:
        if case.program.has_gradients:
            raise Unsupported("gradients, as a package has no backward pass")
        return super().script(case)

    def shortcuts(self) -> tuple[Shortcut, ...]:
        return (self._exported_script, self._dry_script, self._inductor.script)

    def _exported_script(self, case: Case) -> Script:
        script = self.script(case)
        return replace(script, body=script.body + _WITHOUT_INDUCTOR)

    def _dry_script(self, case: Case) -> Script:
        script = self.script(case)
        return replace(script, imports=(*script.imports, _IMPORT_DRY), body=script.body + _DRY)

    def load(self, script: Script, device: str) -> Compiled:
        is_own = "class Packaged" in script.body
        return _AotiCompiled(script, device) if is_own else self._inductor.load(script, device)

    def generating(self, dry: bool) -> Any:
        from fusecheck.backends.aoti.output_code import generating

        return generating(dry)

    def refusal(self, error: BaseException) -> str | None:
        if type(error).__name__ == "NotExportable":
            return str(error)[:300]
        text = f"{type(error).__name__} {error}"
        return next((why for sign, why in _REFUSALS.items() if sign in text), dynamo_refusal(error))

    def identify(self, error: BaseException) -> tuple[str, str]:
        identity, message = super().identify(error)
        return identity, _CPP_FRAMES.sub("", message)

    def narrow_part(self, blame: Blame) -> str:
        return self._inductor.narrow_part(blame)

    def blame(self, inquiry: Inquiry) -> tuple[Blame, str]:
        exported = inquiry.run(script=self._exported_script(inquiry.case))
        if exported.status == "failed":
            return Blame("export"), "In torch.export: the exported graph fails without Inductor."
        jit = inquiry.run(backend="inductor")
        if jit.status == "failed":
            blame, words = self._inductor.blame(inquiry)
            return blame, f"torch.compile fails too. {words}"
        for verdict, how in ((exported, "As an exported graph"), (jit, "With torch.compile")):
            if verdict.status != "passed":
                return Blame(), f"{how} {no_answer(verdict)}."
        case = inquiry.case
        wrapped = replace(case.options, switches=(*case.options.switches, "cpp_wrapper"))
        verdict = inquiry.run(script=self._inductor.script(replace(case, options=wrapped)))
        if verdict.status == "failed":
            words = "In the C++ wrapper: torch.compile fails too with cpp_wrapper, and only then."
            return Blame("inductor", ("cpp_wrapper",), "wrapper"), words
        return Blame("aoti"), "In AOTInductor: the exported graph and torch.compile both pass."


def _script(call: str, *modules: str) -> Script:
    imports, bodies = quoted(modules)
    return Script(imports, "\n\n".join([*bodies, f"compiled = {call}\n"]), (), refusals=_DECLINING)


class _AotiCompiled(Compiled):
    def __init__(self, script: Script, device: str) -> None:
        self._aten_ops = set[str]()
        super().__init__(script, device)
        # Export gives a region to Dynamo, which would import the module of that name.
        del self.namespace["__name__"]

    def run(self, index: int, inputs: list[Any]) -> Any:
        with recording_ops(self._aten_ops):
            return super().run(index, inputs)

    def facts(self) -> set[str]:
        again = len(self.namespace["compiled"].packages) > 1
        return {*self._aten_ops, *["cache:recompiled"] * again}
