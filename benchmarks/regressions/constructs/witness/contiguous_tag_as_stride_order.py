import torch


@torch.library.custom_op(
    "witness::twice", mutates_args=(), tags=[torch.Tag.needs_contiguous_strides]
)
def twice(x: torch.Tensor, is_compiled: bool) -> torch.Tensor:
    # Only the compiler is asked to keep to the tag.
    x = x if is_compiled else x.contiguous()
    return 2 * x.as_strided((x.numel(),), (1,)).view(x.shape)


@twice.register_fake
def _(x, is_compiled):
    return x.new_empty(x.shape)


def f(x):
    return twice(x.t() + 1, torch.compiler.is_compiling())


def make_inputs():
    return (torch.randn(4, 3),)
