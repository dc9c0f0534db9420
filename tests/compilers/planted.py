"""Compilers with one kind of fault each. None of them matches on a particular program."""

import functools

import torch
from operator_modes import replacing, tensors_among

# Each compiler, with the kinds of finding that it may cause.
FAULTS = {}
WRONG_DATA = ("value", "mutation")


def fault(*kinds, by_op=True):
    def register(function):
        compiler = replacing(function) if by_op else function
        FAULTS[function.__name__] = (compiler, kinds or WRONG_DATA)
        return compiler

    return register


def _around(function, change):
    return lambda *inputs: change(function, inputs)


def _expanded_axes(x):
    return [axis for axis in range(x.ndim) if x.stride(axis) == 0 and x.shape[axis] > 1]


def _summed_axes(args):
    return args[1] if len(args) > 1 else list(range(args[0].ndim))


def _dense_over(x):
    """A contiguous view from where `x` starts, if its storage is long enough."""
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    strides = torch.empty(x.shape, device="meta").stride()
    return x.as_strided(x.shape, strides) if x.numel() <= room else None


def _is_write(name):
    return name.endswith("_") and not name.endswith("__")


# Numbers.


@fault()
def product_off_by_a_ten_thousandth(name, run, args):
    if name == "mul" and (result := run(*args)).dtype == torch.float32:
        return result * 1.0001
    return None


@fault()
def float16_accumulator(name, run, args):
    if name != "sum" or args[0].dtype != torch.float16 or not args[0].numel():
        return None
    x, dims = args[0], _summed_axes(args)
    rows = x.movedim(dims, list(range(len(dims)))).flatten(0, len(dims) - 1)
    total = torch.zeros_like(rows[0])
    for row in rows:
        total = total + row
    return run(*args).copy_(total.view(run(*args).shape))


@fault()
def amax_drops_nan(name, run, args):
    if name in ("amax", "amin") and args[0].is_floating_point():
        loser = -torch.inf if name == "amax" else torch.inf
        return run(args[0].masked_fill(args[0].isnan(), loser), *args[1:])
    return None


@fault(by_op=False)
def one_wrong_element_in_a_million(function):
    def change(function, inputs):
        outputs = list(function(*inputs))
        for index, output in enumerate(outputs):
            if output.numel() >= 10**6 and output.is_contiguous() and output._base is None:
                last = output.view(-1)[-1:]
                last.copy_(last == 0)
                outputs[index] = output
        return tuple(outputs)

    return _around(function, change)


@fault()
def integers_through_float32(name, run, args):
    if name == "add" and (result := run(*args)).dtype in (torch.int32, torch.int64):
        return result.float().to(result.dtype)
    return None


@fault()
def float64_in_float32(name, run, args):
    if name == "sub" and (result := run(*args)).dtype == torch.float64:
        return result.float().double()
    return None


@fault()
def round_half_away(name, run, args):
    return (args[0].abs() + 0.5).floor().copysign(args[0]) if name == "round" else None


@fault()
def remainder_like_fmod(name, run, args):
    return torch.fmod(*args) if name == "remainder" else None


@fault()
def pad_ignores_its_value(name, run, args):
    return run(*args[:2]) if name == "constant_pad_nd" else None


@fault()
def cat_reverses_its_parts(name, run, args):
    return run(args[0][::-1], *args[1:]) if name == "cat" else None


@fault(by_op=False)
def subexpressions_are_merged_across_writes(function):
    def change(function, inputs):
        results = {}

        def remembered(name, run, args):
            if name not in (
                "neg",
                "abs",
                "add",
                "sub",
                "mul",
                "sum",
                "amax",
                "clone",
                "relu",
                "exp",
            ):
                return None
            fresh = run(*args)
            key = (name, fresh.shape, fresh.dtype)
            key += tuple(id(arg) if torch.is_tensor(arg) else repr(arg) for arg in args)
            # The operands are kept, so that their ids are not used again.
            old, _ = results.setdefault(key, (fresh.clone(), args))
            return fresh.copy_(old)

        return replacing(remembered)(function)(*inputs)

    return _around(function, change)


# Layouts.


