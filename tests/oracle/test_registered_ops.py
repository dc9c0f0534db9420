"""What register_op refuses, and that what it accepts blames no correct compiler."""

import pytest
import torch
from correct import float32_for_half, float64_intermediates, identity

from fusecheck import UsageError, case_source, register_op
from fusecheck.backends import driver_for
from fusecheck.eager.execute import _op_function
from fusecheck.execution.judge import judge
from fusecheck.ops import BUILT_IN_OPS, OPS
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.campaign import campaign_case


@pytest.fixture(autouse=True)
def _forget_the_op():
    yield
    for name in OPS.keys() - BUILT_IN_OPS:
        del OPS[name]
    # The step functions are cached by the op's name.
    _op_function.cache_clear()


@pytest.fixture(scope="module")
def _narrow_kernel():
    @torch.library.custom_op("registered_ops::narrow_exp", mutates_args=())
    def narrow_exp(x: torch.Tensor) -> torch.Tensor:
        if x.dtype != torch.float32:
            raise RuntimeError("float32 only")
        return x.exp()

    return narrow_exp


def statuses(compiler, dtypes=None):
    vocabulary = Vocabulary().restricted(["mine", "sub"], dtypes)
    cases = (campaign_case(0, index, vocabulary) for index in range(40))
    return {judge(case, driver_for(compiler), "cpu").status for case in cases}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("-{0}", {"ulps": -1}, "ulps must be"),
        ("-{0}", {"ulps": "4"}, "ulps must be"),
        ("-{0}", {"dtypes": []}, "at least one dtype"),
        ("-{0}", {"dtypes": torch.float32}, "must be a list"),
        ("-{0}", {"nvfuser": True}, "a name in fd.ops"),
        ("-{0}", {"monotone": "no"}, "True or False"),
        ("torch.sinn({0})", {}, "no attribute 'sinn'"),
        ("torch.add({0}, b)", {}, "'b' is not defined"),
        ("{0}.sum()", {}, "its operands' shape"),
        ("{0} * {1} + {2}", {}, r"2 torch ops \(mul, add\)"),
        ("torch.nn.functional.softsign({0})", {}, "3 torch ops"),
        ("{0}.abs_()", {"domain": "positive"}, "writes or returns an operand"),
        ("{0}", {}, "writes or returns an operand"),
        ("torch.rand_like({0})", {}, "different results"),
        ("{0}.cumsum(0)", {}, "not pointwise"),
        ("{0}.softmax(-1)", {}, "not pointwise"),
        ("{0}.tril()", {}, "not pointwise"),
        ("{0}.roll(1, 0)", {"dtypes": ["bool"]}, "not pointwise"),
    ],
)
def test_an_unfit_op_is_refused(source, options, message):
    state = torch.get_rng_state()
    with pytest.raises(UsageError, match=message):
        register_op("mine", source, **options)
    assert "mine" not in OPS
    assert torch.equal(torch.get_rng_state(), state)


def test_a_users_op_wins_over_ours_which_decompositions_still_use():
    register_op("rsqrt", "torch.tanh({0})")
    vocabulary = Vocabulary().restricted(["rsqrt", "rms_norm"])
    assert vocabulary.ops == {"user.rsqrt", "aten.rms_norm"}
    cases = [campaign_case(0, index, vocabulary) for index in range(20)]
    assert any("torch.tanh" in case_source(case) for case in cases)
    assert [parse_case(case_json(case), "case.json") for case in cases] == cases
    assert {judge(case, driver_for(identity), "cpu").status for case in cases} == {"passed"}


def test_only_atens_ops_are_named_as_its():
    names = [name.removeprefix("aten.") for name in OPS if name.startswith("aten.")]
    assert [name for name in names if not hasattr(torch.ops.aten, name)] == []


@pytest.mark.parametrize(("name", "message"), [("mine", "is taken"), ("aten.mine", "lower-case")])
def test_a_bad_name_is_refused(name, message):
    register_op("mine", "{0} * {1}")
    with pytest.raises(UsageError, match=message):
        register_op(name, "{0} - {1}")


def test_an_op_that_needs_a_gpu_can_be_registered(monkeypatch):
    def kernel(x):
        raise RuntimeError("x must be a CUDA tensor")

    monkeypatch.setattr(torch, "my_kernel", kernel, raising=False)
    register_op("mine", "torch.my_kernel({0})")
    assert "mine" in OPS


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("torch.exp({0})", {}),
        ("torch.exp({0})", {"dtypes": ["float16", "float32", "complex64"], "domain": "small"}),
        ("torch.hypot({0}, {1})", {}),
        ("{0} * {1}", {"ulps": 0}),
        ("{0} > {1}", {"monotone": True}),
    ],
)
def test_correct_compilers_pass(source, options):
    register_op("mine", source, **options)
    for compiler in (identity, float32_for_half, float64_intermediates):
        assert statuses(compiler, ["bool", *OPS["mine"].dtypes]) == {"passed"}


@pytest.mark.usefixtures("_narrow_kernel")
def test_a_kernel_without_float64_is_judged():
    source = "torch.ops.registered_ops.narrow_exp({0})"
    with pytest.raises(UsageError, match="work in float64"):
        register_op("mine", source, monotone=True)
    register_op("mine", source)
    assert OPS["mine"].dtypes == {"float32"}
    assert statuses(identity, ["float32"]) == {"passed"}
    off = statuses(lambda f: lambda *x: [y * 1.0001 for y in f(*x)], ["float32"])
    assert "failed" in off
