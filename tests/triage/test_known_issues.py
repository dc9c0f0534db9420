import pytest

from fusecheck import UsageError, load_case, save_case
from fusecheck.backends.messages import normalised, python_error_identity
from fusecheck.settings import SHIPPED
from fusecheck.triage.accepting import append_entry, entry_for
from fusecheck.triage.features import present_features
from fusecheck.triage.known import Entry, load_known, read_entries


def retarget(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_accepted_findings_are_expected_until_fixed_and_hide_nothing(
    campaign, cli, tmp_path, drawing
):
    drawing("return torch.nn.functional.pad(-x, (1, 1), value=3).flip(0)", "return x * y")
    status, summary, out = campaign("planted:pad_ignores_its_value", 2)
    (finding,) = summary.findings
    assert (status, finding.status) == (1, "new")

    file = tmp_path / "known issues é.toml"
    file.write_text("# Keep me.\nformat = 1\n")
    link = "https://example.org/1"
    assert cli("accept", out / finding.path, "--known", file, "--upstream", link)[0] == 0
    assert "already in" in cli("accept", out, "--known", file)[1]
    assert file.read_text().startswith("# Keep me.")

    status, summary, _ = campaign("planted:pad_ignores_its_value", 4, file, history="history")
    (again,) = summary.findings
    assert (status, again.status, again.id, again.upstream) == (0, "known", finding.id, link)
    assert again.hits == summary.lanes[0].failed

    retarget(file, "planted:pad_ignores_its_value", "planted:five_at_once")
    status, summary, _ = campaign("planted:five_at_once", 2, file)
    assert status == 1
    assert {f.ops for f in summary.findings if f.status == "known"} == {("pad",)}
    assert ("mul",) in {f.ops for f in summary.findings if f.status == "new"}

    retarget(file, "planted:five_at_once", "correct:identity")
    status, summary, _ = campaign("correct:identity", 5, file)
    assert (status, summary.findings, [issue.upstream for issue in summary.fixed]) == (
        0,
        (),
        [link],
    )


@pytest.mark.parametrize(
    ("hardware", "versions", "fixed"),
    [("another CPU", ("1.2",), False), ("another CPU", ("1.1",), True), ("", ("1.2",), True)],
)
def test_a_pass_on_other_hardware_is_a_fix_only_with_another_version(
    campaign, case_of, tmp_path, hardware, versions, fixed
):
    file, backend = tmp_path / "known.toml", "unruly:LostWrite"
    entry = Entry("t", backend, "value", case="neg.json", hardware=hardware, versions=versions)
    append_entry(file, entry, case_of("return -x", x="torch.ones(2)"))
    assert bool(campaign(backend, 1, file, ops=["neg"])[1].fixed) == fixed


def test_a_known_case_that_fails_in_another_way_is_a_new_finding(campaign, case_of, tmp_path):
    file, backend = tmp_path / "known.toml", "planted:cat_reverses_its_parts"
    case = case_of("return torch.cat([x, y])", x="torch.ones(2)", y="torch.zeros(2)")
    append_entry(file, Entry("Raises on cat", backend, "error", "e", case="cat.json"), case)
    status, summary, _ = campaign(backend, 1, file, ops=["neg"])
    assert (status, [(f.kind, f.ops) for f in summary.findings]) == (1, [("value", ("cat",))])
    assert summary.fixed == ()


def test_a_known_crash_may_first_show_as_another(campaign, case_of, build, tmp_path):
    build("crashes_in_two_ways")
    file, backend = tmp_path / "known.toml", "builds:Compiler"
    entry = Entry("Crashes on flip", backend, "crash", "SIGSEGV", case="flip.json")
    append_entry(file, entry, case_of("return x.flip(0)", x="torch.ones(2)"))
    status, summary, _ = campaign(backend, 1, file, ops=["neg"])
    assert (tmp_path / "crashed").exists()
    assert (status, summary.findings, summary.fixed) == (0, (), ())


def test_a_finding_is_accepted_beside_an_entry_whose_case_passes(
    campaign, cli, case_of, tmp_path, drawing
):
    drawing("return torch.nn.functional.pad(x, (1, 1), value=3)")
    file, backend = tmp_path / "known.toml", "planted:pad_ignores_its_value"
    _, summary, out = campaign(backend, 3)
    (finding,) = summary.findings
    stale = case_of("return -x", x="torch.ones(2)")
    append_entry(file, entry_for(finding, True, "known-cases"), stale)
    assert campaign(backend, 3, file)[0] == 1
    assert "added to" in cli("accept", out, "--known", file)[1]
    assert "already in" in cli("accept", out, "--known", file)[1]
    status, summary, _ = campaign(backend, 3, file)
    assert (status, [f.status for f in summary.findings], summary.fixed) == (0, ["known"], ())
    assert load_known(file)[0].case == stale


def test_a_known_hang_is_tried_under_a_short_limit(campaign, case_of, tmp_path, monkeypatch):
    monkeypatch.setattr("fusecheck.execution.executor._HANG_SECONDS", 1)
    file, backend = tmp_path / "known.toml", "unruly:slower_with_each_cat"
    entry = Entry("Hangs on cat", backend, "timeout", features=("op:cat",), case="cat.json")
    # It takes 1.5 s, so under the run's own limit it would pass and count as fixed.
    append_entry(file, entry, case_of("return torch.cat([x, x])", x="torch.ones(2)"))
    status, summary, _ = campaign(backend, 1, file, ops=["neg"])
    assert (status, summary.fixed) == (0, ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 9", "Upgrade fusecheck"),
        ("format = 1\n[[issue]\n", "is broken"),
        ('format = 1\n[[issue]]\ntitle = "t"', "missing required field `backend`"),
        (
            'format = 1\n[[issue]]\ntitle = "t"\nbackend = "b"\nkind = "vlaue"',
            "'vlaue'. Use: value, shape",
        ),
        ('format = 1\n[[issue]]\ntitle = "t"\nbackend = "b"\nkind = "value"', "names the backend"),
        (
            'format = 1\n[[issue]]\ntitle = "t"\nbackend = "a:b"\nkind = "value"',
            "nothing identifies",
        ),
        ("format = 1\nissue = " + "[" * 5000, "nests deeper"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "k.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_entries(tmp_path / "k.toml")


def test_versions_match_by_whole_parts():
    entry = Entry("t", "b", "error", "e", versions=("2.1",))
    assert [entry.lists(v) for v in ("2.1.0+cpu", "2.1", "2.13.0")] == [True, True, False]


def test_shipped_entries_are_distinct_and_have_cases():
    issues = load_known(SHIPPED)
    assert all(issue.entry.versions for issue in issues)
    # No case can stand for a rare race, which its error identifies.
    assert all(i.case or (i.entry.error and "race" in i.entry.note) for i in issues)
    assert len({(issue.entry.signature, issue.case) for issue in issues}) == len(issues) > 0


def test_errors_downstream_of_a_known_wrong_shape_are_known_too(campaign, cli, tmp_path, drawing):
    mean = "m = x[:, None] + y[:2]; mean = m.mean(1, keepdim=True)"
    drawing(
        f"{mean}; return mean",
        f"{mean}; return m - mean",
        f"{mean}; return torch.cat([m, mean], 1)",
    )
    _, summary, out = campaign("planted:mean_forgets_keepdim", 3)
    (finding,) = summary.findings
    assert (finding.kind, finding.hits) == ("shape", 3)
    assert cli("accept", out, "--known", tmp_path / "k.toml")[0] == 0
    # Beside a history nothing is avoided.
    status, summary, _ = campaign("planted:mean_forgets_keepdim", 6, "k.toml", history="history")
    assert (status, [f.status for f in summary.findings]) == (0, ["known"])


def test_a_shipped_error_that_is_narrowed_still_matches_its_own_case():
    narrowed = [i for i in load_known(SHIPPED) if i.entry.kind == "error" and i.entry.features]
    assert narrowed
    assert all(present_features(i.case) >= {*i.entry.features} for i in narrowed if i.case)


def test_shapes_do_not_split_an_error():
    assert normalised("size() got () and (2, 3)") == normalised("size() got (4,) and [5]")


def test_a_batch_does_not_split_an_error():
    assert normalised("%p12_t0 of l_p12_x3_ in exp2_t1") == normalised("%t0 of l_x3_ in exp2_t1")


def test_an_entry_hides_only_the_error_that_it_wraps_unless_it_names_none(
    campaign, tmp_path, drawing
):
    drawing("return x.flip(0)", "return x.cumsum(0)")
    backend = "unruly:meta_kernels_raise"
    _, summary, out = campaign(backend, 2)
    flip, _ = sorted(summary.findings, key=lambda finding: finding.ops, reverse=True)
    assert flip.title.startswith(f"{backend}: flip")
    assert flip.title.endswith("raises: bad flip")
    entry, case = entry_for(flip, True, "cases"), load_case(out / flip.path / "case.json")
    append_entry(tmp_path / "k.toml", entry, case)
    _, summary, _ = campaign(backend, 2, tmp_path / "k.toml")
    assert [f.ops for f in summary.findings if f.status == "new"] == [("cumsum",)]

    released = "unruly.py _raise: RuntimeError: when making fake tensor call"
    append_entry(tmp_path / "1.toml", Entry("t", backend, "error", released, case="c.json"), case)
    retarget(tmp_path / "1.toml", "format = 3", "format = 1")
    status, summary, _ = campaign(backend, 2, tmp_path / "1.toml")
    assert (status, [f.status for f in summary.findings]) == (0, ["known"])


def test_a_defect_of_two_casts_does_not_cover_one_of_a_single_cast(cli, case_of, build, tmp_path):
    def status(body, *more):
        save_case(case_of(body, x="torch.ones(2)"), tmp_path / "case.json")
        return cli("check", "case.json", "--backend", "builds:Compiler", *more)[0]

    build("second_cast_is_one_off")
    assert status("return x.double().float()", "--out", "first") == 1
    assert cli("accept", "first")[0] == 0
    assert status("return (-x).long().double().cumsum(0)") == 0
    build("second_cast_is_one_off", "cast_is_one_off")
    assert status("return x.double()") == 1


def test_a_defect_of_a_large_constant_does_not_cover_one_of_any(cli, case_of, build, tmp_path):
    def status(body, *more):
        save_case(case_of(body, x="torch.arange(2, 6)"), tmp_path / "case.json")
        return cli("check", "case.json", "--backend", "builds:Compiler", *more)[0]

    build("product_is_narrowed")
    assert status("return x * 2**40", "--out", "first") == 1
    assert cli("accept", "first")[0] == 0
    assert status("return x * 2**41") == 0
    build("product_is_narrowed", "product_is_one_off")
    assert status("return x * 5") == 1


def test_tritons_errors_differ_by_more_than_their_place():
    def identity(line, reason):
        text = f"at {line}:11:\ndef kernel():\n    y = x.to(t)\n        ^\n{reason}"
        return python_error_identity(RuntimeError(text))[0]

    assert identity(8, "cannot cast") == identity(9, "cannot cast") != identity(8, "no such op")


def test_an_entry_that_does_not_count_its_ops_still_matches(cli, case_of, build, tmp_path):
    build("second_cast_is_one_off")
    save_case(case_of("return x.double().float()", x="torch.ones(2)"), tmp_path / "case.json")
    entry = 'title = "Old"\nbackend = "builds:Compiler"\nkind = "value"\nfeatures = ["op:to"]'
    (tmp_path / "known-issues.toml").write_text(f"format = 1\n[[issue]]\n{entry}\n")
    assert cli("check", "case.json", "--backend", "builds:Compiler")[0] == 0
