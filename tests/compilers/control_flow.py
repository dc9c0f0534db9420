"""Compilers that run torch.cond and its like as plain Python, correctly or with one fault each."""

import contextlib
from unittest import mock

import torch
import torch._higher_order_ops
import torch.nn.attention.flex_attention
import torch.utils.checkpoint

FLEX = "torch.nn.attention.flex_attention"


def _cond(predicate, then, otherwise):
    return then() if predicate else otherwise()


def _while_loop(unfinished, turn, carried):
    carried = tuple(x.clone() for x in carried)
    while unfinished(*carried):
        carried = turn(*carried)
    return carried


def _scan(combine, carry, xs, reverse=False):
    rows, step = [], -1 if reverse else 1
    for row in list(zip(*xs, strict=True))[::step]:
        carry, ys = combine(carry, row)
        rows.append(ys)
    return carry, tuple(map(torch.stack, zip(*rows[::step], strict=True)))


def _flex_attention(query, key, value, score_mod, mask_mod=None):
    scores = query @ key.mT / query.shape[-1] ** 0.5
    places = torch.meshgrid(*(torch.arange(n).int() for n in scores.shape), indexing="ij")
    scores = score_mod(scores, *places)
    scores = scores.where(mask_mod(*places), -torch.inf) if mask_mod else scores
    return torch.ops.aten._safe_softmax(scores, -1) @ value


PLAIN = {
    "torch.cond": _cond,
    "torch.while_loop": _while_loop,
    "torch._higher_order_ops.scan": _scan,
    f"{FLEX}.flex_attention": _flex_attention,
    f"{FLEX}.create_block_mask": lambda mask_mod, *sizes: mask_mod,
}


def replacing_functions(replaced):
    def compiler(function):
        def compiled(*inputs):
            with contextlib.ExitStack() as stack:
                for name, stand_in in (PLAIN | replaced).items():
                    stack.enter_context(mock.patch(name, stand_in))
                return function(*inputs)

        return compiled

    return compiler


plain = replacing_functions({})
first_branch = replacing_functions({"torch.cond": lambda _, then, otherwise: then()})
no_turns = replacing_functions(
    {"torch.while_loop": lambda unfinished, turn, xs: _while_loop(lambda *_: False, turn, xs)}
)
always_forwards = replacing_functions(
    {"torch._higher_order_ops.scan": lambda *given, reverse=False: _scan(*given)}
)


class _Redrawn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p):
        ctx.p = p
        return torch.dropout(x, p, True)

    @staticmethod
    def backward(ctx, gradient):
        return torch.dropout(gradient, ctx.p, True), None


def _dropping(dropout):
    return replacing_functions({"torch.nn.functional.dropout": dropout})


other_stream = _dropping(lambda x, p: x * (torch.rand_like(x) > p) / (1 - p))
backward_draws_again = _dropping(_Redrawn.apply)
unscaled_dropout = _dropping(lambda x, p: x * (torch.rand_like(x) > p))
keeps_too_few = _dropping(lambda x, p: x * (torch.rand_like(x) < p) / (1 - p))
one_mask = _dropping(
    lambda x, p: x * (torch.rand(x.shape, generator=torch.Generator()) > p) / (1 - p)
)


class _Unrounded(torch.Tensor):
    """A draw that an addition reads before it was rounded."""

    def __radd__(self, other):
        return (other.double() + self.exact).to(other.dtype)


def _rand_like(x):
    exact = torch.rand(x.shape, dtype=torch.float64) * 0.99
    drawn = exact.to(x.dtype).as_subclass(_Unrounded)
    drawn.exact = exact
    return drawn


def fuses_draws(function):
    compiled = replacing_functions({"torch.rand_like": _rand_like})(function)
    return lambda *inputs: [x.as_subclass(torch.Tensor) for x in compiled(*inputs)]


def folds_parameters(function):
    """Reads each parameter as it was when it was first seen."""
    first = {}

    def compiled(*inputs):
        for x in (x for x in inputs if isinstance(x, torch.nn.Parameter)):
            x.data.copy_(first.setdefault(x, x.detach().clone()))
        return function(*inputs)

    return compiled
