"""What a campaign varies: settings of torch._inductor.config, and autocast."""

from typing import Any

from fusecheck.ir.case import AUTOCAST, FALLBACK_RANDOM
from fusecheck.ops.vocabulary import Switch

# The passes that run only if a setting lists them. Each expects its normalisation to come first.
_PRE_GRAD_PASSES = (
    *("remove_split_with_size_one", "merge_getitem_cat", "merge_splits", "mutate_cat"),
    *("split_cat", "unbind_stack", "split_cat_to_slices", "unbind_cat_to_view"),
    *("split_stack_to_cats", "unbind_stack_to_slices", "move_reshape_out_of_split_stack"),
)
_POST_GRAD_PASSES = (
    "unbind_stack_aten",
    "split_cat_aten",
    "select_cat_aten",
    "move_view_after_cat_aten",
)
_PRE_GRAD_FUSIONS = (
    *("linear", "linear_lhs", "layernorm", "tanh", "sigmoid", "relu"),
    *("detach", "nan_to_num", "clamp"),
)
_POST_GRAD_FUSIONS = (
    *("linear_post_grad", "aten_tanh", "aten_sigmoid", "aten_relu"),
    *("aten_add", "aten_sub", "aten_div", "aten_mul"),
)
_PRE_GRAD, _POST_GRAD = "pre_grad_fusion_options", "post_grad_fusion_options"


def _pass(setting: str, name: str, family: str = "view") -> Switch:
    first = "normalization_pass" if setting == _PRE_GRAD else "normalization_aten_pass"
    entries: dict[str, Any] = {setting: {first: {}, f"{name}_pass": {}}}
    return Switch(f"{name}_pass", drawn=False, entries=entries, needs_family=family)


def _batching(name: str, setting: str, fusions: tuple[str, ...]) -> Switch:
    # By default they wait for five like ops, which few small programs have.
    entries = {setting: {f"batch_{fusion}": {"min_fuse_set_size": 2} for fusion in fusions}}
    return Switch(name, entries=entries)


def _for(family: str, *names: str) -> list[Switch]:
    return [Switch(name, drawn=False, needs_family=family) for name in names]


SWITCHES = (
    *map(Switch, ("max_autotune", "cpp_wrapper", "aggressive_fusion", "memory_planning")),
    Switch("emulate_precision_casts"),
    Switch.off("epilogue_fusion"),
    Switch.off("loop_ordering_after_fusion"),
    Switch.off("reorder_for_locality"),
    Switch.off("reorder_for_peak_memory"),
    Switch.off("pattern_matcher"),
    Switch.off("split_reductions"),
    Switch.off("cpp.enable_tiling_heuristics"),
    *(_pass(_PRE_GRAD, name) for name in ("normalization", *_PRE_GRAD_PASSES)),
    *(_pass(_POST_GRAD, name) for name in ("normalization_aten", *_POST_GRAD_PASSES)),
    _pass(_PRE_GRAD, "einsum_to_pointwise", "matmul"),
    _pass(_POST_GRAD, "decompose_mm", "matmul"),
    _batching("batch_fusions", _PRE_GRAD, _PRE_GRAD_FUSIONS),
    _batching("batch_aten_fusions", _POST_GRAD, _POST_GRAD_FUSIONS),
    *_for("matmul", "permute_fusion", "force_shape_pad", "b2b_gemm_pass"),
    # Besides tuning, it turns products with a vector into sums.
    *_for("matmul", "coordinate_descent_tuning"),
    *_for("movement", "force_pointwise_cat"),
    *_for("index", "partitioned_scatter_enabled"),
    *_for("layer", "efficient_conv_bn_eval_fx_passes", "force_layout_optimization"),
    # It acts only on parameters.
    Switch("freezing", drawn=False),
    # It is drawn only for programs with random ops.
    Switch(FALLBACK_RANDOM, drawn=False),
    Switch("combo_kernels", drawn=False, drawn_on="cuda"),
    Switch("cudagraphs", option="triton.cudagraphs", drawn=False, drawn_on="cuda"),
)
# No setting, but a part of the function. It is drawn only for programs that it changes.
AUTOCAST_SWITCH = Switch(AUTOCAST, drawn=False)
