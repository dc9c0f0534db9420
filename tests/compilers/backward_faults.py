"""Compilers with one fault each that only gradients, layers or running statistics show."""

import torch
from operator_modes import replacing

FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = replacing(function)
    return FAULTS[function.__name__]


def _with_backward(function):
    """Operator modes end with the call, so the backward pass is put under one by a hook."""

    def compiler(forward):
        return lambda *inputs: _Differentiated.call(forward, function, inputs)

    FAULTS[function.__name__] = compiler
    return compiler


class _Differentiated(torch.autograd.Function):
    @classmethod
    def call(cls, forward, replace, inputs):
        tracked = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
        outputs = list(forward(*inputs))
        # An output that aliases another tensor must stay the object that it is.
        places = [
            i
            for i, x in enumerate(outputs)
            if x.grad_fn
            and not any(_share(x, y) for y in (*inputs, *outputs[:i], *outputs[i + 1 :]))
        ]
        if places:
            wrapped = cls.apply(replace, [outputs[i] for i in places], *tracked)
            for place, output in zip(places, wrapped, strict=True):
                outputs[place] = output
        return tuple(outputs)

    @staticmethod
    def forward(context, replace, roots, *tracked):
        context.parts = replace, roots, tracked
        return tuple(root.detach().clone() for root in roots)

    @staticmethod
    def backward(context, *weights):
        replace, roots, tracked = context.parts
        differentiate = replacing(replace)(torch.autograd.grad)
        return None, None, *differentiate(roots, tracked, weights, True, False, True, True)


def _share(x, y):
    return torch.is_tensor(y) and x.untyped_storage()._cdata == y.untyped_storage()._cdata


@_with_backward
def relu_passes_every_gradient(name, run, args):
    return args[0].clone() if name == "threshold_backward" else None


@_with_backward
def tanh_saves_its_input_in_place_of_its_result(name, run, args):
    return run(args[0], args[1].clamp(-0.99, 0.99).atanh()) if name == "tanh_backward" else None


@_with_backward
def softmax_forgets_its_cross_terms(name, run, args):
    return args[0] * args[1] if name == "_softmax_backward_data" else None


@_with_backward
def broadcast_gradients_are_averaged(name, run, args):
    is_partial_sum = name == "sum" and len(args) > 1 and args[0].is_floating_point()
    return torch.mean(*args) if is_partial_sum else None


@_with_backward
def slice_gradient_lands_at_the_start(name, run, args):
    if name != "slice_backward":
        return None
    gradient, sizes, dim = args[:3]
    return run(gradient, sizes, dim, 0, gradient.shape[dim], 1)


@_with_backward
def repeated_indices_overwrite_their_gradient(name, run, args):
    return torch.scatter(*args) if name == "scatter_add" else None


@_with_backward
def tied_maxima_get_no_gradient(name, run, args):
    if name != "div" or not torch.is_tensor(args[1]) or args[1].is_floating_point():
        return None
    return torch.where(args[1] > 1, 0, run(*args))


@_with_backward
def layer_norm_saves_a_stale_mean(name, run, args):
    if name != "native_layer_norm_backward":
        return None
    return run(*args[:3], torch.zeros_like(args[3]), *args[4:])


@_with_backward
def batch_norm_backward_holds_its_statistics_fixed(name, run, args):
    if name != "native_batch_norm_backward" or not args[7]:
        return None
    mean, scale = args[5:7]
    return run(*args[:3], mean, scale**-2 - args[8], mean, scale, False, *args[8:])


@_with_backward
def convolution_backward_flips_its_kernel(name, run, args):
    return run(*args[:2], args[2].flip(-1), *args[3:]) if name == "convolution_backward" else None


@fault
def convolution_drops_its_bias(name, run, args):
    return run(*args[:2], None, *args[3:]) if name == "convolution" else None


@fault
def average_pool_counts_its_padding_wrongly(name, run, args):
    if name not in ("avg_pool2d", "avg_pool3d") or len(args) < 4:
        return None
    given = [*args, *[False, True][len(args) - 4 :]]
    return run(*given[:5], not given[5], *given[6:])


@fault
def running_variance_is_not_updated(name, run, args):
    return run(*args[:4], args[4].clone(), *args[5:]) if _updates_statistics(name, args) else None


@fault
def running_variance_is_biased(name, run, args):
    if not _updates_statistics(name, args):
        return None
    x, variance, momentum = args[0], args[4], args[6]
    result = run(*args)
    unbiased = x.transpose(0, 1).flatten(1).double().var(1)
    variance.data.sub_(momentum * unbiased * x.shape[1] / x.numel())
    return result


def _updates_statistics(name, args):
    return name == "native_batch_norm" and args[5] and args[4] is not None


@fault
def causal_attention_sees_the_future(name, run, args):
    is_causal = name == "_scaled_dot_product_flash_attention_for_cpu" and args[4:5] == (True,)
    return run(*args[:4], False) if is_causal else None
