"""The driver of thunder.jit, which gets the in-place program as written."""

import importlib.metadata
import importlib.util
import warnings
from collections.abc import Mapping
from dataclasses import replace

from fusecheck.backends.base import Compiled, Driver, Script
from fusecheck.backends.inquiry import Inquiry, no_answer
from fusecheck.backends.messages import normalised
from fusecheck.backends.nvfuser.blame import described, telling_pass, watched
from fusecheck.backends.nvfuser.errors import nvfuser_error_identity
from fusecheck.backends.nvfuser.headers import NO_HEADER, header_refusal
from fusecheck.ir.case import Case, Options
from fusecheck.ir.finding import Blame
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import FEATURES, Switch, Vocabulary, settings_of

_INSTALL = 'Use Python 3.12 and run: pip install ".[nvfuser,thunder]"'
# Thunder 0.2.6 picks nvfuser_direct, yet still imports one function from the legacy module.
_LEGACY_NAME = ("import sys", "import nvfuser_direct", 'sys.modules["nvfuser"] = nvfuser_direct')
_LACKING = ("fill_",)
_ALIAS_PASS = "insert_alias_updates"
_SWITCHES = tuple(
    Switch(f"nv_enable_{name}", drawn=False) for name in ("matmul", "linear", "scatter")
)
_REFUSALS = ("NotImplementedError", "Unknown attribute", NO_HEADER)
_FUSED_ON_A_GPU = """\
symbols = [bound.sym.name for bound in thunder.last_traces(compiled)[-1].bound_symbols]
assert device == "cpu" or any(name.startswith("nvFusion") for name in symbols), "nothing fused\""""


class ThunderDriver(Driver):
    name = "thunder"
    packages = ("torch", "nvfuser_direct", "nvfuser_common", "thunder")
    observed = "thunder/(?!core/(interpreter|jit_ext|profile))"

    def unavailable(self, device: str) -> str | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                import thunder  # noqa: F401
        except Exception as error:
            problem = str(error).partition("\n")[0]
            return f"Thunder does not import ({problem}). It needs torch 2.10 or 2.11. {_INSTALL}"
        return None

    def version(self) -> str:
        return importlib.metadata.version("lightning-thunder")

    def preload(self, device: str) -> tuple[str, ...]:
        return ("torch._dynamo", "torch._inductor.compile_fx")

    def vocabulary(self) -> Vocabulary:
        return Vocabulary(
            weights=dict.fromkeys([*_LACKING, *(n for n, op in OPS.items() if op.is_construct)], 0),
            features=FEATURES - {"symbolic-sizes"},
            switches=_SWITCHES,
        )

    def compile_script(self, options: Options) -> Script:
        find = importlib.util.find_spec
        bridged = self.version() == "0.2.6" and find("nvfuser_direct") is not None
        imports = (*(_LEGACY_NAME if bridged else ()), "import thunder")
        settings = settings_of(_SWITCHES, options.switches)
        arguments = "".join(f", {option}={value}" for option, value in settings.items())
        return Script(imports, f"compiled = thunder.jit(f{arguments})\n", (), refusals=_REFUSALS)

    def script(self, case: Case) -> Script:
        return replace(super().script(case), proof=_FUSED_ON_A_GPU)

    def compile_as_written(self, settings: Mapping[str, bool]) -> Script:
        body = f'compiled = thunder.jit(f, **options_for(site, "thunder", {dict(settings)}))\n'
        return replace(self.compile_script(Options()), body=body)

    def load(self, script: Script, device: str) -> Compiled:
        return _ThunderCompiled(script, device)

    def refusal(self, error: BaseException) -> str | None:
        if isinstance(error, NotImplementedError):
            return "not implemented: " + normalised(str(error))[:60]
        if isinstance(error, AttributeError) and str(error).startswith("Unknown attribute"):
            return str(error)[:60]
        return header_refusal(error)

    def identify(self, error: BaseException) -> tuple[str, str]:
        return nvfuser_error_identity(str(error)) or super().identify(error)

    def narrow_part(self, blame: Blame) -> str:
        return _ALIAS_PASS if _ALIAS_PASS in blame.cured_by else telling_pass(blame)

    def blame(self, inquiry: Inquiry) -> tuple[Blame, str]:
        script = self.script(inquiry.case)
        unfused = _with_option(script, "executors=[]")
        verdict = inquiry.run(script=unfused)
        if verdict.status == "failed":
            words = "In Thunder's own tracing: it fails without nvFuser too."
            if inquiry.passes(script=_with_option(unfused, "skip_inplace_alias_updates=True")):
                # No workaround is named: other in-place programs need that pass.
                cure = f"It passes without the pass {_ALIAS_PASS}."
                return Blame("thunder", (_ALIAS_PASS,), "pass"), f"{words} {cure}"
            return Blame("thunder"), words
        if verdict.status != "passed":
            return Blame(), f"Without nvFuser {no_answer(verdict)}."
        seen, _ = watched(inquiry, script)
        return replace(seen, stage="nvfuser", cured_by=("nvfuser",), part="executor"), (
            f"In nvFuser or its executor. {described(replace(seen, stage=''))} "
            "Workaround: thunder.jit(f, executors=[])"
        )


def _with_option(script: Script, option: str) -> Script:
    return replace(script, body=script.body.replace("jit(f", f"jit(f, {option}"))


class _ThunderCompiled(Compiled):
    def _is_fused(self) -> bool:
        final = self.namespace["thunder"].last_traces(self.namespace["compiled"])[-1]
        return any(bound.sym.name.startswith("nvFusion") for bound in final.bound_symbols)

    def untested(self) -> str | None:
        on_gpu = self.namespace["device"] != "cpu"
        should_fuse = on_gpu and "executors=[]" not in self.script.body
        return "no nvFuser region ran" if should_fuse and not self._is_fused() else None

    def facts(self) -> set[str]:
        fused = self._is_fused()
        return {"fusion:nvFuser region" if fused else "fusion:no nvFuser region"}
