"""Learning from the reference what may vary in an example."""

from dataclasses import replace

import torch
from torch import Tensor

from fusecheck.check.kernel.bounds import Expectation, as_invalid, differ
from fusecheck.check.kernel.calls import Call, dense_inputs, placed, results_of
from fusecheck.check.kernel.inputs import Inputs, Lengths
from fusecheck.check.kernel.layouts import LAYOUTS, SELF_OVERLAPPING
from fusecheck.check.kernel.modes import Largest, Watched
from fusecheck.check.kernel.sizes import free_sizes
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.trial import Change, Plan, Trial
from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.reachable import is_plain_tensor
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.readers.pytorch.module import blamed

# For larger inputs, the reference runs where the kernel does.
MOST_ON_CPU = 2**20
# Far more than another order of a sum changes a result by.
_SAME = 1e-2
_MEND = "The reference says what is right, so it must work on the example"


def require_precondition(subject: Subject, call: Call) -> None:
    """Raises InvalidCase. The precondition sees the very layouts that the kernel would."""
    for leaves in filter(None, (call.leaves, call.earlier)) if subject.precondition else ():
        args, kwargs = call.arguments(placed(call._replace(leaves=leaves), 0)[0])
        with as_invalid():
            if subject.precondition and not subject.precondition(*args, **kwargs):
                raise ValueError("the precondition does not hold")


def survey(subject: Subject, inputs: Inputs) -> Plan:
    """Raises UsageError if the example gives no single right answer."""
    has_gradients = any(x.requires_grad for x in subject.tensors.values())
    plan = Plan((), inputs.shapes, {}, {}, (), has_gradients, reference_device=subject.device)
    _require_an_answer(subject, inputs.call(plan, Trial())._replace(gradient_layout=""))
    plan = _on_cpu_if_possible(subject, inputs, plan)

    def probe(lengths: Lengths) -> int | None:
        try:
            with as_invalid():
                call = Call(subject.example, inputs.leaves(lengths, Trial()))
                require_precondition(subject, call)
                with (largest := Largest()):
                    results_of(subject.reference, call, dense_inputs(call, plan.reference_device))
            return largest.elements
        except InvalidCase:
            return None

    plan = _on_cpu_if_possible(subject, inputs, replace(plan, sizes=free_sizes(subject, probe)))
    with blamed(subject.origin, "the reference", _MEND):
        usual = Expectation(subject, inputs.call(plan, Trial()), plan.reference_device)
    _require_something_to_compare(subject, usual)
    # On a GPU, a reference's atomic sums differ from call to call.
    if plan.reference_device == "cpu":
        _require_the_same_again(subject, inputs.call(plan, Trial()), usual)
    weights, own = _weights(subject.reference), _weights(subject.kernel)
    unmatched = (name for name, x in weights.items() if x.requires_grad and name not in own)
    unvaried = {
        name: x
        for name, x in subject.tensors.items()
        if not (inputs.values[name].is_float or name in usual.written)
    }
    kept = frozenset(n for n in usual.written if _is_only_filled(n, subject, inputs, plan, usual))
    return replace(
        plan,
        layouts={name: _layouts(name, subject, inputs, usual) for name in inputs.shapes},
        values={name: each.kinds * (name not in kept) for name, each in inputs.values.items()},
        dtypes=tuple(d for d in subject.dtypes if inputs.dtype and d != dtype_name(inputs.dtype)),
        kept=kept,
        unmatched=tuple(unmatched) * has_gradients,
        constant=tuple(name for name, x in (unvaried | weights).items() if _is_constant(x)),
    )


def _weights(function: object) -> dict[str, Tensor]:
    return dict(getattr(function, "named_parameters", dict)())


def _is_constant(x: Tensor) -> bool:
    return is_plain_tensor(x) and x.numel() > 1 and bool((x == x[(0,) * x.ndim]).all())


