"""What a campaign varies: settings of torch._inductor.config, and autocast."""

from fusecheck.ir.case import AUTOCAST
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
    # It acts only on parameters.
    Switch("freezing", drawn=False),
    Switch("combo_kernels", drawn=False, drawn_on="cuda"),
    Switch("cudagraphs", option="triton.cudagraphs", drawn=False, drawn_on="cuda"),
)
# No setting, but a part of the function. It is drawn only for programs that it changes.
AUTOCAST_SWITCH = Switch(AUTOCAST, drawn=False)
