from dataclasses import replace
from functools import partial

import pytest

from fusecheck.backends import driver_named
from fusecheck.campaign.steering import Steering, is_steered
from fusecheck.ir.case import make_node
from fusecheck.ops.validation import validate_case
from fusecheck.rewrite.edits import with_node
from fusecheck.settings import SHIPPED
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.known import Entry, KnownIssue, load_known
from fusecheck.triage.triggers import sites_of, trigger_of

MATRIX, GAPPED = "torch.ones(3, 4)", "torch.ones(3, 8)[:, ::2]"
INDEX = "torch.zeros(3, 4, dtype=torch.int64)"


def issue(case, *features):
    return KnownIssue(Entry("a defect", "aot_eager", "error", "message", features), case)


def steered(known, case, stands=True):
    return Steering(driver_named("aot_eager"), [known], lambda _: stands).steered(case)


def test_every_shipped_trigger_is_found_in_its_own_case():
    triggers = [(each.case, trigger_of(each)) for each in load_known(SHIPPED)]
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
    assert steered(known, repaired) == (repaired, set())


def test_a_layout_is_changed_before_an_op_is_cut(case_of):
    known = issue(case_of("x.copy_(y); return ()", x=GAPPED, y="torch.ones(4)"))
    case = case_of("x[1].mul_(y[0]); return -y", x=GAPPED, y=GAPPED)
    repaired, _ = steered(known, case)
    assert repaired.program == case.program.canonically_named()
    assert [view.layout.strides for view in repaired.calls[0].views] == [(4, 1), (8, 2)]
    assert steered(known, case, stands=False) == (case, set())


def test_steered_programs_are_valid_and_keep_their_length():
    driver = driver_named("nvfuser")
    steering = Steering(driver, load_known(SHIPPED, ["nvfuser"]), lambda _: True)
    drawn = [campaign_case(0, index, driver.vocabulary()) for index in range(80)]
    repaired = [steering.steered(case)[0] for case in drawn]
    for case in repaired:
        validate_case(case)
        assert not steering.steered(case)[1]
    before, after = (sum(len(c.program.nodes) for c in cases) for cases in (drawn, repaired))
    assert repaired != drawn
    assert after > 0.9 * before


def test_a_share_is_left_as_drawn_and_more_where_regressions_are_sought():
    assert sum(not is_steered(number, False) for number in range(1600)) == 50
    assert not any(is_steered(number, True) for number in range(500))


def test_a_campaign_avoids_an_issue_only_while_it_fails(campaign, cli, build, tmp_path):
    build("product_off_by_a_ten_thousandth")
    # A trigger keeps its constants, so the first product that fails must be of two tensors.
    campaign = partial(campaign, seed=3)
    _, unsteered, out = campaign("builds:Compiler", 80)
    assert "avoided" not in unsteered.lanes[0].coverage
    assert cli("accept", out, "--known", "known.toml")[0] == 0

    status, summary, out = campaign("builds:Compiler", 80, known=tmp_path / "known.toml")
    (lane,) = summary.lanes
    assert (status, lane.programs) == (0, 80)
    assert lane.failed <= unsteered.lanes[0].failed / 3
    assert list(lane.coverage["avoided"]) == [summary.findings[0].title]
    page = (out / "index.html").read_text()
    assert "away from 1 known issue" in page
    assert "never reached" in page

    build()
    _, summary, _ = campaign("builds:Compiler", 80, known=tmp_path / "known.toml")
    assert "avoided" not in summary.lanes[0].coverage


def test_a_case_that_eager_refuses_gives_no_trigger(case_of):
    case = case_of("return x + y", x=MATRIX, y=MATRIX)
    misfit = case_of("return x + y.sum()", x=MATRIX, y="torch.ones(5)")
    assert trigger_of(issue(replace(case, calls=misfit.calls))) is None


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
    repaired, avoided = Steering(driver_named(backend), [known], lambda _: True).steered(case)
    assert (bool(avoided), 0 in repaired.calls[0].views[1].layout.strides) == (is_met, not is_met)


def test_a_trigger_of_many_pointwise_ops_is_found_in_a_long_program(case_of):
    known = issue(case_of("return (-(-(-(-(-(-x)))))).flip(0) + x", x=MATRIX))
    chain = "y = -x; " + "y = -y; " * 60
    for last, is_met in [("x", True), ("z", False)]:
        case = case_of(f"{chain}return y.flip(0) + {last}", x=MATRIX, z=MATRIX)
        assert bool(trigger_of(known).find(sites_of(case, case.calls[0]))) == is_met
