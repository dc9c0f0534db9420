"""Results that look plausible, and that the bounds must still tell from right ones."""

import pytest
import torch
from correct import identity

from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge

TIES = "torch.tensor([0.0, 3, 0, 3])"
NAN = "torch.tensor([1.0, float('nan'), 2])"


def status(case, result):
    return judge(case, driver_for(lambda _: lambda x: (result(x),)), "cpu").status


@pytest.mark.parametrize(
    ("body", "x", "wrong"),
    [
        ("x.argmax(0)", TIES, lambda x: torch.tensor(3)),
        ("x.argsort(dim=0, stable=True)", TIES, lambda x: torch.tensor([2, 0, 1, 3])),
        ("x.var(0)", NAN, lambda x: torch.tensor(0.0)),
        ("torch.var_mean(x, 0)[1]", NAN, lambda x: torch.tensor(0.0)),
        ("torch.var_mean(x, 0)[1]", "torch.ones(0)", lambda x: torch.tensor(0.0)),
        ("x.cumsum(0)", "torch.linspace(-1, 1, 256).bfloat16()", torch.zeros_like),
        ("x.erfc()", "torch.tensor([5.0])", lambda x: 1 - x.erf()),
        ("x.erf()", "torch.tensor([1e-17], dtype=torch.float64)", torch.zeros_like),
        pytest.param(
            "x.erf()",
            "torch.tensor([1e-7])",
            torch.zeros_like,
            marks=pytest.mark.skipif(
                not torch.backends.mkl.is_available(), reason="eager's own erf is coarse here"
            ),
        ),
    ],
)
def test_caught(case_of, body, x, wrong):
    case = case_of(f"return {body}", x=x)
    assert judge(case, driver_for(identity), "cpu").status == "passed"
    assert status(case, wrong) == "failed"


def test_a_tie_that_rounding_could_break_is_left_open(case_of):
    assert (
        status(case_of("return x.sin().argmax(0)", x=TIES), lambda x: torch.tensor(3)) == "passed"
    )


@pytest.mark.parametrize("op", ["gelu", "silu"])
def test_an_activation_may_flush_a_subnormal(case_of, op):
    case = case_of(f"return torch.nn.functional.{op}(x)", x="torch.tensor([3e-39]).bfloat16()")
    assert status(case, torch.zeros_like) == "passed"


@pytest.mark.parametrize("op", ["erf", "erfc"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_eager_error_functions_keep_their_bounds_at_every_magnitude(case_of, op, dtype):
    case = case_of(f"return x.{op}()", x=f"torch.logspace(-44, 1.5, 256).to(torch.{dtype})")
    assert judge(case, driver_for(identity), "cpu").status == "passed"


@pytest.mark.parametrize("exponent", [2, 3, 4, 0.5, 1.5, -0.5, -1.0, -2.0])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_eager_powers_of_half_types_keep_their_bounds(case_of, exponent, dtype):
    x = f"torch.arange(0x2000, 0x5000, dtype=torch.int16).view(torch.{dtype})"
    case = case_of(f"return x.pow({exponent})", x=x)
    assert judge(case, driver_for(identity), "cpu").status == "passed"


def test_a_wide_bound_on_small_numbers_does_not_count_as_decided(case_of):
    case = case_of("return x.softmax(0)", x="torch.zeros(2**20)")
    assert judge(case, driver_for(identity), "cpu").decided_elements == 0


def test_eager_lgamma_keeps_its_bounds_where_it_starts_to_overflow(case_of):
    case = case_of("return x.lgamma()", x="torch.linspace(3.9e36, 4.2e36, 64)")
    assert judge(case, driver_for(identity), "cpu").status == "passed"
    assert status(case_of("return x.lgamma()", x="torch.tensor([4e36])"), torch.exp) == "failed"


def test_a_complex_tensor_can_be_padded_with_a_number(case_of):
    case = case_of("return torch.nn.functional.pad(x, (0, 1), value=2)", x="torch.ones(2) * 1j")
    assert status(case, lambda x: torch.nn.functional.pad(x, (0, 1), value=2)) == "passed"
    assert status(case, lambda x: torch.nn.functional.pad(x, (0, 1))) == "failed"
