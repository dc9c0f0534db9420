"""Differential testing of PyTorch fusion compilers against eager PyTorch.

The names here and in fusecheck.strategies are the public interface. See docs/library.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusecheck.backends.base import Backend
    from fusecheck.errors import Unsupported, UsageError
    from fusecheck.ir.case import Case
    from fusecheck.library import (
        assert_kernel_matches,
        assert_matches_eager,
        case_inputs,
        case_source,
        register_op,
        trace_case,
    )
    from fusecheck.ops.casefile import load_case, save_case

__all__ = [
    "Backend",
    "Case",
    "Unsupported",
    "UsageError",
    "assert_kernel_matches",
    "assert_matches_eager",
    "case_inputs",
    "case_source",
    "load_case",
    "register_op",
    "save_case",
    "trace_case",
]

_HOMES = {
    "Backend": "backends.base",
    "Case": "ir.case",
    "Unsupported": "errors",
    "UsageError": "errors",
    "load_case": "ops.casefile",
    "save_case": "ops.casefile",
}


def __getattr__(name: str) -> Any:
    # On demand, because torch takes seconds to import and `fusecheck --help` does not need it.
    if name not in __all__:
        raise AttributeError(f"module 'fusecheck' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fusecheck.{_HOMES.get(name, 'library')}"), name)


def __dir__() -> list[str]:
    return __all__
