import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from fusecheck.backends import driver_named
from fusecheck.backends.aoti.models import NotExportable, PackagedModel
from fusecheck.backends.aoti.packaged import Packaged
from fusecheck.errors import UsageError
from fusecheck.execution.judge import judge
from fusecheck.ir.verdict import Failure
from fusecheck.readers.pytorch.as_written import EagerRun
from fusecheck.readers.pytorch.generated import exported_program_file
from fusecheck.readers.pytorch.module import user_file
from fusecheck.report.repro import repro_source
from fusecheck.settings import SHIPPED
from fusecheck.triage.issues import listed_issues

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SCRIPT = """
import torch
net = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(3, 2))
sizes = ({{0: torch.export.Dim("batch")}},)
program = torch.export.export(net, (torch.rand(4, 3),), dynamic_shapes=sizes)
run = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
for x in [{}]:
    torch.testing.assert_close(run(x), net(x))
"""


def unbuilt(packaged):
    """The exported graph runs in each package's place, which spares the C++ compiler."""
    packaged.built = lambda program: program.module()
    return packaged


def test_a_package_serves_only_the_inputs_that_it_was_exported_for():
    compiled, base = unbuilt(Packaged(lambda x, n: x * n, {}, dynamic=True)), torch.rand(99)
    calls = [
        (torch.rand(3, 4), 2, 1),
        (torch.rand(5, 7), 2, 1),
        (torch.rand(1, 7), 2, 2),
        (torch.rand(7, 5).t(), 2, 3),
        (torch.rand(4, 6).t(), 2, 3),
        (torch.rand(5, 7), 3, 4),
        (base[:12:2], 2, 5),
        (base[:12:3], 2, 6),
    ]
    for x, number, packages in calls:
        assert torch.equal(compiled(x, number), x * number)
        assert len(compiled.packages) == packages


def test_a_model_is_packaged_again_once_its_weights_have_changed():
    net, x = torch.nn.Linear(3, 2), torch.rand(4, 3)
    compiled = unbuilt(PackagedModel(lambda x: net(x), {}))
    compiled(x), compiled(x)
    assert len(compiled.packages[0][2].state_dict()) == 2
    torch.nn.init.ones_(net.weight)
    compiled(x)
    assert len(compiled.packages) == 2


def test_a_model_that_does_not_export_is_declined():
    with pytest.raises(NotExportable) as raised:
        PackagedModel(lambda x: x if x.sum() > 0 else -x, {})(torch.ones(3))
    assert driver_named("aoti").refusal(raised.value).startswith("it does not export")


def test_a_call_that_breaks_a_packages_contract_is_explained():
    inputs = "torch.rand(9, 3), torch.rand(3, 5).t(), torch.rand(2, 2, 3)"
    eager = EagerRun(user_file(SCRIPT.format(inputs), "ship.py", "cpu"), exported=True)
    fitting, strides, sizes = eager.departures.values()
    assert not fitting
    assert "strides are not those that it was exported with" in strides
    assert "has (1, 5), and had (3, 1)" in strides
    assert "has (2, 2, 3), and had (2, 3)" in sizes


def test_a_package_that_is_only_built_is_called_on_its_example_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.pt2").write_text("a package")
    text = SCRIPT.format("").partition("run = ")[0] + (
        "for path in ('new.pt2', 'old.pt2'):\n"
        "    open(torch._inductor.aoti_compile_and_package(program, package_path=path)).close()\n"
    )
    calls = EagerRun(user_file(text, "ship.py", "cpu"), exported=True).calls
    assert [call.seen["value", "output 0"].shape for call in calls] == [(4, 2)] * 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a package"]


def test_a_package_is_called_what_it_is(tmp_path):
    with torch.export.pt2_archive.PT2ArchiveWriter(str(tmp_path / "net.pt2")) as archive:
        archive.write_string("data/aotinductor/model/net.wrapper.so", "")
    with pytest.raises(UsageError, match=r"is an AOTInductor package.* the script that packages"):
        exported_program_file(tmp_path / "net.pt2")


def test_a_dry_run_gives_the_code_and_runs_the_graph(case_of):
    case, driver = (
        case_of("x.mul_(2); return x.sum(0), x", x="torch.randn(3, 4).t()"),
        driver_named("aoti"),
    )
    with driver.generating(dry=True) as codes:
        assert judge(case, driver, "cpu").status == "passed"
    assert "AOTInductorModel::run_impl" in "".join(codes)


@pytest.mark.lengthy
def test_a_real_package_updates_its_input_at_two_sizes(case_of, tmp_path):
    small, large = (
        case_of("x.mul_(2); return x.sum(0)", x=f"torch.randn({sizes}).t()")
        for sizes in ("3, 4", "5, 9")
    )
    options, driver = replace(small.options, symbolic_sizes=True), driver_named("aoti")
    case = replace(small, calls=small.calls + large.calls, options=options)
    verdict = judge(case, driver, "cpu")
    assert (verdict.status, verdict.calls) == ("passed", 2), verdict
    assert "cache:recompiled" not in verdict.facts
    failure = Failure("mutation", "", 1, storage=0, tolerance=0.0)
    repro = repro_source(case, failure, driver.script, "cpu", {}, 60)
    assert "fusecheck" not in repro
    assert subprocess.run([sys.executable, "-c", repro], timeout=300).returncode == 0


@pytest.mark.lengthy
def test_a_script_that_packages_a_model_is_checked_on_its_own_package(cli, tmp_path):
    (tmp_path / "ship.py").write_text(SCRIPT.format("torch.rand(9, 3), torch.rand(5, 6)[:, ::2]"))
    status, output = cli("check", "ship.py", "--backend", "inductor", "--known", "none")
    assert status == 1, output
    assert "aoti: an input's strides are not those that it was exported with" in output
    assert "In call 2 of your own code" in output
    assert "repro passes" not in output


def test_inductors_known_issues_are_tried_on_aoti_and_never_called_fixed_there():
    issues = listed_issues([SHIPPED], "aoti", "cpu", {})
    titles = {issue.title for issue in listed_issues([SHIPPED], "inductor", "cpu", {})}
    shared = [issue for issue in issues if issue.title in titles]
    assert {(i.signature.backend, i.comparable, bool(i.case)) for i in shared} == {
        ("aoti", False, True)
    }
