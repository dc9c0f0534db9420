import itertools
from dataclasses import replace

import pytest
import torch
from correct import identity
from planted import FAULTS

from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Storage, Values, unshared_call
from fusecheck.ir.layout import dense_layout

RAMP = "torch.arange(1.0, 9)"


def verdict(case, compiled):
    return judge(case, driver_for(lambda function: compiled), "cpu")


def beyond(x, position):
    """One element at an address relative to `x`, which no torch op would reach."""
    storage = torch._C._construct_storage_from_data_pointer(
        x.data_ptr() + 4 * position, x.device, 4
    )
    return torch.empty(0).set_(storage)


@pytest.mark.parametrize(
    ("body", "x", "compiled", "kind", "pattern"),
    [
        ("x.neg_()", RAMP, lambda x: (), "mutation", "input unchanged"),
        ("return -x", RAMP, lambda x: (x.neg_().clone(),), "mutation", "read-only input changed"),
        (
            "x.fill_(0)",
            f"{RAMP}[::2]",
            lambda x: (x.as_strided((7,), (1,)).zero_(),)[:0],
            "mutation",
            "written outside the view",
        ),
        (
            "return -x",
            RAMP,
            lambda x: (-x, beyond(x, 8).zero_())[:1],
            "mutation",
            "written outside the storage",
        ),
        (
            "return -x",
            RAMP,
            lambda x: (-x, beyond(x, -1).zero_())[:1],
            "mutation",
            "written outside the storage",
        ),
        ("return -x", RAMP, lambda x: (x * 0,), "value", "all zeros"),
        ("return -x", RAMP, lambda x: (-x.flip(0),), "value", "right values in the wrong places"),
        ("return (-x).log()", RAMP, lambda x: (x.log() + 1,), "value", "NaN lost"),
        ("return x.clone()", RAMP, lambda x: (x,), "aliasing", "shared"),
        ("return x[1:]", RAMP, lambda x: (x[1:].clone(),), "aliasing", "not shared"),
        ("return -x", RAMP, lambda x: (-x[None],), "shape", ""),
        ("return -x", RAMP, lambda x: (-x.double(),), "dtype", ""),
        ("return -x", RAMP, lambda x: (), "shape", ""),
        (
            "return x + 1",
            "torch.zeros(4)",
            lambda x: (x.neg_() + 1,),
            "mutation",
            "read-only input changed",
        ),
    ],
)
def test_kinds_and_patterns(case_of, body, x, compiled, kind, pattern):
    failure = verdict(case_of(body, x=x), compiled).failure
    assert (failure.kind, failure.pattern) == (kind, pattern)


def test_an_unwritten_output_does_not_inherit_the_right_answer(case_of):
    def compiled(x):
        return (torch.empty_like(x),)

    assert verdict(case_of("return -x", x=RAMP), compiled).failure.kind == "value"
    # Newer glibc keeps its own pointers in small free blocks, which spoils the pattern there.
    large = case_of("return -x", x="torch.arange(1.0, 1025.0)")
    assert verdict(large, compiled).failure.pattern == "never written"


def test_a_mismatch_gives_indices_values_and_bounds(case_of):
    def compiled(x):
        return (x.sin().index_put_((torch.tensor(1), torch.tensor(2)), torch.tensor(5.0)),)

    failure = verdict(case_of("return x.sin()", x=f"{RAMP}.view(2, 4)"), compiled).failure
    (element,) = failure.elements
    assert failure.message == "output 0: 1 of 8 elements are wrong"
    assert (element.index, element.got) == ((1, 2), "5.0")
    assert (
        float(element.low)
        < float(element.expected)
        < float(element.high)
        < float(element.low) + 1e-5
    )


def test_a_race_says_how_often_it_shows(case_of):
    calls = itertools.count()
    failure = verdict(
        case_of("return -x", x=RAMP), lambda x: (-x if next(calls) % 2 else x + 0,)
    ).failure
    assert failure.race == (5, 10)


