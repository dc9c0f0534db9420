"""Composite ops, from the generator to a shrunk and saved case."""

import dis
import functools
import itertools

import pytest
from correct import NUMERICALLY_DIFFERENT, identity
from operator_modes import replacing

from fusecheck import case_source, load_case, save_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.backends.nvfuser.lower import lower
from fusecheck.eager.execute import eager_function
from fusecheck.execution.judge import judge
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.oracle.check import check_calls
from fusecheck.reduce.shrink import shrink
from fusecheck.rewrite.decompose import decomposed
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.features import needed_features

OTHERS = ["add", "mul", "permute", "slice", "expand", "to", "copy_", "add_"]


@functools.cache
def cases_with(op, backend="aot_eager"):
    vocabulary = driver_named(backend).vocabulary().restricted([op, *OTHERS])
    cases = (campaign_case(0, index, vocabulary) for index in range(300))
    cases = (case for case in cases if any(n.op == f"aten.{op}" for n in case.program.nodes))
    cases = list(itertools.islice(cases, 20))
    assert len(cases) == 20
    return cases


@replacing
def layer_norm_ignores_eps(name, run, args):
    return run(*args[:4], 1e-5) if name == "native_layer_norm" else None


@replacing
def _swapped(name, run, args):
    return run(*args)[::-1] if name == "var_mean" else None


def unpacked_results_swapped(function):
    unpacks = any(step.opname == "UNPACK_SEQUENCE" for step in dis.get_instructions(function))
    return _swapped(function) if unpacks else function


@replacing
def wrong_rsqrt(name, run, args):
    """As a compiler that decomposes layer_norm shows it."""
    result = run(*args)
    if name == "native_layer_norm":
        return result[0] * 2, *result[1:]
    return result * 2 if name == "rsqrt" else result


def failures(compiler, op):
    def check(case, repeats=1):
        return judge(case, driver_for(compiler), "cpu", repeats=repeats)

    failing = ((case, failure) for case in cases_with(op) if (failure := check(case).failure))
    return check, [next(failing) for _ in range(2)]


def test_a_plain_name_means_the_dotted_op():
    assert Vocabulary().restricted(["Layer_Norm"]).ops == {"aten.layer_norm"}


@pytest.mark.parametrize("compiler", [identity, *NUMERICALLY_DIFFERENT])
@pytest.mark.parametrize("op", ["layer_norm", "var_mean"])
def test_correct_compilers_pass_and_most_elements_are_decided(op, compiler):
    verdicts = [judge(case, driver_for(compiler), "cpu") for case in cases_with(op)]
    assert [verdict for verdict in verdicts if verdict.status != "passed"] == []
    decided = sum(verdict.decided_elements for verdict in verdicts)
    # These programs chain norms over long axes, and each multiplies the width of the bounds.
    assert decided >= 0.8 * sum(verdict.float_elements for verdict in verdicts)


@pytest.mark.parametrize("op", ["layer_norm", "var_mean"])
def test_a_compiler_that_runs_the_decomposition_passes(op):
    for case in cases_with(op):
        function = eager_function(decomposed(case).program, "cpu")
        verdict = check_calls(case, lambda _, xs, f=function: f(*xs), "cpu", aliasing=True)
        assert verdict.failures == ()


@pytest.mark.parametrize(
    ("op", "compiler", "ops", "feature"),
    [
        ("layer_norm", layer_norm_ignores_eps, ["aten.layer_norm"], "op:aten.layer_norm"),
        ("var_mean", unpacked_results_swapped, ["aten.var_mean"], "op:var"),
        ("layer_norm", wrong_rsqrt, ["rsqrt"], "op:rsqrt"),
    ],
)
def test_a_planted_fault_is_found_and_shrunk(op, compiler, ops, feature):
    check, found = failures(compiler, op)
    for case, failure in found:
        shrunk = shrink(case, failure, check)
        assert [node.op for node in shrunk.case.program.nodes] == ops
        assert feature in needed_features(shrunk.case, shrunk.interchangeable)
        assert check(shrunk.case).failure


@pytest.mark.parametrize("op", ["layer_norm", "var_mean"])
def test_saved_and_loaded_whole(op, tmp_path):
    for case in cases_with(op)[:10]:
        save_case(case, tmp_path / "case.json")
        assert repr(load_case(tmp_path / "case.json")) == repr(case)
        assert f".{op}(" in case_source(case)


@pytest.mark.parametrize(
    ("op", "calls"),
    [("layer_norm", ["var_mean", "sub", "rsqrt", "mul"]), ("var_mean", ["var_mean"])],
)
def test_nvfuser_gets_the_parts(op, calls):
    texts = ["\n".join(lower(case).definitions[0]) for case in cases_with(op, "nvfuser")]
    # An op that gives only a shape is left out of a definition.
    whole = [text for text in texts if all(f"fd.ops.{name}(" in text for name in calls)]
    assert len(whole) >= 0.8 * len(texts)
