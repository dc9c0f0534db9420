"""Forms: the functions that draw an op's operands and attributes, and add it to a program."""

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType

from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.strategies import compute_forms, layer_forms, movement_forms, view_forms
from fusecheck.strategies.builder import Builder, DeadEnd, Value

Form = Callable[[Builder, Op], Value]


def forms_in(*modules: ModuleType) -> dict[str, Form]:
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if list(inspect.signature(function).parameters)[:2] == ["b", "op"] and name[0] != "_"
        if function.__module__ == module.__name__
    }


# A record's `form` is the name of a function in one of these modules. The forms of regions draw
# ops themselves, so `constructs` adds those.
FORMS = forms_in(compute_forms, view_forms, movement_forms, layer_forms)


def add_op(b: Builder, weights: Mapping[str, float], on: Value | None = None) -> Value:
    """Add one of the weighted ops, applied to `on` if that is given."""
    if on is not None:
        weights = {name: weight for name, weight in weights.items() if on.dtype in OPS[name].dtypes}
    if not any(weights.values()):
        raise DeadEnd
    op = OPS[b.choose.steadily_weighted(OPS, weights)]
    b.focus = on
    return FORMS[op.form](b, op)
