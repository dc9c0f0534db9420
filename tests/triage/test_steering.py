from dataclasses import replace
from functools import partial

import pytest

from fusecheck.backends import driver_named
from fusecheck.ir.case import make_node
from fusecheck.ir.signature import Signature
from fusecheck.ops.validation import validate_case
from fusecheck.rewrite.edits import with_node
from fusecheck.settings import SHIPPED
from fusecheck.store.issues import Issue
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage import steering
from fusecheck.triage.issues import listed_issues
from fusecheck.triage.known import load_known
from fusecheck.triage.occurrences import occurrences
from fusecheck.triage.triggers import sites_of, trigger_of

MATRIX, GAPPED = "torch.ones(3, 4)", "torch.ones(3, 8)[:, ::2]"
INDEX = "torch.zeros(3, 4, dtype=torch.int64)"


def issue(case, *features):
    return Issue("key", Signature("aot_eager", "error", "message", features), "a defect", case)


def steered(known, case, stands=True, backend="aot_eager"):
    return steering.steered(case, driver_named(backend), [known], lambda _: stands)


def test_every_shipped_trigger_is_found_in_its_own_case():
    triggers = [
        (each.case, trigger_of(each.case, each.entry.signature)) for each in load_known(SHIPPED)
    ]
    found = [t.find(sites_of(case, case.calls[-1])) for case, t in triggers if t]
    assert len(found) > 0.9 * len(triggers)
    assert all(found)


@pytest.mark.parametrize(
    ("body", "is_met"),
    [
        ("return (x * y).exp().gather(0, i)", True),
        ("return x.gather(0, i) * y", False),
        ("return x.flip(0).gather(0, i), -y", False),
    ],
)
def test_a_trigger_needs_the_wiring_and_not_only_the_ops(case_of, body, is_met):
    known = issue(case_of("return (-x).gather(0, i)", x=MATRIX, i=INDEX))
    case = case_of(body, x=MATRIX, y=MATRIX, i=INDEX)
    repaired, avoided = steered(known, case)
    assert (repaired != case, bool(avoided)) == (is_met, is_met)
    assert steered(known, repaired) == (repaired, [])


def test_a_layout_is_changed_before_an_op_is_cut(case_of):
    known = issue(case_of("x.copy_(y); return ()", x=GAPPED, y="torch.ones(4)"))
    case = case_of("x[1].mul_(y[0]); return -y", x=GAPPED, y=GAPPED)
    repaired, _ = steered(known, case)
    assert repaired.program == case.program.canonically_named()
    assert [view.layout.strides for view in repaired.calls[0].views] == [(4, 1), (8, 2)]
    assert steered(known, case, stands=False) == (case, [])


def test_steered_programs_are_valid_and_keep_their_length():
    driver = driver_named("nvfuser")
    issues = listed_issues([SHIPPED], "nvfuser", "cuda", {})
    steer = partial(steering.steered, driver=driver, issues=issues, stands=lambda _: True)
    drawn = [campaign_case(0, index, driver.vocabulary()) for index in range(40)]
    repaired = [steer(case)[0] for case in drawn]
    for case in repaired:
        validate_case(case)
        assert not steer(case)[1]
    before, after = (sum(len(c.program.nodes) for c in cases) for cases in (drawn, repaired))
    assert repaired != drawn
    assert after > 0.9 * before


def test_a_campaign_avoids_an_issue_only_while_it_fails(
    campaign, investigated, case_of, cli, build, drawing
):
    build("product_off_by_a_ten_thousandth")
    investigated("builds:Compiler", case_of("return x * y", x="torch.ones(2)", y="torch.ones(2)"))
    assert cli("accept", "investigated", "--known", "known.toml")[0] == 0
    drawing("return (x * y).flip(0)", "return -x * y.cumsum(0)")
    run = partial(campaign, "builds:Compiler", 4, "known.toml")

    # A regression may need just what a known issue does, so nothing is avoided beside a history.
    (unsteered,) = run(history="history")[1].lanes
    assert "avoided" not in unsteered.coverage
    status, summary, out = run()
    (totals,) = summary.lanes
    # The first is left as it was drawn.
    assert (status, totals.programs, totals.failed, unsteered.failed) == (0, 4, 1, 4)
    assert list(totals.coverage["avoided"]) == [summary.findings[0].title]
    page = (out / "index.html").read_text()
    assert "to avoid 1 known issue" in page

    build()
    _, summary, _ = run()
    assert "avoided" not in summary.lanes[0].coverage


def test_a_case_that_eager_refuses_gives_no_trigger(case_of):
    case = case_of("return x + y", x=MATRIX, y=MATRIX)
    misfit = case_of("return x + y.sum()", x=MATRIX, y="torch.ones(5)")
    assert trigger_of(replace(case, calls=misfit.calls), issue(case).signature) is None


def test_a_trigger_is_found_behind_a_value_that_a_compiler_keeps_expanded(case_of):
    expanded = "torch.ones(4).expand(3, 4)"
    known = issue(case_of("return x.unflatten(1, (2, -1))", x=expanded))
    assert steered(known, case_of("return x.abs().unflatten(1, (2, -1))", x=expanded))[1]
    assert not steered(known, case_of("return x.abs().unflatten(1, (2, -1))", x=MATRIX))[1]


@pytest.mark.parametrize(("backend", "is_met"), [("nvfuser", True), ("inductor", False)])
def test_a_trigger_inside_a_composite_op_counts_where_the_parts_are_compiled(
    case_of, backend, is_met
):
    known = issue(case_of("return x @ y", x="torch.ones(4, 3)", y="torch.ones(3, 1).expand(3, 4)"))
    case = case_of("return x + y", x=MATRIX, y="torch.ones(3, 1).expand(3, 4)")
    (node,), attention = case.program.nodes, "aten.scaled_dot_product_attention"
    x, y = node.args
    case = with_node(case, 0, make_node(node.target, attention, x, x, y, is_causal=False))
    repaired, avoided = steered(known, case, backend=backend)
    assert (bool(avoided), 0 in repaired.calls[0].views[1].layout.strides) == (is_met, not is_met)


def test_a_trigger_of_many_pointwise_ops_is_found_in_a_long_program(case_of):
    known = issue(case_of("return (-(-(-(-(-(-x)))))).flip(0) + x", x=MATRIX))
    chain = "y = -x; " + "y = -y; " * 60
    for last, is_met in [("x", True), ("z", False)]:
        case = case_of(f"{chain}return y.flip(0) + {last}", x=MATRIX, z=MATRIX)
        assert any(occurrences(case, [known])) == is_met
