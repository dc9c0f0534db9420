"""The settings of torch._inductor.config that a campaign varies."""

from fusecheck.ops.vocabulary import Switch

SWITCHES = (
    *map(Switch, ("max_autotune", "cpp_wrapper", "aggressive_fusion", "memory_planning")),
    Switch.off("epilogue_fusion"),
    Switch.off("loop_ordering_after_fusion"),
    Switch.off("reorder_for_locality"),
    Switch.off("reorder_for_peak_memory"),
    Switch.off("pattern_matcher"),
    Switch.off("split_reductions"),
    Switch.off("cpp.enable_tiling_heuristics"),
    # These act only on parameters, or on a GPU.
    Switch("freezing", drawn=False),
    Switch("combo_kernels", drawn=False),
    Switch("cudagraphs", option="triton.cudagraphs", drawn=False),
)
