"""A repro's exit status: 0 without the defect, 1 with it, and 125 if it cannot tell."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from fusecheck.backends import driver_for, driver_named
from fusecheck.backends.base import Script
from fusecheck.backends.nvfuser.errors import REFUSALS
from fusecheck.eager.user_file import UserFile
from fusecheck.errors import CANNOT_RUN, Unsupported
from fusecheck.execution.judge import judge
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.ops.source import function_source
from fusecheck.report.repro import plain_script, repro_source
from fusecheck.report.repro_as_written import as_written_repro

USER = '"""Mine."""\nfrom __future__ import annotations\nimport torch\nf = lambda x: -x\n'
USER += "def make_inputs(): return torch.ones(3)\n"
VALUE = Failure("value", "output 0", output=0, tolerance=0.0)
ERROR = Failure("error", "RuntimeError: no", error="RuntimeError: no")
DECLINED = Failure("unsupported", "no lowering", error="no lowering")
NO_MEMORY = Failure("out-of-memory", "out of memory")


def status_of(source, **names):
    """As the interpreter works it out, without the seconds that a new one takes."""
    before = sys.excepthook
    try:
        exec(compile(source.encode(), "repro.py", "exec"), {"__name__": "__main__", **names})
    except Exception:
        with pytest.raises(SystemExit) as stop:
            sys.excepthook(*sys.exc_info())
        return stop.value.code
    finally:
        sys.excepthook = before
    return 0


def raising(error):
    def compiler(f):
        raise error

    return compiler


def when_called(compiler):
    return lambda f: lambda x: compiler(f)(x)


@pytest.fixture(params=["case", "as written"])
def source_of(request, case_of):
    case = case_of("return -x", x="torch.ones(3)")

    def source(failure, imports=(), before="", device="cpu"):
        body = f"{before}compiled = compiler(f)\n"
        if request.param == "as written":
            failure = replace(failure, value="output 0", wrong=int(failure.kind == "value"))
            script = Script(imports, body, (), flattens=True)
            return as_written_repro(UserFile(USER, "a.py", device), failure, script, {}, 9)
        script = Script(
            imports, f"{function_source(case.program)}\n\n{body}", ("compiled(*inputs)",)
        )
        return repro_source(case, failure, lambda _: script, device, {}, 9)

    return source


@pytest.mark.parametrize(
    ("failure", "compiler", "status"),
    [
        (VALUE, lambda f: f, 0),
        (VALUE, lambda f: lambda x: (x,), 1),
        (VALUE, raising(AssertionError()), CANNOT_RUN),
        (VALUE, when_called(raising(AssertionError())), CANNOT_RUN),
        (ERROR, lambda f: lambda x: (x,), 0),
        (ERROR, raising(AssertionError()), 1),
        (ERROR, when_called(raising(RuntimeError("other"))), 1),
        (ERROR, raising(MemoryError()), CANNOT_RUN),
        (ERROR, when_called(raising(torch.OutOfMemoryError())), CANNOT_RUN),
        (ERROR, raising(Unsupported("no lowering")), CANNOT_RUN),
        (DECLINED, lambda f: lambda x: (x,), 0),
        (DECLINED, raising(Unsupported("another reason")), 1),
        (DECLINED, when_called(raising(Unsupported())), 1),
        (DECLINED, raising(RuntimeError("no lowering")), CANNOT_RUN),
        (DECLINED, raising(MemoryError()), CANNOT_RUN),
        (NO_MEMORY, lambda f: f, 0),
        (NO_MEMORY, when_called(raising(torch.OutOfMemoryError())), 1),
        (NO_MEMORY, lambda f: torch.empty(2**50), 1),
        (NO_MEMORY, raising(Unsupported()), CANNOT_RUN),
        (ERROR, lambda f: torch.no_such_function, CANNOT_RUN),
        (Failure("error", "AttributeError: x"), lambda f: f.x, 1),
        (Failure("crash", "SIGSEGV"), raising(RuntimeError()), CANNOT_RUN),
        (Failure("dtype", "no tensor", output=0), lambda f: lambda x: (None,), 1),
        (Failure("shape", "no sequence"), lambda f: lambda x: None, 1),
    ],
)
def test_the_status_follows_what_the_compiler_does(source_of, failure, compiler, status):
    assert status_of(source_of(failure), compiler=compiler) == status


@pytest.mark.parametrize("failure", [VALUE, ERROR])
@pytest.mark.parametrize(
    "obstacle",
    [
        {"imports": ("import no_such_compiler",)},
        {"before": "assert False, 'the backend is unavailable'\n"},
        {"device": "cuda:99"},
    ],
)
def test_a_build_that_cannot_run_it_gives_no_answer(source_of, failure, obstacle):
    assert status_of(source_of(failure, **obstacle), compiler=raising(ValueError())) == CANNOT_RUN


@pytest.mark.parametrize(("low", "high", "status"), [("-1.5", "-0.5", 1), ("7", "8", CANNOT_RUN)])
def test_bounds_count_only_while_eager_is_within_them(source_of, low, high, status):
    element = WrongElement((0,), "1.0", "-1.0", low, high)
    source = source_of(Failure("value", "", output=0, elements=(element,)))
    assert status_of(source, compiler=lambda f: lambda x: (x,)) == status


def test_a_skipped_compile_is_no_pass(case_of):
    case = case_of("return -x", x="torch.ones(3)")
    source = repro_source(case, ERROR, driver_named("eager").script, "cpu", {}, 9)
    for stance, status in (("force_eager", CANNOT_RUN), ("default", 0)):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        with torch.compiler.set_stance(stance):
            assert status_of(source) == status


def failing_backend(error):
    def backend(graph, inputs):
        raise error

    return partial(torch.compile, backend=backend)


def breaking_the_graph(f):
    return torch.compile(lambda x: (print(end=""), f(x))[1], backend="eager", fullgraph=True)


@pytest.mark.parametrize(
    ("compiler", "suppress", "declines"),
    [
        (partial(torch.compile, backend="eager"), True, False),
        (failing_backend(RuntimeError()), True, True),
        (failing_backend(Unsupported("no")), False, True),
        (failing_backend(RuntimeError("does not currently support double backward")), False, True),
        (breaking_the_graph, False, True),
    ],
)
def test_a_repro_sees_a_refusal_where_the_harness_does(case_of, compiler, suppress, declines):
    case, driver = case_of("return -x", x="torch.ones(3)"), driver_for(compiler)
    with torch._dynamo.config.patch(suppress_errors=suppress):
        assert judge(case, driver, "cpu").status == ("unsupported" if declines else "passed")
        for failure, status in ((DECLINED, 1), (ERROR, CANNOT_RUN)):
            torch.compiler.reset()
            torch._dynamo.utils.counters.clear()
            source = repro_source(case, failure, driver.script, "cpu", {}, 9)
            assert status_of(source, compiler=compiler) == status * declines


@pytest.mark.parametrize("refusal", REFUSALS)
def test_what_nvfuser_declines_is_not_its_error(case_of, refusal):
    case = case_of("return -x", x="torch.ones(3)")
    refusals = driver_named("nvfuser").script(case).refusals
    script = replace(driver_for(lambda f: f).script(case), refusals=refusals)
    source = repro_source(case, ERROR, lambda _: script, "cpu", {}, 9)
    assert status_of(source, compiler=raising(RuntimeError(f"{refusal}: x"))) == CANNOT_RUN


def test_a_refusal_of_any_call_counts(case_of):
    case = case_of("return -x", x="torch.ones(3)")
    driver, answers = driver_for(lambda f: f), [raising(Unsupported()), abs]
    source = repro_source(
        replace(case, calls=case.calls * 2), DECLINED, driver.script, "cpu", {}, 9
    )
    assert status_of(source, compiler=lambda f: lambda x: answers.pop()(x)) == 1


@pytest.mark.parametrize("failure", [VALUE, replace(VALUE, race=(1, 2)), ERROR, DECLINED])
def test_the_plain_script_shows_the_defect_without_the_hook(source_of, failure):
    plain, hook = plain_script(source_of(failure)), sys.excepthook
    assert ("defect_is" in plain, "Exits 1" in plain, plain[:7]) in [
        (False, False, start) for start in ("import ", "# The f")
    ]
    exec(plain, {"__name__": "__main__", "compiler": lambda f: f})
    faulty = (lambda f: lambda x: (x,)) if failure.kind == "value" else raising(Unsupported())
    with pytest.raises((AssertionError, Unsupported)):
        exec(plain, {"__name__": "__main__", "compiler": faulty})
    assert sys.excepthook is hook


def test_the_plain_script_keeps_the_proof_of_a_compile_only_where_that_is_the_check(case_of):
    case, script = case_of("return -x", x="torch.ones(3)"), driver_named("inductor").script
    plain = [plain_script(repro_source(case, f, script, "cpu", {}, 9)) for f in (ERROR, DECLINED)]
    assert plain[0].endswith("outputs = compiled(*inputs)\n")
    assert plain[1].endswith('"torch.compile compiled nothing"\n')


def test_released_repros_have_plain_scripts():
    stored = Path(__file__).parents[1] / "formats"
    first = (stored / "1/run/findings/value-19a66607c3/repro.py").read_text()
    second = (stored / "2/run/findings/value-9c46753e96/repro.py").read_text()
    assert plain_script(first) == first
    body = second[second.index("import torch") :]
    assert plain_script(second) == body.replace("defect_is(AssertionError)\n", "")


def test_the_interpreter_itself_exits_125_without_torch(source_of, tmp_path):
    (tmp_path / "repro.py").write_text(source_of(Failure("error", "encoding: blocked \0")))
    command = [sys.executable, "-I", "-S", tmp_path / "repro.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "No module named 'torch'" in result.stderr) == (CANNOT_RUN, True)
