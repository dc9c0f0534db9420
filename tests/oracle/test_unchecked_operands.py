"""Operands that ATen trusts, and for which eager has therefore no right answer."""

import pytest
import torch

from fusecheck.eager.defined import require_defined
from fusecheck.eager.execute import run_node
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import make_node

PLANE, ONES = torch.ones(1, 1, 4, 4), torch.ones(2)
# An op, its arguments, and operands that it admits and that it does not.
CALLS = [
    (
        "aten.fractional_max_pool2d.default",
        "{0}, [2, 2], [2, 2], {1}",
        (PLANE, torch.full((1, 1, 2), 0.5)),
        (PLANE, torch.full((1, 1, 2), 1.0)),
    ),
    (
        "aten.bucketize.Tensor",
        "{0}, {1}",
        (ONES, torch.tensor([0.0, 2.0])),
        (ONES, torch.tensor([2.0, 0.0])),
    ),
    (
        "aten.put.default",
        "{0}, {1}, {2}",
        (ONES, torch.tensor([0, 1]), ONES),
        (ONES, torch.tensor([1, 1]), ONES),
    ),
    (
        "aten.repeat_interleave.Tensor",
        "{0}, output_size=6",
        (torch.tensor([6, 0]),),
        (torch.tensor([9, -3]),),
    ),
]


@pytest.mark.parametrize(("op", "arguments", "good", "bad"), CALLS, ids=[each[0] for each in CALLS])
def test_they_are_invalid(op, arguments, good, bad):
    node = make_node("y", op, *(f"x{i}" for i in range(len(good))), arguments=arguments)
    require_defined(node, good)
    with pytest.raises(InvalidCase, match="an operand repeats, or is unsorted, out of range"):
        require_defined(node, bad)


def test_a_window_of_no_size_is_invalid():
    op, arguments, good, _ = CALLS[0]
    node = make_node("y", op, "x0", "x1", arguments=arguments.replace("[2, 2]", "[-1, 2]", 1))
    with pytest.raises(InvalidCase, match="out of range"):
        require_defined(node, good)


def test_an_empty_view_with_a_negative_size_is_invalid():
    empty = [torch.ones(0, 1)]
    assert run_node(make_node("y", "expand", "x0", shape=(-1, 2)), empty, "cpu").shape == (0, 2)
    with pytest.raises(InvalidCase, match="negative"):
        run_node(make_node("y", "expand", "x0", shape=(-1, -2)), empty, "cpu")


def test_linear_with_a_bias_needs_a_matrix_in_any_layout():
    node, x = make_node("y", "linear", "x0", "x1", "x2"), torch.ones(2, 2, 2, 1).transpose(0, 2)
    bias = torch.ones(1).expand(2)
    assert run_node(node, [x, torch.ones(2, 1), bias], "cpu").shape == (2, 2, 2, 2)
    with pytest.raises(InvalidCase, match="needs a matrix"):
        run_node(node, [x, torch.ones(1), bias], "cpu")
