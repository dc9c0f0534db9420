"""Print docs/findings.md from the shipped known issues."""

from fusecheck.ir.case import Case, Options, View
from fusecheck.ops.source import function_source
from fusecheck.triage.known import SHIPPED, KnownIssue, load_known

BACKENDS = {
    "nvfuser": "nvFuser",
    "inductor": "torch.compile with Inductor",
    "aot_eager": "torch.compile with aot_eager",
    "thunder": "Thunder",
}
INTRODUCTION = """\
# Findings

The shipped known issues, each with its smallest case. `python scripts/findings_page.py` prints this
page from `harness/known/issues.toml`. Several entries can share one root cause;
[Benchmarks](benchmarks.md#findings) has the conservative count. Titles and notes are
model-labelled. nvFuser and Thunder ran on an NVIDIA H200 with torch 2.11, under nvFuser's
wheel for torch 2.10. Inductor ran on an x86-64 CPU.

To run one, pass its case to `fusecheck replay`. For a script to file, pass it to
`fusecheck check --known none`.
"""


def _inputs(case: Case) -> list[str]:
    lines = []
    for number, call in enumerate(case.calls):
        prefix = f"call {number + 1}, " * (len(case.calls) > 1)
        for parameter, arg in zip(case.program.inputs, call.args, strict=True):
            text = repr(arg)
            if isinstance(arg, View):
                layout = arg.layout
                text = f"{parameter.dtype} {list(layout.sizes)}, strides {list(layout.strides)}"
                text += f", offset {layout.offset}" * bool(layout.offset)
                text += f", storage {arg.storage}" * (len(call.storages) < len(call.views))
            lines.append(f"# {prefix}{parameter.name}: {text}")
    defaults = vars(Options())
    return lines + [f"# {k} = {v}" for k, v in vars(case.options).items() if v != defaults[k]]


def _section(issue: KnownIssue) -> str:
    entry, case = issue.entry, issue.case
    assert case is not None
    program = "\n".join([*_inputs(case), function_source(case.program)])
    link = f"[case](../harness/known/{entry.case})"
    link += f", [upstream]({entry.upstream})" * bool(entry.upstream)
    facts = f"Seen in {', '.join(entry.versions)}: {link}. {entry.note}".strip()
    return f"### {entry.title}\n\n```text\n{program}\n{entry.observed}\n```\n\n{facts}\n"


def page() -> str:
    issues, parts = load_known(SHIPPED), [INTRODUCTION]
    for backend, name in BACKENDS.items():
        if own := [issue for issue in issues if issue.entry.backend == backend]:
            parts += [f"## {name}\n", *map(_section, own)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