@fault()
def where_misreads_stride_zero_mask(name, run, args):
    """The kind in the masked amin seed: an expanded mask is indexed by its innermost stride."""
    if name != "where" or not _expanded_axes(args[0]):
        return None
    mask = args[0]
    return run(mask.as_strided(mask.shape, [0] * mask.ndim), *args[1:])


@fault()
def sum_skips_expanded_axes(name, run, args):
    if name != "sum" or not (axes := set(_expanded_axes(args[0])) & set(_summed_axes(args))):
        return None
    return run(args[0].narrow(min(axes), 0, 1), *args[1:])


@fault()
def abs_ignores_storage_offset(name, run, args):
    if name == "abs" and (x := args[0]).storage_offset():
        return run(x.as_strided(x.shape, x.stride(), 0))
    return None


@fault("shape", *WRONG_DATA, "error")
def mean_forgets_keepdim(name, run, args):
    return run(*args[:2]) if name == "mean" else None


@fault("dtype", *WRONG_DATA, "error", "aliasing")
def cumsum_keeps_int32(name, run, args):
    return run(*args).int() if name == "cumsum" and args[0].dtype == torch.int32 else None


# Memory.


@fault("mutation", by_op=False)
def lone_copy_does_nothing(function):
    """The kind in the lone copy_ seed: with nothing to fuse it with, no kernel is launched."""

    def change(function, inputs):
        computed = set()

        @replacing
        def lazy(name, run, args):
            sources = {t.untyped_storage().data_ptr() for t in tensors_among(args)}
            given = {t.untyped_storage().data_ptr() for t in tensors_among(inputs)}
            if name == "copy_" and sources <= given - computed:
                return args[0]
            if _is_write(name):
                computed.update(t.untyped_storage().data_ptr() for t in tensors_among(args[:1]))
            return None

        return lazy(function)(*inputs)

    return _around(function, change)


@fault("error", by_op=False)
def second_write_to_an_input_raises(function):
    """The kind in the copy-onto-intermediate seed: the first write's result is no input."""

    def change(function, inputs):
        written = []

        @replacing
        def strict(name, run, args):
            if name == "copy_" and any(args[0] is earlier for earlier in written):
                raise RuntimeError("expected unary op for aliased input")
            written.extend(args[:1] if _is_write(name) else ())

        return strict(function)(*inputs)

    return _around(function, change)


@fault("error", by_op=False)
def slice_with_gather_raises(function):
    """The kind in the take_along_axis seed: a gather cannot be fused with a slice before it."""

    def change(function, inputs):
        sliced = []

        @replacing
        def strict(name, run, args):
            tainted = any(t is s for t in tensors_among(args) for s in sliced)
            if name == "gather" and tainted:
                raise RuntimeError("BFS traversal could not visit some nodes")
            result = run(*args)
            sliced.extend([result] if name == "slice" or tainted else [])
            return result

        return strict(function)(*inputs)

    return _around(function, change)


@fault(*WRONG_DATA, by_op=False)
def cache_key_leaves_out_strides(function):
    """The kind in the kernel cache seed: inputs of known sizes get the first call's strides."""
    seen = {}

    def change(function, inputs):
        stale = []
        for position, x in enumerate(inputs):
            if isinstance(x, torch.Tensor):
                x = x.as_strided(x.shape, seen.setdefault((position, x.shape), x.stride()))
            stale.append(x)
        return function(*stale)

    return _around(function, change)


@fault(*WRONG_DATA)
def strided_update_stored_densely(name, run, args):
    if (
        name == "add_"
        and not args[0].is_contiguous()
        and (dense := _dense_over(args[0])) is not None
    ):
        dense.copy_(args[0] + args[1])
        return args[0]
    return None


@fault(*WRONG_DATA)
def fill_runs_one_past_the_end(name, run, args):
    x = args[0] if name == "fill_" else None
    if x is not None and x.ndim == 1 and x.stride() == (1,):
        room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
        x.as_strided((min(len(x) + 1, room),), (1,)).fill_(args[1])
    return


@fault("mutation", "value")
def relu_overwrites_its_input(name, run, args):
    if name == "relu" and args[0].is_contiguous():
        return args[0].relu_().clone()
    return None