def _require_something_to_compare(subject: Subject, usual: Expectation) -> None:
    scratch = {id(usual.results[f"input {name}"]) for name in subject.scratch}
    compared = [x for label, x in usual.computed.items() if id(usual.results[label]) not in scratch]
    if not usual.computed:
        why = "returns no tensor or number and changes no input", "Return its results"
    elif not compared:
        why = "leaves its results in scratch inputs", "Do not list those as scratch"
    elif not any(x.numel() for x in compared):
        why = "gives only empty tensors", "Use an example that has results"
    else:
        return
    raise UsageError(
        f"{subject.origin}: the reference {why[0]}, so there is nothing to compare. {why[1]}."
    )


def _require_the_same_again(subject: Subject, call: Call, usual: Expectation) -> None:
    with blamed(subject.origin, "the reference, called again,", _MEND):
        again = Expectation(subject, call, "cpu")
    for label, x in usual.computed.items():
        other, margin = again.results.get(label), _SAME * usual.scale(label)
        if not (isinstance(other, Tensor) and other.shape == x.shape and _near(x, other, margin)):
            raise UsageError(
                f"{subject.origin}: {label} of the reference changes from call to call, so there "
                "is no single right answer. Pass its state or its random numbers in as tensors."
            )


def _near(first: Tensor, second: Tensor, margin: float) -> bool:
    first, second = (x.detach().to("cpu", torch.complex128) for x in (first, second))
    return torch.allclose(first, second, _SAME, margin, equal_nan=True)


def _on_cpu_if_possible(subject: Subject, inputs: Inputs, plan: Plan) -> Plan:
    """There small ops are quicker, and an index out of range raises and costs no context."""
    if plan.reference_device == "cpu" or plan.elements(Trial()) > MOST_ON_CPU:
        return plan
    works = _expectation(subject, inputs.call(plan, Trial()), "cpu")
    return replace(plan, reference_device="cpu") if works else plan


def _require_an_answer(subject: Subject, call: Call) -> None:
    def state() -> Tensor:
        on_gpu = [torch.cuda.get_rng_state()] if subject.device != "cpu" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])

    with blamed(subject.origin, "the precondition", "Mend it; it takes the kernel's arguments"):
        args, kwargs = call.arguments(placed(call, 0)[0]) if subject.precondition else ((), {})
        if subject.precondition and not subject.precondition(*args, **kwargs):
            raise UsageError("the example does not meet the precondition. Change one of them.")
    before, reference = state(), Watched(subject.reference, subject.kernel)
    with blamed(subject.origin, f"the reference, on the example on {subject.device},", _MEND):
        results = results_of(reference, call, dense_inputs(call, subject.device))
    if reference.fell_back:
        raise UsageError(
            f"{subject.origin}: the reference only calls the kernel. Write it in plain PyTorch."
        )
    if not torch.equal(before, state()):
        raise UsageError(
            f"{subject.origin}: the reference draws random numbers, so it gives no single right "
            "answer. Make them beforehand and pass them in, or call .eval() on a module."
        )
    for label, x in results.items():
        if not is_plain_tensor(x):
            what = "tensor that is not dense" if isinstance(x, Tensor) else type(x).__name__
            raise UsageError(
                f"{subject.origin}: {label} of the reference is a {what}. Return ordinary "
                "tensors or numbers, alone or in a tuple, list or dict."
            )


def _expectation(subject: Subject, call: Call, device: str) -> Expectation | None:
    try:
        with as_invalid():
            return Expectation(subject, call, device)
    except InvalidCase:
        return None


def _is_only_filled(
    name: str, subject: Subject, inputs: Inputs, plan: Plan, usual: Expectation
) -> bool:
    if not inputs.values[name].kinds:
        return False
    call = inputs.call(plan, Trial((Change("values", name, "shifted"),)))
    other = _expectation(subject, call, plan.reference_device)
    label = f"input {name}"
    return other is not None and not differ(other.results[label], usual.results[label])


def _layouts(name: str, subject: Subject, inputs: Inputs, usual: Expectation) -> tuple[str, ...]:
    x = subject.tensors[name]
    unfit = ["contiguous"] * x.is_contiguous()
    if name in (*usual.written, *subject.scratch) or inputs.values[name].has_structure:
        unfit += SELF_OVERLAPPING
    return tuple(each for each, axes in LAYOUTS.items() if x.ndim >= axes and each not in unfit)
