"""What a kernel's usual tests say of it: assert_close on the example, and opcheck."""

import torch
from torch.utils._pytree import tree_leaves

from fusecheck.check.kernel.calls import dense_inputs, results_of, tracking
from fusecheck.check.kernel.trial import Plan, Trial


def assert_close(judge):
    """Outputs, inputs and gradients, within 1e-4, 1e-2 in float16 and 2e-2 in bfloat16."""
    subject = judge.subject
    has_gradients = any(x.requires_grad for x in subject.tensors.values())
    call = judge.inputs.call(Plan((), {}, {}, {}, (), has_gradients), Trial())
    got, want = (
        results_of(function, call, tracking(call, dense_inputs(call, subject.device)))
        for function in (subject.kernel, subject.reference)
    )
    tolerance = {torch.float32: 1e-4, torch.float16: 1e-2}.get(judge.inputs.dtype, 2e-2)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def opcheck(judge):
    """On the forward pass as a custom op, with the reference as its fake implementation."""
    subject = judge.subject

    def example():
        return [
            x.detach().to(subject.device, copy=True) if torch.is_tensor(x) else x
            for x in subject.args
        ]

    def new_outputs(function, *args):
        return [x for x in tree_leaves(function(*args)) if x is not None and x is not args[0]]

    args = example()
    count = len(new_outputs(subject.reference, *args))
    written = [f"x{i}" for i, x in enumerate(args) if torch.is_tensor(x) and x._version]
    types = [
        ("Tensor" + f"(x{i}!)" * (f"x{i}" in written) if torch.is_tensor(x) else "float") + f" x{i}"
        for i, x in enumerate(args)
    ]

    def as_op(function):
        return lambda *args: next(iter(new_outputs(function, *args)), None)

    schema = f"({', '.join(types)}) -> {'Tensor' if count else '()'}"
    op = torch.library.custom_op(
        "bench::op", as_op(subject.kernel), mutates_args=written, schema=schema
    )
    op.register_fake(lambda *args: as_op(subject.reference)(*args).contiguous() if count else None)
    torch.library.opcheck(op, example())


def fails(judge, test):
    try:
        test(judge)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]
    return ""
