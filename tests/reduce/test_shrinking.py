import functools
from dataclasses import replace

import pytest
from operator_modes import replacing
from planted import FAULTS

from fusecheck import case_inputs
from fusecheck.backends import driver_for
from fusecheck.eager.trace import trace
from fusecheck.execution.judge import judge
from fusecheck.ir.layout import layout_traits
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.reduce.shrink import shrink
from fusecheck.rewrite import edits
from fusecheck.rewrite.candidate import valid_case
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.features import needed_features
from fusecheck.triage.signatures import needs_just, shrunk_signature


@functools.cache
def program(index):
    return campaign_case(0, index, driver_for(lambda function: function).vocabulary())


class Counted:
    def __init__(self, *names):
        def compiler(function):
            for name in names:
                function = FAULTS[name][0](function)
            return function

        self.driver, self.compiles = driver_for(compiler), 0

    def __call__(self, case, repeats=1):
        self.compiles += 1
        return judge(case, self.driver, "cpu", repeats=repeats)

    def failures(self, count, op=""):
        """The first failures of a campaign, among its programs with `op` in an op's name."""
        cases = (c for c in map(program, range(2000)) if any(op in n.op for n in c.program.nodes))
        failing = ((case, failure) for case in cases if (failure := self(case).failure))
        return [next(failing) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "ops", "features"),
    [
        ("product_off_by_a_ten_thousandth", ["mul"], {"op:mul"}),
        pytest.param(
            "where_misreads_stride_zero_mask",
            ["where"],
            {"op:where", "layout:expanded"},
            marks=pytest.mark.lengthy,
        ),
        ("lone_copy_does_nothing", ["copy_"], {"op:copy", "any:write"}),
    ],
)
def test_different_programs_shrink_to_one_signature(name, ops, features):
    check = Counted(name)
    for case, failure in check.failures(4, ops[0]):
        shrunk = shrink(case, failure, check)
        assert (
            [node.op for node in shrunk.case.program.nodes],
            needed_features(shrunk.case, shrunk.interchangeable),
        ) == (ops, features)
        assert check(shrunk.case).failure.kind == shrunk.failure.kind
        assert max(view.layout.numel for view in shrunk.case.calls[0].views) <= 12


def test_a_failure_that_needs_one_number_keeps_only_that(case_of):
    @replacing
    def wrong_near_a_third(name, run, args):
        return run(*args) + ((args[0] - 0.33).abs() < 0.01) if name == "sin" else None

    def check(case, repeats=1):
        return judge(case, driver_for(wrong_near_a_third), "cpu")

    case = case_of("return x.sin()", x="torch.linspace(-2, 0.33, 35).view(7, 5)")
    ((x,),) = case_inputs(shrink(case, check(case).failure, check).case)
    assert x.tolist() == pytest.approx([0.33, 0.33])


def test_an_output_that_was_cut_off_is_not_left_as_a_returned_input(case_of):
    def fails_if_sin_reads_memory(case, repeats=1):
        program = case.program
        stored = {*program.outputs, *(parameter.name for parameter in program.inputs)}
        if any(node.op == "sin" and node.args[0] in stored for node in program.nodes):
            return Verdict("failed", (Failure("value", "wrong"),))
        return Verdict("passed")

    case = case_of("t = x.cos(); return t, t.sin()", x="torch.ones(2)")
    shrunk = shrink(case, fails_if_sin_reads_memory(case).failure, fails_if_sin_reads_memory)
    assert needed_features(shrunk.case, shrunk.interchangeable) == {"op:sin"}


def test_the_earlier_call_that_a_failure_needs_is_kept():
    check = Counted("cache_key_leaves_out_strides")
    shrunk = shrink(*check.failures(1)[0], check)
    assert (len(shrunk.case.calls), shrunk.failure.call) == (2, 1)


@pytest.mark.parametrize("body", ["x.sum(0)", "x.diagonal()", "torch.cat([x, x])", "x"])
def test_a_stale_cache_is_one_defect_whichever_op_reads_the_input(case_of, body):
    dense, gapped = (
        case_of(f"return {body}", x=f"torch.arange({3 * width}.0).view(3, {width})[:, :3]")
        for width in (3, 4)
    )
    case = replace(dense, calls=dense.calls + gapped.calls)
    check = Counted("cache_key_leaves_out_strides")
    shrunk = shrink(case, check(case).failure, check)
    assert needed_features(shrunk.case, shrunk.interchangeable) == {
        "any:pointwise",
        "calls:several",
        "layout:gapped",
    }