def test_one_wrong_element_in_a_million(case_of):
    compiler = FAULTS["one_wrong_element_in_a_million"][0]
    case = case_of("return (x * 0.1).sin()", x="torch.ones(2)")
    # A recipe, since a traced case would hold each of the numbers.
    million = (dense_layout([2**20]), Storage("float32", 2**20, Values("ramp")))
    case = replace(case, calls=(unshared_call([million]),))
    assert judge(case, driver_for(compiler), "cpu").failure.wrong == 1


@pytest.mark.parametrize(
    ("body", "decided"),
    [
        ("return (x * 0.1 * 10).floor()", 0),
        ("return 1 / (x - x)", 0),
        ("return (x * 0.1 * 10 + 0.5).floor()", 8),
    ],
)
def test_undecidable_elements_are_counted(case_of, body, decided):
    result = judge(
        case_of(body, x="torch.tensor([1.0, 2, 3, 4, 1, 2, 3, 4])"), driver_for(identity), "cpu"
    )
    assert (result.status, result.float_elements, result.decided_elements) == ("passed", 8, decided)


def test_the_sign_of_an_input_zero_counts_where_it_shows(case_of):
    case = case_of("return x.reciprocal()", x="torch.tensor([0.0, -0.0])")
    assert verdict(case, lambda x: ((x + 0).reciprocal(),)).failure.wrong == 1
    assert verdict(case_of("return -x", x="torch.zeros(2)"), lambda x: (0 - x,)).status == "passed"


def test_eager_outside_the_bounds_is_never_the_backends_fault(case_of, monkeypatch):
    case = case_of("return x.sin()", x=RAMP)
    real = torch.sin
    monkeypatch.setattr(torch, "sin", lambda x: real(x) + (x.dtype == torch.float32))
    assert verdict(case, lambda x: (x,)).status == "fault"


def test_a_wrong_shape_does_not_excuse_another_output_from_the_aliasing_check(case_of):
    case = case_of("return -x, x.clone()", x=RAMP)
    kinds = [failure.kind for failure in verdict(case, lambda x: (-x[:1], x)).failures]
    assert kinds == ["shape", "aliasing"]


def test_a_nan_beside_a_write_may_change_its_bits_but_not_in_a_read_only_input(case_of):
    def flips_the_nan(x):
        x[1:].neg_()
        return ()

    def also_writes(x):
        x[:1].neg_()
        return flips_the_nan(x)

    x = "torch.tensor([1.0, float('nan')])"
    assert verdict(case_of("x[:1].neg_()", x=x), also_writes).status == "passed"
    reads = case_of("return x[:1] + 1", x=x)
    assert verdict(reads, lambda x: (*flips_the_nan(x), x[:1] + 1)).failure.kind == "mutation"


def test_a_zero_beside_a_write_may_change_its_sign_but_not_in_a_gap(case_of):
    def compiled(x, stride):
        x.as_strided((3,), (stride,)).add_(0.0)[:1].add_(1)
        return ()

    case = case_of("x[:1].add_(1)", x="torch.tensor([1.0, -0.0, -0.0, 2, 3])[::2]")
    assert verdict(case, lambda x: compiled(x, 2)).status == "passed"
    assert verdict(case, lambda x: compiled(x, 1)).failure.pattern == "written outside the view"


@pytest.mark.parametrize(
    ("x", "strides", "pattern"),
    [
        (f"{RAMP}.view(2, 4)[:, 1:]", (3, 1), "stored without the target's gaps"),
        (f"{RAMP}.view(2, 4)[:, 1:].T", (1, 3), "stored without the target's gaps"),
        (f"{RAMP}.view(2, 4)[:, 1:].T", (2, 1), "stored in row-major order"),
        (f"{RAMP}.view(2, 4).T", (2, 1), "stored in row-major order"),
    ],
)
def test_a_store_with_other_strides_is_named_only_if_its_values_are_right(
    case_of, x, strides, pattern
):
    def storing(factor):
        return lambda x: (x.as_strided(x.shape, strides).copy_(x * factor),)[:0]

    case = case_of("x.mul_(0.1)", x=x)
    assert verdict(case, storing(0.1)).failure.pattern == pattern
    assert verdict(case, storing(0.2)).failure.pattern != pattern
