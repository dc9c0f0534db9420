"""A repro fails while its defect lives, and passes under a compiler that only rounds."""

import subprocess
import sys

import pytest
import torch

from fusecheck.backends import driver_for
from fusecheck.backends.custom import CustomDriver
from fusecheck.eager.execute import run_source
from fusecheck.execution.judge import judge
from fusecheck.oracle.compare import _is_misplaced
from fusecheck.report.repro import repro_source

RAMP = "torch.arange(1.0, 9)"


def overruns(x):
    address = x.data_ptr() + x.nbytes
    torch.empty(0).set_(torch._C._construct_storage_from_data_pointer(address, x.device, 4)).zero_()


def cut_short(x):
    output = -x
    output.untyped_storage().resize_(output.nbytes - 4)
    return (output,)


def rounds(x):
    x[1] = x[1].nextafter(x[1] + 1)


def exported(f):
    return lambda x: tuple(map(torch.from_dlpack, f(x)))


def tail_of_first(f):
    return lambda x: (first := f(x)[0], torch.from_dlpack(first[1:]))


def then(act):
    return lambda f: lambda x: (f(x), act(x))[0]


@pytest.mark.parametrize(
    ("body", "x", "faulty", "fixed", "kind"),
    [
        ("x.copy_(x.sin())", RAMP, then(overruns), then(rounds), "mutation"),
        (
            "x.copy_(x.sin())",
            "torch.arange(8.0)[1:]",
            then(lambda x: x.as_strided((), (), 0).neg_()),
            then(rounds),
            "mutation",
        ),
        ("return -x", "torch.zeros(2, 2)", then(lambda x: x[1, 1].neg_()), then(id), "mutation"),
        ("return -x", RAMP, then(lambda x: x.as_strided_((4,), (1,))), then(id), "mutation"),
        ("return -x", RAMP, then(lambda x: x.as_strided_((8,), (0,))), then(id), "mutation"),
        (
            "return -x",
            f"{RAMP}[1:]",
            then(lambda x: x.as_strided_((7,), (1,), 0)),
            then(id),
            "mutation",
        ),
        ("return -x", RAMP, lambda f: lambda x: (x.to("meta"),), then(id), "dtype"),
        ("return -x", RAMP, lambda f: cut_short, then(id), "shape"),
        ("return x[1:].clone()", RAMP, lambda f: exported(lambda x: [x[1:]]), exported, "aliasing"),
        ("return x[1:]", RAMP, lambda f: lambda x: (x[1:] + 0,), exported, "aliasing"),
        ("y = -x; return y, y[1:].clone()", RAMP, tail_of_first, exported, "aliasing"),
    ],
)
def test_a_repro_fails_until_the_fix(case_of, body, x, faulty, fixed, kind):
    case, driver = case_of(body, x=x), driver_for(faulty)
    failure = judge(case, driver, "cpu").failure
    assert failure.kind == kind
    source = repro_source(case, failure, driver.script, "cpu", {}, 10)
    with pytest.raises(AssertionError):
        run_source(source, "cpu", {"compiler": faulty})
    run_source(source, "cpu", {"compiler": fixed})


@pytest.mark.parametrize("body", ["return x[1:5]", "return x[2:2]", "y = -x; return y[:2], y[4:]"])
def test_views_that_come_back_through_dlpack_pass(case_of, body):
    assert judge(case_of(body, x=RAMP), driver_for(exported), "cpu").status == "passed"


def test_only_scalars_may_stay_on_the_cpu_in_a_cuda_run():
    assert _is_misplaced(torch.ones(1), "cuda")
    assert not _is_misplaced(torch.ones(()), "cuda")


def test_a_repro_finds_a_backend_in_the_current_folder(case_of, tmp_path, monkeypatch):
    (tmp_path / "nearby.py").write_text("def compiler(f):\n    return lambda x: (x + 0,)\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    case, driver = case_of("return -x", x=RAMP), CustomDriver.named("nearby:compiler")
    path = list(sys.path)
    failure = judge(case, driver, "cpu").failure
    assert sys.path == path
    (tmp_path / "out").mkdir()
    (tmp_path / "out/repro.py").write_text(
        repro_source(case, failure, driver.script, "cpu", {}, 10)
    )
    result = subprocess.run(
        [sys.executable, "out/repro.py"], capture_output=True, text=True, check=False
    )
    assert "AssertionError" in result.stderr
    assert CustomDriver.named("correct:identity").script(case).imports == ("import correct",)
