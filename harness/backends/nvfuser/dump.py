"""nvFuser's debug dump: making a process write it, and reading how far a compile came."""

import ctypes
import itertools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from fusecheck.backends.base import Script

FILE = "nvfuser_dump.txt"
_DUMPS = (
    "pre_segmenter_logging,segmented_fusion,scheduler_params,fusion_ir,cuda_kernel,launch_param"
)
_UNBUFFERED = 2
_PASS = re.compile(
    r"^Fusion (?:before|after pass:) (\w+):?\n(.*?)^={40}$", re.MULTILINE | re.DOTALL
)
# Extents and the like, which passes rewrite in nearly every fusion.
_AXES = re.compile(r"\[[^\]]*\]|\s+")
_SEGMENT = re.compile(r"^g\{\((\w+)\)\ngroup id: (\d+)", re.MULTILINE)
_PARAMETERS = re.compile(r"^===== (\w+) Parameters ========$(.*?)^={36}$", re.MULTILINE | re.DOTALL)
_KERNEL = re.compile(r"^======= Codegen output for kernel: .*?^={38}$", re.MULTILINE | re.DOTALL)
_SCHEDULED = re.compile(r"^%kernel \{.*?^\} // %kernel\s*$", re.MULTILINE | re.DOTALL)
_COMPILED = re.compile(r"nvfuser_\w+?_f\d+_c\d+_r\d+_g(\d+)")
_NEXT_PASS = dict(
    itertools.pairwise(
        (
            *("PreSegmenter", "RemoveEmptyPass", "TranslateNoReductionMatmulToMulSqueeze"),
            *("TranslateRepeatToExpand", "ConsecutiveCastPass", "AddAxiomsPass"),
            *("FMinFMaxPromotionPass", "MoveSplitCatPass", "ExactMappedExtentSubstitutionPass"),
            *("RemoveBcastSqueeze", "SegmentInplaceUpdate", "MoveRepeatForwardPass"),
            *("MoveGatherPass", "TranslateScatterAccumulate"),
        )
    )
)
# What the dump shows as each stage begins.
_STAGES = {
    "pre-segmentation": "Fusion before PreSegmenter",
    "segmentation": "Fusion after pass: PreSegmenter",
    "scheduling": "Segmented_Fusion{",
    "lowering": "%kernel {",
    "compiling": "======= Codegen output",
    "running": "Launch Parameters",
}


def dumping(script: Script, folder: Path) -> Script:
    """`script`, writing the dump into `folder`. nvFuser reads the option once for a process."""
    start = f"from {__name__} import start_dump\nstart_dump({str(folder / FILE)!r})"
    return replace(script, imports=(start, *script.imports))


def direct_dump(descriptor: int) -> None:
    os.environ["NVFUSER_DUMP"] = _DUMPS
    # Segments that compile in turn do not mix their output.
    os.environ["NVFUSER_DISABLE"] = ",".join(
        filter(None, ("parallel_compile", os.environ.get("NVFUSER_DISABLE")))
    )
    os.dup2(descriptor, 1)


def start_dump(path: str) -> None:
    direct_dump(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    # A crash would lose what is in C's buffer.
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, 0)


@dataclass(frozen=True)
class Dump:
    text: str

    @classmethod
    def read(cls, folder: Path) -> "Dump":
        path = folder / FILE
        return cls(path.read_text(errors="replace") if path.exists() else "")

    def last_stage(self) -> str:
        """The stage that the dump ends in."""
        # A sign counts only after that of the stage before, since heuristics print some too.
        places, reached = {"definition": -1}, self.text.rfind(_STAGES["pre-segmentation"])
        for stage, sign in _STAGES.items():
            if (reached := self.text.find(sign, max(reached, 0))) < 0:
                break
            places[stage] = self.text.rfind(sign)
        return max(places, key=places.__getitem__)

    def rewriting_passes(self) -> tuple[str, ...]:
        """The pre-segmentation passes that changed the fusion's ops."""
        steps = [(name, _AXES.sub("", math)) for name, math in _PASS.findall(self.text)]
        changed = [new[0] for old, new in itertools.pairwise(steps) if old[1] != new[1]]
        if self.last_stage() == "pre-segmentation":
            # The pass that it stopped in has printed nothing.
            changed += [_NEXT_PASS[name] for name, _ in steps[-1:] if name in _NEXT_PASS]
        return tuple(name for name in dict.fromkeys(changed) if name != "PreSegmenter")

    def segments(self) -> dict[int, str]:
        """Each segment's scheduler, in the last fusion that was segmented."""
        last = self.text.rpartition("Segmented_Fusion{")[2]
        return {int(number): scheduler for scheduler, number in _SEGMENT.findall(last)}

    def parameters(self) -> set[str]:
        """Each line of the parameters that a scheduler chose, after the name of their kind."""
        return {
            f"{kind} {line.strip()}"
            for kind, block in _PARAMETERS.findall(self.text)
            for line in block.splitlines()
            if line.strip()
        }

    def kernel_segments(self) -> set[int]:
        return set(map(int, _COMPILED.findall(self.text)))

    def files(self) -> dict[str, str]:
        kernels = (
            "// " + kernel.replace("\n====", "\n// ====") for kernel in _KERNEL.findall(self.text)
        )
        return {
            "kernels.cu": "\n\n".join(kernels),
            "scheduled_ir.txt": "\n\n".join(_SCHEDULED.findall(self.text)),
        }
