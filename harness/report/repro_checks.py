"""The assertions with which a repro script shows wrong results.

They read `outputs` and `inputs`, and eager's `expected` and `expected_inputs`.
"""

from fusecheck.ir import damage
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.oracle.compare import (
    LAYOUT_CHANGED,
    OVERRUN,
    OVERRUN_CHECK,
    SHARES_SOURCE,
    WRONG_DEVICE,
)
from fusecheck.oracle.draws import IMPLAUSIBLE
from fusecheck.oracle.gradients import WRONG_REQUIRES_GRAD
from fusecheck.oracle.memory import GUARD_BYTE, GUARD_BYTES

GUARDS_SOURCE = f"""\
guards = []

def with_guards(flat):
    guard = flat.new_full([{GUARD_BYTES}], {GUARD_BYTE}, dtype=torch.uint8)
    padded = torch.cat([guard, flat.view(torch.uint8), guard])
    guards.extend([padded[:{GUARD_BYTES}], padded[-{GUARD_BYTES}:]])
    inner = padded.untyped_storage()[{GUARD_BYTES} : len(padded) - {GUARD_BYTES}]
    return flat.new_empty(0).set_(inner).data
"""


def needs_guards(failure: Failure) -> bool:
    return failure.pattern == damage.OUTSIDE_STORAGE


def gradients_source(case: Case) -> str:
    """A function that gives the gradients by the names of their inputs."""
    places = {p.name: place for place, p in enumerate(case.program.inputs) if p.requires_grad}
    layout = case.options.gradient_layout
    how = ", twice=True" * case.options.double_backward
    how += f', layout="{layout}"' * (layout != "contiguous")
    return (
        f"def by_input(outputs, inputs):\n    places = {places}\n"
        "    tracked = [inputs[place] for place in places.values()]\n"
        f"    return dict(zip(places, gradients_of(list(outputs), tracked{how})))\n"
    )


def check_lines(failure: Failure, storage: str) -> list[str]:
    """Lines that raise AssertionError for `failure`.

    `storage` is an expression for the input storage at fault, with {} for the list of inputs.
    """
    got, want = f"outputs[{failure.output}]", f"expected[{failure.output}]"
    if needs_guards(failure):
        return [f'assert all((g == {GUARD_BYTE}).all() for g in guards), "{failure.pattern}"']
    if failure.pattern == IMPLAUSIBLE:
        return ["assert not implausible(draws), implausible(draws)"]
    if failure.pattern == LAYOUT_CHANGED:
        return [
            "for pair in zip(*(filter(torch.is_tensor, xs) for xs in (inputs, expected_inputs))):",
            "    got, want = [(x.shape, x.stride(), x.storage_offset()) for x in pair]",
            '    assert got == want, f"sizes, strides and offset are {got}, in eager {want}"',
        ]
    if failure.kind == "mutation":
        return value_check(storage.format("inputs"), storage.format("expected_inputs"), failure)
    if failure.kind == "gradient" and failure.output is None:
        eager = f'by_input(expected, expected_inputs)["{failure.value}"]'
        lines = [f'got, want = gradients["{failure.value}"], {eager}']
        return lines + value_check("got", "want", failure)
    if failure.kind == "value":
        return value_check(got, want, failure)
    if failure.kind == "aliasing":
        return ["", "", *SHARES_SOURCE, "", "", *_aliasing_check(got, want, failure)]
    if failure.output is None:
        return ["assert isinstance(outputs, (tuple, list)) and len(outputs) == len(expected)"]
    if failure.pattern == OVERRUN:
        return [f"got = {got}", *OVERRUN_CHECK]
    fields = {WRONG_DEVICE: "device", WRONG_REQUIRES_GRAD: "requires_grad"}
    field = fields.get(failure.pattern, failure.kind)
    return [
        f'got, want = getattr({got}, "{field}", None), {want}.{field}',
        'assert got == want, f"{got}, where eager gives {want}"',
    ]


def compares_one_element(failure: Failure) -> bool:
    """Whether the check indexes the tensor, which for a storage must then be flat."""
    return bool(failure.elements) and (
        failure.tolerance is None or _differs_in_bits_alone(failure.elements[0])
    )


def _differs_in_bits_alone(element: WrongElement) -> bool:
    return element.got == element.expected or {element.got, element.expected} == {"0.0", "-0.0"}


def value_check(got: str, want: str, failure: Failure) -> list[str]:
    if not compares_one_element(failure):
        limits = f"rtol=0, atol={failure.tolerance or 0:g}, equal_nan=True"
        return [f"torch.testing.assert_close({got}, {want}, {limits})"]
    element = failure.elements[0]
    at = f"[{', '.join(map(str, element.index)) or '()'}]"
    if _differs_in_bits_alone(element):
        # Other elements may differ from eager's by rounding.
        return [
            f"got = {got}{at}.reshape(1).view(torch.uint8)",
            f"want = {want}{at}.reshape(1).view(torch.uint8)",
            'assert torch.equal(got, want), f"the bytes are {got}, in eager {want}"',
        ]
    if "nan" in element.low:
        within = "{0} != {0}"
    elif element.low.startswith("complex"):
        within = "low.real <= {0}.real <= high.real and low.imag <= {0}.imag <= high.imag"
    else:
        within = "low <= {0} <= high"
    return [
        f"got, want = {got}{at}.item(), {want}{at}.item()",
        f"low, high = {element.low}, {element.high}  # Rounding in any order stays within these.",
        f"if not ({within.format('want')}):",
        '    raise ValueError(f"eager gives {want} here, so the bounds are for other inputs")',
        f'assert {within.format("got")}, f"{{got}}, where eager gives {{want}}"',
    ]


def _aliasing_check(got: str, want: str, failure: Failure) -> list[str]:
    if failure.storage is None:
        # Outputs may share less than eager's do, and an empty one shares nothing.
        return [
            "for i, (other, eager) in enumerate(zip(outputs, expected)):",
            f"    if other.numel() and not shares({want}, eager):",
            f'        assert not shares({got}, other), f"shares memory with output {{i}}"',
        ]
    return [
        f"got = [shares({got}, x) for x in inputs]",
        f"want = [shares({want}, x) for x in expected_inputs]",
        'assert got == want, f"shares memory with inputs {got}, in eager {want}"',
    ]
