from dataclasses import replace

import pytest

from fusecheck.backends import driver_named
from fusecheck.backends.fixed_options import read_options, with_options
from fusecheck.backends.inductor.switches import SWITCHES
from fusecheck.errors import UsageError
from fusecheck.ir.case import Options
from fusecheck.settings import Settings


def test_inductor_has_each_setting_and_the_switch_changes_it():
    from torch._inductor import config

    defaults = config.get_config_copy()
    settings = [each for s in SWITCHES for each in (s.entries or {s.option: s.value}).items()]
    assert [name for name, value in settings if defaults[name] == value] == []


def test_options_override_what_was_drawn_and_reach_only_their_own_backend(case_of):
    case = case_of("return -x", x="torch.ones(2)")
    case = replace(case, options=Options(switches=("cpp_wrapper", "tma_pointwise")))
    typed = ["Max_Autotune = true", "cpp_wrapper=False", "epilogue_fusion=0"]
    case = with_options(case, "inductor", dict(read_options(typed, ["inductor"])))
    inductor, nvfuser = (driver_named(name).script(case) for name in ("inductor", "nvfuser"))
    assert "options={'max_autotune': True, 'epilogue_fusion': False})" in inductor.body
    assert nvfuser.calls == ("fd.execute(inputs, _enable_options=['tma_pointwise'])",)
    assert "options" not in driver_named("aot_eager").script(case).body


@pytest.mark.parametrize(
    ("typed", "backend", "message"),
    [
        (["max_autotone=True"], "inductor", "Did you mean max_autotune"),
        (["max_autotune"], "inductor", "Write max_autotune=True"),
        (["freezing=1", "freezing=0"], "inductor", "Keep one"),
        (["max_autotune=True"], "aot_eager", "has no options"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(typed, backend, message):
    with pytest.raises(UsageError, match=message):
        read_options(typed, [backend])


def test_switches_for_a_gpu_are_drawn_only_there():
    cpu, cuda = (
        {s.name for s in Settings(("inductor",), device).vocabulary("inductor").switches if s.drawn}
        for device in ("cpu", "cuda")
    )
    assert cuda - cpu == {"combo_kernels", "cudagraphs"}
