"""What the generator may use in programs for nvFuser."""

from fusecheck.backends.nvfuser.declaration import ORDINARY_STRIDE_0
from fusecheck.backends.nvfuser.definition import DATA_TYPES
from fusecheck.backends.nvfuser.lower import lowering_of
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import FEATURES, Switch, Vocabulary

# Ops that only ATen runs for nvFuser test little; the hints exist for nvFuser alone.
_WEIGHTS = {
    "segment_set": 2.0,
    "stride_order": 0.5,
    "gather": 0.5,
    "embedding": 0.5,
    # Half the programs with a scatter stop at one of a few asserts, and so test nothing else.
    **dict.fromkeys(("scatter", "scatter_", "index_copy", "index_copy_"), 0.5),
    **dict.fromkeys(("index_put", "index_put_", "assign_index"), 0.2),
}
_SWITCHES = (
    Switch(ORDINARY_STRIDE_0, 0.25, "layout:stride 0 declared ordinary", needs_layout="expanded"),
    # Any other name goes to `execute` among its _enable_options.
    Switch("tma_pointwise"),
    Switch("tma_reduction"),
    Switch("tma_inner_persistent"),
    Switch("memory_promotion"),
    Switch("fuse_matmul", drawn=False),
    Switch("ws_normalization", drawn=False),
    Switch("host_ir_lowering", drawn=False),
    Switch("id_model_extra_validation", drawn=False),
)


def nvfuser_vocabulary() -> Vocabulary:
    lacking = [name for name, op in OPS.items() if not (op.decomposition or lowering_of(op))]
    return Vocabulary(
        weights={**_WEIGHTS, **dict.fromkeys(lacking, 0)},
        dtypes=frozenset(DATA_TYPES),
        features=FEATURES - {"shared-writes", "any-view-writes"},
        switches=_SWITCHES,
        symbolic_share=0.5,
        recompiles_for_layouts=False,
        input_cache_size=100,
        thread_safe=True,
        # Every few ops make another kernel, and each kernel takes its own compile.
        quick_max_ops=9,
    )
