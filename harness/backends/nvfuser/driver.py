"""nvFuser through its direct Python bindings."""

import contextlib
import importlib.metadata
import re
import sys
import traceback
from collections.abc import Iterable, Iterator

import torch

from fusecheck.backends.base import Compiled, Driver, Preview, Script
from fusecheck.backends.inquiry import Inquiry
from fusecheck.backends.messages import stated_reason
from fusecheck.backends.nvfuser.blame import blame_fusion, telling_pass
from fusecheck.backends.nvfuser.declaration import ORDINARY_STRIDE_0
from fusecheck.backends.nvfuser.errors import REFUSALS, nvfuser_error_identity
from fusecheck.backends.nvfuser.fusions import Fusions
from fusecheck.backends.nvfuser.hazard import OldValueHazard
from fusecheck.backends.nvfuser.headers import (
    CUDA_HEADERS,
    NO_HEADER,
    header_refusal,
    lacks_headers,
)
from fusecheck.backends.nvfuser.kernels import kernel_signal
from fusecheck.backends.nvfuser.lower import lower
from fusecheck.backends.nvfuser.preview import previewed
from fusecheck.backends.nvfuser.vocabulary import nvfuser_vocabulary
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Blame
from fusecheck.ops.vocabulary import Vocabulary

IMPORT = "from nvfuser_direct import DataType, FusionDefinition"
# Those that write a kernel, as kernels' names spell them.
_SCHEDULERS = (
    *("no_op", "pointwise", "reduction", "inner_persistent", "outer_persistent"),
    *("inner_outer_persistent", "transpose", "resize", "greedy", "matmul"),
)
INSTALL = (
    'Use Python 3.12 and run: pip install ".[nvfuser]". That takes torch 2.10.0 with it, since '
    "each nvFuser wheel works only with the torch in its name."
)


class NvfuserDriver(Driver):
    name = "nvfuser"
    promises_aliasing = False
    language = "nvfuser"
    default_device = "cuda"
    diagnoses = (*Driver.diagnoses, OldValueHazard())
    parts = tuple(f"scheduler:{name}" for name in _SCHEDULERS)
    packages = ("nvfuser_common", "nvfuser_direct")
    has_preview = True
    _code: list[str] | None = None

    def unavailable(self, device: str) -> str | None:
        if device != "cuda":
            return f"nvFuser runs only on an NVIDIA GPU, and inductor anywhere. {INSTALL}"
        try:
            import nvfuser_direct  # noqa: F401
        except ModuleNotFoundError:
            return f"nvFuser is not installed for Python {sys.version.split()[0]}. {INSTALL}"
        except Exception as error:
            wheels = importlib.metadata.packages_distributions().get("nvfuser_direct", ["nvFuser"])
            wanted = re.search(r"torch(\d)(\d+)", wheels[0])
            needs = f" It needs torch {wanted[1]}.{wanted[2]}." if wanted else ""
            problem = str(error)[:120]
            return (
                f"{wheels[0]} does not load on torch {torch.__version__} ({problem})."
                f"{needs} {INSTALL}"
            )
        return None

    def version(self) -> str:
        import nvfuser_direct

        return str(nvfuser_direct.version())

    def advice(self) -> str:
        wanted = f"For fused scans and sorts, install CUDA's headers in {CUDA_HEADERS}."
        return wanted if lacks_headers() else ""

    def preload(self, device: str) -> tuple[str, ...]:
        return ("fusecheck.backends.nvfuser.warmup",)

    def vocabulary(self) -> Vocabulary:
        return nvfuser_vocabulary()

    def script(self, case: Case) -> Script:
        if case.program.has_gradients:
            raise Unsupported("an input that requires grad; `fusecheck check` derives the backward")
        lowered = lower(case)
        functions = [
            f"def nvfuser_fusion_id{number}(fd: FusionDefinition) -> None:\n"
            + "".join(f"    {line}\n" for line in lines)
            for number, lines in enumerate(lowered.definitions)
        ]
        return definitions_script(functions, lowered.definition_of_call, case.options.switches)

    def script_as_written(self, case: Case, definition: str) -> Script:
        return definitions_script([definition], [0] * len(case.calls), case.options.switches)

    def load(self, script: Script, device: str) -> Compiled:
        return Fusions(script, device, self._code)

    @contextlib.contextmanager
    def generating(self, dry: bool) -> Iterator[list[str]]:
        self._code = []
        try:
            yield self._code
        finally:
            self._code = None

    def signal_in(self, code: str) -> Iterable[str]:
        return kernel_signal(code)

    def preview(self, case: Case) -> Preview:
        return previewed(self.script(case), case)

    def refusal(self, error: BaseException) -> str | None:
        return stated_reason(error, REFUSALS) or header_refusal(error)

    def is_misuse(self, error: BaseException) -> bool:
        # A name that nvFuser's own code misses is its defect, as when two first calls race.
        innermost = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
        in_nvfuser = any(f.f_globals.get("__package__") == "nvfuser_direct" for f in innermost)
        wrong_name = isinstance(error, AttributeError | NameError) and not in_nvfuser
        # The bindings found no overload for our arguments, or the text itself is wrong.
        return wrong_name or isinstance(error, TypeError | SyntaxError)

    def identify(self, error: BaseException) -> tuple[str, str]:
        return nvfuser_error_identity(str(error)) or super().identify(error)

    def narrow_part(self, blame: Blame) -> str:
        return telling_pass(blame)

    def blame(self, inquiry: Inquiry) -> tuple[Blame, str]:
        return blame_fusion(inquiry, self.script(inquiry.case))


def definitions_script(
    functions: list[str], definition_of_call: list[int], switches: tuple[str, ...] = ()
) -> Script:
    """`functions` are named nvfuser_fusion_id0 and so on."""
    names = ["fd"] if len(functions) == 1 else [f"fd{number}" for number in range(len(functions))]
    defining = [
        f"with FusionDefinition() as {name}:\n    nvfuser_fusion_id{number}({name})\n"
        for number, name in enumerate(names)
    ]
    body = "\n\n".join(map("\n\n".join, zip(functions, defining, strict=True)))
    # The old ones are kept, so that the new ones lie elsewhere in memory.
    reset = f"kept += [{', '.join(names)}]\n{''.join(defining)}"
    # Only here, since it asks every driver. A name that none declares may be this build's.
    from fusecheck.backends.switches import declared_switches

    own = {switch.name for switch in nvfuser_vocabulary().switches} - {ORDINARY_STRIDE_0}
    enable = [name for name in switches if name in own or name not in declared_switches()]
    options = f", _enable_options={enable}" if enable else ""
    calls = tuple(f"{names[number]}.execute(inputs{options})" for number in definition_of_call)
    refusals = (*REFUSALS, NO_HEADER)
    return Script((IMPORT,), body, calls, defines_function=False, reset=reset, refusals=refusals)
