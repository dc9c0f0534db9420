"""Saying at which stage of torch.compile the fault of a shrunk case lies."""

from collections.abc import Callable

from fusecheck.ir.verdict import Verdict

# Each torch.compile backend, earliest first, with what it adds to the one before.
STAGES = {"eager": "Dynamo", "aot_eager": "AOTAutograd", "inductor": "Inductor"}


def first_failing_stage(stages: tuple[str, ...], last: str, check: Callable[[str], Verdict]) -> str:
    """A sentence on the first of `stages` to fail. `last` follows them, and is known to fail."""
    failing, passed = last, []
    for stage in stages:
        status = check(stage).status
        if status == "failed":
            failing = stage
            break
        if status != "passed":
            return f'With backend="{stage}" it could not be checked ({status}).'
        passed.append(stage)
    others = " and ".join(f'backend="{stage}"' for stage in passed)
    sentence = f'The first backend to fail is "{failing}", which points to {STAGES[failing]}'
    return sentence + (f"; it does not fail with {others}." if passed else ".")