def test_an_error_that_follows_from_a_wrong_shape_is_reported_as_the_shape(case_of):
    check = Counted("mean_forgets_keepdim")
    case = case_of("return x - x.mean(1, keepdim=True)", x="torch.arange(6.0).view(2, 3)")
    failure = check(case).failure
    shrunk = shrink(case, failure, check)
    assert (
        failure.kind,
        shrunk.failure.kind,
        needed_features(shrunk.case, shrunk.interchangeable),
    ) == ("error", "shape", {"op:mean"})


@pytest.mark.parametrize(("first", "reported"), [("error", ("error", 2)), ("value", ("crash", 3))])
def test_a_crash_is_traced_to_broken_first_ops_but_not_to_wrong_numbers(case_of, first, reported):
    def check(case, repeats):
        ops = [node.op for node in case.program.nodes]
        if ops == ["sin", "cumsum", "pad"]:
            return Verdict("failed", (Failure("crash", "died", error="SIGSEGV"),))
        failures = (Failure(first, "lost"),) * (ops == ["sin", "cumsum"])
        return Verdict("failed" if failures else "passed", failures)

    case = case_of("return torch.nn.functional.pad(x.sin().cumsum(0), (1, 1))", x="torch.ones(3)")
    shrunk = shrink(case, check(case, 1).failure, check)
    assert (shrunk.failure.kind, len(shrunk.case.program.nodes)) == reported


@pytest.mark.parametrize("body", ["return x.abs()", "return -(-x)", "return x * 1"])
def test_ops_that_change_nothing_share_one_aliasing_signature(case_of, body):
    check = Counted("clone_of_an_input_is_the_input")
    case = case_of(body, x="torch.arange(1.0, 7.0)")
    failure = check(case).failure
    assert shrunk_signature("x", shrink(case, failure, check)).features == ("op:clone",)


def test_a_store_that_needs_some_broadcast_is_one_defect_however_it_is_computed(case_of):
    def check(case, repeats):
        infos = trace(case.program, case.calls[0])
        stores = [node for node in case.program.nodes if node.written]
        wrong = len({info.shape for info in infos.values()}) > 1 and any(
            "permuted" in layout_traits(infos[node.target].layout) for node in stores
        )
        failure = Failure("mutation", "wrong", value=stores[-1].target if stores else "")
        return Verdict("failed" if wrong else "passed", (failure,) * wrong)

    inputs = {"x": "torch.ones(2, 3).T", "y": "torch.ones(3, 2)"}
    case = case_of("x.copy_(y.softmax(1) * y.sum(0))", **inputs)
    failure = check(case, 1).failure
    signature = shrunk_signature("x", shrink(case, failure, check))
    assert signature.features == ("any:write", "written:permuted")


def test_an_entry_does_not_cover_a_case_that_needs_less():
    check = Counted("pad_ignores_its_value")
    shrunk = shrink(*check.failures(1)[0], check)
    assert needs_just(shrunk, shrunk_signature("x", shrunk))
    for more in ("any:pointwise", "size:medium"):
        wider = Signature("x", "value", "", (more, "op:pad"))
        assert not needs_just(shrunk, wider)


def test_shrinking_stops_at_its_deadline():
    check = Counted("pad_ignores_its_value")
    case, failure = check.failures(1)[0]
    shrunk = shrink(case, failure, check, seconds=0)
    assert (shrunk.finished, shrunk.compiles) == (False, 0)
    assert len(shrunk.case.program.nodes) == len(case.program.nodes)


def test_ids_do_not_change():
    signature = Signature("nvfuser", "value", "", ("op:sum", "layout:expanded"))
    assert (
        signature.id
        == replace(signature, features=signature.features[::-1]).id
        == "value-18a2d50a15"
    )


def test_an_empty_view_beyond_its_storage_can_become_an_input(case_of):
    case = case_of("y = x[:, 1]; return -y", x="torch.ones(0, 3)")
    smaller = valid_case(lambda: edits.cut(case, [0], keep_layouts=True))
    assert [node.op for node in smaller.program.nodes] == ["neg"]
