"""What the generator may use in programs for nvFuser."""

from fusecheck.backends.nvfuser.definition import DATA_TYPES
from fusecheck.backends.nvfuser.lower import lacking_ops
from fusecheck.backends.nvfuser.switches import SWITCHES
from fusecheck.ops.vocabulary import FEATURES, Vocabulary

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


def nvfuser_vocabulary() -> Vocabulary:
    return Vocabulary(
        weights={**_WEIGHTS, **dict.fromkeys(lacking_ops(), 0)},
        dtypes=frozenset(DATA_TYPES),
        features=FEATURES - {"shared-writes", "any-view-writes", "spellings"},
        switches=SWITCHES,
        symbolic_share=0.5,
        gradient_share=0.2,
        autograd=False,
        kernel_share=0.4,
        recompiles_for_layouts=False,
        input_cache_size=100,
        thread_safe=True,
        # Every few ops make another kernel, and each kernel takes its own compile.
        quick_max_ops=9,
    )
