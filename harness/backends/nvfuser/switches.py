"""The choices that a campaign varies for nvFuser."""

from fusecheck.backends.nvfuser.declaration import ORDINARY_STRIDE_0
from fusecheck.ops.vocabulary import Switch

SWITCHES = (
    Switch(ORDINARY_STRIDE_0, 0.25, "layout:stride 0 declared ordinary", needs_layout="expanded"),
    # Any other name goes to `execute` among its _enable_options.
    Switch("tma_pointwise"),
    Switch("tma_reduction"),
    Switch("tma_inner_persistent"),
    Switch("memory_promotion"),
    Switch("fuse_matmul", 0.6, needs_family="matmul"),
    Switch("ws_normalization"),
    Switch("host_ir_lowering"),
    Switch("id_model_extra_validation"),
)
