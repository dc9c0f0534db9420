"""A compiler whose forward values are right, and that is quick as it needs no Dynamo."""

import torch
from torch.overrides import TorchFunctionMode


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(result := x.tanh())
        return result

    @staticmethod
    def backward(context, gradient):
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors) * 1.01


class _Replacing(TorchFunctionMode):
    def __torch_function__(self, op, types, args=(), kwargs=None):
        if op.__name__ == "tanh":
            return _Tanh.apply(*args)
        result = op(*args, **(kwargs or {}))
        return result * 1.01 if op.__name__.startswith("tanh_backward") else result


def tanh_backward_is_off(function):
    def compiled(*inputs):
        with _Replacing():
            return function(*inputs)

    return compiled


class _IgnoringStrides(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        stored = gradient.new_empty(0).set_(gradient.untyped_storage())
        padded = torch.cat([stored, gradient.new_zeros(gradient.numel())])
        return padded[: gradient.numel()].view(gradient.shape)


def assumes_contiguous_gradients(function):
    def compiled(*inputs):
        outputs = function(*inputs)
        return tuple(
            _IgnoringStrides.apply(x) if x.grad_fn and x._base is None else x for x in outputs
        )

    return compiled


def backward_overwrites_its_input(function):
    def compiled(*inputs):
        outputs = function(*inputs)

        def spoil(_):
            inputs[0].data.zero_()

        for output in (output for output in outputs if output.grad_fn):
            output.register_hook(spoil)
        return outputs

    return compiled
