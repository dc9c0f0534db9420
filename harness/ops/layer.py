"""What the records of all layers have in common."""

from collections.abc import Callable
from typing import Any

from fusecheck.ir.dtypes import FLOAT
from fusecheck.ops.record import Op

# A norm may be applied as x * scale + shift, and a loss as any of several sums, with a few
# roundings in each. Every such order stays within this backward error.
REARRANGED_ULPS = 4


def layer(
    name: str,
    call: str,
    form: str,
    bounded_by: str | Callable[..., tuple[str, ...]],
    prefix: str = "aten.",
    **more: Any,
) -> Op:
    """An op of torch.nn.functional, which is bounded by a rule or by a decomposition."""
    rule, decomposition = (bounded_by, None) if isinstance(bounded_by, str) else ("", bounded_by)
    more = {"dtypes": FLOAT, "decomposition": decomposition} | more
    return Op(prefix + name, f"torch.nn.functional.{call}", "layer", form, rule, **more)
