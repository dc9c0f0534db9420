"""torch.compile backends with one fault each, planted in AOTAutograd's graphs."""

import functools

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


def _backend(change, stages=("forward", "backward")):
    """A compiler that runs change(op, args, kwargs) in place of each op in these graphs."""

    class Runner(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            return change(target, args, kwargs)

    def compiler(stage):
        def compile_graph(graph, inputs):
            return make_boxed_func(Runner(graph).run if stage in stages else graph)

        return compile_graph

    backend = aot_autograd(fw_compiler=compiler("forward"), bw_compiler=compiler("backward"))
    return functools.partial(torch.compile, backend=backend)


def _wrong(name, wrong, **where):
    """A compiler that gives wrong(op, *args) for the ATen op `name`."""

    def change(op, args, kwargs):
        run = functools.partial(op, **kwargs)
        is_hit = getattr(op, "overloadpacket", None) is getattr(aten, name)
        return wrong(run, *args) if is_hit else run(*args)

    return _backend(change, **where)


def _scaled(factor):
    def scaled(x):
        return x * factor if x.is_floating_point() else x

    return lambda op, *args: tree_map_only(torch.Tensor, scaled, op(*args))


def _forgetting_running_variance(op, x, weight, bias, mean, variance, *rest):
    return (*op(x, weight, bias, mean, variance, *rest)[:4], variance.clone())


def _zeros(op, args, kwargs):
    return tree_map_only(torch.Tensor, torch.zeros_like, op(*args, **kwargs))


correct = _backend(lambda op, args, kwargs: op(*args, **kwargs))
zero_gradients = _backend(_zeros, stages=("backward",))
index_copy_is_dropped = _wrong("index_copy", lambda op, x, *rest: x.clone())
running_variance_is_stale = _wrong(
    "_native_batch_norm_legit_functional", _forgetting_running_variance
)
topk_takes_the_smallest = _wrong("topk", lambda op, x, k, dim=-1, *rest: op(x, k, dim, False))
tanh_backward_is_off = _wrong("tanh_backward", _scaled(1.01))
foreach_sqrt_is_off = _wrong("_foreach_sqrt", _scaled(1.01))
silu_is_relu = _wrong("silu", lambda op, x: x.relu())
sigmoid_backward_is_off = _wrong("sigmoid_backward", _scaled(1.01))
norm_is_off = _wrong("linalg_vector_norm", _scaled(1.001))
group_norm_has_a_large_epsilon = _wrong("native_group_norm", lambda op, *args: op(*args[:-1], 0.01))
cumsum_is_exclusive = _wrong("cumsum", lambda op, x, dim: op(x, dim) - x)
index_add_overwrites = _wrong("index_add", lambda op, x, *rest: x.index_copy(*rest))
logsumexp_is_max = _wrong("logsumexp", lambda op, *args: aten.amax(*args))
tanh_is_off = _wrong("tanh", _scaled(1.01))
