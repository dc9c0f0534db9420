"""Identities of nvFuser's errors. Known issues store them, so they must not change."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck.backends.nvfuser.errors import nvfuser_error_identity

NUMBERS = st.integers(0, 9999)


def raised(text, line=1, root="/workspace/Fuser"):
    return (
        f"{text}\nException raised from check at {root}/csrc/ir/nodes.cpp:{line} "
        "(most recent call first):\nframe #0: nvfuser::nvfCheckFail"
    )


def asserted(text, line=1, root="/workspace/Fuser"):
    banner = (
        f" INTERNAL ASSERT FAILED at {root}/csrc/ir/nodes.cpp:{line}, please report a bug with "
        "repro script to NVFuser at https://github.com/NVIDIA/Fuser/issues. \n"
    )
    return raised(banner + text, line, root)


@given(
    NUMBERS,
    st.sampled_from(["/workspace/Fuser", "/opt/pytorch/nvfuser", "/home/me/src"]),
    st.sampled_from(["T{0}_g_float[iS1]", "iS{0}{{8}}", "?S{0}{{i2}}", "i{0}", "idg{{{0} 4}}"]),
    st.sampled_from(["", "Errors in parallel:\nError from segmentation group {0}: "]),
)
def test_lines_folders_segments_and_ir_play_no_part(number, root, ir, wrapper):
    text = f"Expected a . Found {number} in {ir.format(number)} and more"
    identity, _ = nvfuser_error_identity(wrapper.format(number) + asserted(text, number, root))
    assert identity == "ir/nodes.cpp check: Expected a . Found N in"


def test_of_several_failed_segments_the_first_counts():
    message = "".join(
        f"Error from segmentation group {group}: {asserted(text)}\n"
        for group, text in enumerate(["Expected a .", "Expected b ."])
    )
    identity, shown = nvfuser_error_identity(message)
    assert identity == "ir/nodes.cpp check: Expected a ."
    assert shown == (
        "INTERNAL ASSERT FAILED at ir/nodes.cpp:\nExpected a .\nRaised in ir/nodes.cpp check"
    )


@given(NUMBERS)
def test_a_kernel_that_does_not_compile_is_known_by_its_first_error(number):
    error = f'kernel.cu({number}): error: identifier "T{number}" is undefined'
    message = asserted(f"__global__ void kernel() {{}}\nCUDA NVRTC compile error: {error}\n")
    identity, shown = nvfuser_error_identity(message)
    assert identity == (
        'ir/nodes.cpp check: error: kernel.cu[N]: error: identifier "T" is undefined'
    )
    assert f'"T{number}"' in shown
    assert "__global__" not in shown


@pytest.mark.parametrize("message", ["", "CUDA error: out of memory", "vector::_M_range_check"])
def test_other_errors_are_not_nvfusers(message):
    assert nvfuser_error_identity(message) is None


@given(st.text())
def test_any_message_gives_one_line_that_names_its_site(text):
    identity, shown = nvfuser_error_identity(raised(text))
    assert identity.startswith("ir/nodes.cpp check")
    assert "\n" not in identity
    assert "frame #0" not in shown
