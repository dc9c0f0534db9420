BACKEND = "unruly:stores_densely_and_pads_with_zeros"
INPUTS = {"x": "torch.arange(1.0, 13).view(3, 4)[:, :2]", "y": "torch.arange(20.0, 26).view(3, 2)"}
STORE = ("any:write", "written:gapped")


def hits(summary):
    return {finding.signature.features: finding.hits for finding in summary.findings}


def test_stores_of_any_value_share_a_report_and_cost_no_compile(case_of, investigated):
    cases = (case_of(body, **INPUTS) for body in ("x.add_(y.cumsum(0))", "x.copy_(y.flip(0))"))
    summary = investigated(BACKEND, *cases)
    assert (hits(summary), summary.lanes[0].repeat_compiles) == ({STORE: 2}, 0)


def test_a_store_hides_no_other_defect(case_of, investigated):
    padded = "x.neg_(); return torch.nn.functional.pad(y, (1, 1), value=2.0)"
    cases = (case_of(body, **INPUTS) for body in ("x.neg_()", padded))
    assert hits(investigated(BACKEND, *cases)) == {STORE: 2, ("op:pad",): 1}
