"""Finding the stage of torch.compile to blame, and within Inductor the part."""

from collections.abc import Sequence
from dataclasses import replace

from fusecheck.backends.base import Script
from fusecheck.backends.inductor import parts
from fusecheck.backends.inductor.parts import CODE_GENERATION, DECOMPOSITION, LOWERING, PASS, STAGES
from fusecheck.backends.inquiry import Inquiry, no_answer
from fusecheck.ir.finding import Blame

_NAMES = {"dynamo": "Dynamo", "aot_autograd": "AOTAutograd", "inductor": "Inductor"}
_IMPORT = "from fusecheck.backends.inductor.probe import Probe"
_NO_ONE = (
    'It also fails with backend="aot_eager_decomp_partition", which generates no code. '
    "No one decomposition cures it, which leaves several together, or the partitioner."
)


def blame_stage(inquiry: Inquiry, earlier: Sequence[str], last: str) -> tuple[Blame, str]:
    """The first of the backends to fail. `last` follows the `earlier` ones, and is known to."""
    failing, passed = last, ""
    for backend in earlier:
        verdict = inquiry.run(backend=backend)
        if verdict.status == "failed":
            failing = backend
            break
        if verdict.status != "passed":
            return Blame(), f'With backend="{backend}" {no_answer(verdict)}.'
        passed = f', and passes with backend="{backend}"'
    stage = STAGES[failing]
    return Blame(stage), f'In {_NAMES[stage]}: it fails with backend="{failing}"{passed}.'


def blame_part(inquiry: Inquiry, script: Script, decomposing: Script) -> tuple[Blame, str]:
    """`decomposing` runs the case with Inductor's decompositions, and without Inductor."""

    def probed(without: Sequence[str], folder: str = "", script: Script = script) -> Script:
        body = f"{script.body}probe = Probe({list(without)!r}, {folder!r})\n"
        calls = ("probe.call(compiled, inputs)",) * len(script.calls)
        return replace(script, imports=(*script.imports, _IMPORT), body=body, calls=calls)

    def cures(kind: str, script: Script = script) -> tuple[str, ...]:
        # One at a time: many passes are needed, so leaving out several says little.
        alike = (part for part in used if part.startswith(kind))
        curing = (part for part in alike if inquiry.passes(script=probed([part], script=script)))
        return tuple(part.split()[1] for part in curing)

    if not inquiry.run(script=probed((), str(inquiry.folder))).failures:
        return Blame("inductor"), "It did not fail while it was watched."
    listing = inquiry.folder / parts.PARTS_FILE
    used = list(dict.fromkeys(listing.read_text().splitlines() if listing.exists() else ()))
    listing.unlink(missing_ok=True)
    if inquiry.run(script=decomposing).status == "failed":
        # Inductor itself refuses some ops that have not been decomposed.
        names = cures(DECOMPOSITION, decomposing)
        words = f"It passes without {_of(DECOMPOSITION, names)}." if names else _NO_ONE
        return Blame("inductor", names, DECOMPOSITION), words
    if names := cures(PASS):
        for diff in inquiry.folder.glob("*.diff"):
            if diff.stem not in names:
                diff.unlink()
        words = f"It passes without {_of(PASS, names)}.{_workaround(names[0])}"
        return Blame("inductor", names, PASS), words
    if inquiry.passes(script=probed([parts.VECTORS])):
        return Blame("inductor", ("cpp.simdlen",), CODE_GENERATION), (
            "Only the vectorised C++ fails. Workaround: torch._inductor.config.cpp.simdlen = 1"
        )
    names = cures(LOWERING)
    if len(names) == 1:
        return Blame("inductor", names, LOWERING), (
            f"It passes when ATen's kernel takes the place of {_of(LOWERING, names)}."
        )
    if not inquiry.finished:
        return Blame("inductor", names), ""
    fused = f"It passes when ATen's kernel takes the place of any of {', '.join(names)}"
    alone = "It fails without any one pass or lowering"
    return Blame("inductor", names, CODE_GENERATION), (
        f"{fused if names else alone}, which leaves fusion and code generation."
    )


def _workaround(name: str) -> str:
    from torch._inductor import config

    # torch 2.10 has no way to leave out a pass by name.
    return f" Workaround: TORCHINDUCTOR_DISABLED_PASSES={name}" * hasattr(config, "disabled_passes")


def _of(kind: str, names: Sequence[str]) -> str:
    return f"the {kind} {'of ' * (kind != PASS)}{' or '.join(names)}"
