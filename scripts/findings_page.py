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

The shipped known issues by root cause. Each cause shows its smallest case, and lists the other
entries that share it. `python scripts/findings_page.py` prints this page from
`harness/known/issues.toml`. Titles, notes and causes are model-labelled, from the cases and the
compilers' source; no cause has been confirmed by a patch. [Benchmarks](benchmarks.md#findings) has
the counts. nvFuser and Thunder ran on NVIDIA H100 and H200 GPUs with torch 2.11, under nvFuser's
wheel for torch 2.10. Inductor ran on an x86-64 CPU.

To run one, pass its case to `fusecheck replay --backend NAME`. For a script to file, pass it to
`fusecheck check --backend NAME --known none`.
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


def _facts(issue: KnownIssue) -> str:
    entry = issue.entry
    link = f"[case](../harness/known/{entry.case})"
    link += f", [upstream]({entry.upstream})" * bool(entry.upstream)
    return f"{entry.title}. Seen in {', '.join(entry.versions)}: {link}. {entry.note}".strip()


def _size(issue: KnownIssue) -> tuple[int, int]:
    assert issue.case is not None
    return len(issue.case.program.nodes), len(issue.case.program.inputs)


def _section(heading: str, issues: list[KnownIssue]) -> str:
    smallest, *others = sorted(issues, key=_size)
    assert smallest.case is not None
    program = "\n".join([*_inputs(smallest.case), function_source(smallest.case.program)])
    text = f"### {heading}\n\n{_facts(smallest)}\n\n"
    text += f"```text\n{program}\n{smallest.entry.observed}\n```\n"
    return text + "\n" * bool(others) + "".join(f"- {_facts(other)}\n" for other in others)


def page() -> str:
    issues, parts = load_known(SHIPPED), [INTRODUCTION]
    for backend, name in BACKENDS.items():
        own = [issue for issue in issues if issue.entry.backend == backend]
        parts += [f"## {name}\n"] * bool(own)
        for cause in dict.fromkeys(issue.entry.cause for issue in own if issue.entry.cause):
            parts.append(_section(cause, [issue for issue in own if issue.entry.cause == cause]))
        parts += [_section("cause not known", [issue]) for issue in own if not issue.entry.cause]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