@fault(*WRONG_DATA)
def triu_leaves_zeros_unwritten(name, run, args):
    if name not in ("triu", "tril") or not args[0].is_floating_point():
        return None
    result, kept = run(*args), run(torch.ones_like(args[0], dtype=torch.bool), *args[1:])
    return torch.where(kept, result, torch.empty_like(result))


@fault("aliasing", *WRONG_DATA, by_op=False)
def clone_of_an_input_is_the_input(function):
    def change(function, inputs):
        outputs = function(*inputs)
        tensors = tensors_among(inputs)
        return tuple(
            next((x for x in tensors if _same(x, output) and x.numel() > 3), output)
            for output in outputs
        )

    return _around(function, change)


def _same(first, second):
    return (
        first.dtype == second.dtype and first.shape == second.shape and torch.equal(first, second)
    )


# Faults that each reach dozens of ops.


@functools.cache
def _gives_new_memory(name):
    op = getattr(torch.ops.aten, name)
    results = (r for each in op.overloads() for r in getattr(op, each)._schema.returns)
    is_view = any(result.alias_info and not result.alias_info.is_write for result in results)
    return not (is_view or _is_write(name) or name == "_unsafe_view")


def _reads_first(name, args):
    return bool(args) and torch.is_tensor(args[0]) and _gives_new_memory(name)


@functools.cache
def _is_pointwise(name):
    op = getattr(torch.ops.aten, name)
    return any(torch.Tag.pointwise in getattr(op, each).tags for each in op.overloads())


@fault()
def pointwise_results_reuse_their_operand(name, run, args):
    if not (_reads_first(name, args) and _is_pointwise(name) and args[0].is_contiguous()):
        return None
    x, result = args[0], run(*args)
    if (result.shape, result.dtype) == (x.shape, x.dtype) and x.dtype == torch.float32:
        x.copy_(result)
    return result


@fault()
def loads_ignore_the_storage_offset(name, run, args):
    if _reads_first(name, args) and (x := args[0]).storage_offset() and x.is_floating_point():
        return run(x.as_strided(x.shape, x.stride(), 0), *args[1:])
    return None


@fault()
def permuted_loads_are_taken_for_contiguous(name, run, args):
    if not (_reads_first(name, args) and (x := args[0]).is_floating_point()):
        return None
    order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
    if x.is_contiguous() or not x.permute(order).is_contiguous():
        return None
    return run(_dense_over(x), *args[1:])


@fault()
def half_results_have_their_sign_flipped(name, run, args):
    if not _reads_first(name, args):
        return None
    result = run(*args)
    is_half = torch.is_tensor(result) and result.dtype in (torch.float16, torch.bfloat16)
    return result.neg_() if is_half else result


@fault()
def the_tail_after_vectors_of_eight_is_zero(name, run, args):
    if not _reads_first(name, args):
        return None
    result = run(*args)
    if torch.is_tensor(result) and result.is_floating_point() and result.ndim:
        length = result.shape[-1]
        result[..., max(length - length % 8, 8) :] = 0
    return result


@fault()
def expanded_loads_read_one_element(name, run, args):
    if _reads_first(name, args) and _expanded_axes(x := args[0]) and x.is_floating_point():
        return run(x.as_strided(x.shape, [0] * x.ndim), *args[1:])
    return None


BROAD = (
    "pointwise_results_reuse_their_operand",
    "loads_ignore_the_storage_offset",
    "permuted_loads_are_taken_for_contiguous",
    "half_results_have_their_sign_flipped",
    "the_tail_after_vectors_of_eight_is_zero",
    "expanded_loads_read_one_element",
)
SEED_FAULTS = (
    "lone_copy_does_nothing",
    "second_write_to_an_input_raises",
    "where_misreads_stride_zero_mask",
    "slice_with_gather_raises",
    "cache_key_leaves_out_strides",
)
FIVE = (
    "product_off_by_a_ten_thousandth",
    "sum_skips_expanded_axes",
    "pad_ignores_its_value",
    "lone_copy_does_nothing",
    "slice_with_gather_raises",
)


def five_at_once(function):
    for name in FIVE:
        function = FAULTS[name][0](function)
    return function
