"""Hypothesis strategies for shapes, layouts, tensors, programs and cases. See docs/library.md."""

from collections.abc import Iterable, Sequence

import torch
from hypothesis import strategies as st

from fusecheck.backends import driver_for
from fusecheck.backends.base import refuse_internal
from fusecheck.eager.arguments import storage_contents, view_of
from fusecheck.eager.devices import device_name, usable_device
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case, Program, Storage, Values
from fusecheck.ir.dtypes import ALL
from fusecheck.ir.layout import Layout
from fusecheck.ops.validation import require_case
from fusecheck.ops.vocabulary import LAYOUTS, Vocabulary, checked_names
from fusecheck.strategies.campaign import fresh_cases, varied_cases
from fusecheck.strategies.choices import Drawn
from fusecheck.strategies.generate import USUAL_MAX_OPS, Limits, draw_case
from fusecheck.strategies.lone_layouts import draw_any_shape, draw_lone_layout, possible_kinds
from fusecheck.strategies.surroundings import draw_inputs

__all__ = [
    "Layout",
    "Program",
    "campaign_cases",
    "cases",
    "inputs_for",
    "layouts",
    "programs",
    "shapes",
    "tensors",
    "variations",
]

Shape = Sequence[int] | st.SearchStrategy[Sequence[int]] | None


def _layout_kinds(names: Iterable[str] | None) -> frozenset[str]:
    kinds = frozenset(LAYOUTS) if names is None else checked_names("layout", names, LAYOUTS)
    if not kinds:
        raise UsageError(f"name at least one layout of {', '.join(LAYOUTS)}.")
    return kinds


def _checked_shape(shape: object) -> tuple[int, ...]:
    if not isinstance(shape, Sequence) or not all(
        isinstance(size, int) and size >= 0 for size in shape
    ):
        raise UsageError(f"a shape is a sequence of sizes from 0 up, not {shape!r}.")
    return tuple(shape)


def shapes() -> st.SearchStrategy[tuple[int, ...]]:
    """Up to 5 axes and 4,096 elements, with sizes around vector, warp and block boundaries."""

    @st.composite
    def shapes(draw: st.DrawFn) -> tuple[int, ...]:
        return draw_any_shape(Drawn(draw))

    return shapes()


def layouts(
    *, shape: Shape = None, kinds: Iterable[str] | None = None, writable: bool = False
) -> st.SearchStrategy[Layout]:
    """Layouts that show at least one of `kinds`. If `writable`, no elements share an address."""
    asked = _layout_kinds(kinds)
    fixed = None
    sizes: st.SearchStrategy[tuple[int, ...] | None]
    if isinstance(shape, st.SearchStrategy):
        sizes = shape.map(_checked_shape).filter(lambda s: asked & possible_kinds(s, writable))
    else:
        fixed = None if shape is None else _checked_shape(shape)
        sizes = st.just(fixed)
    possible = possible_kinds(fixed, writable)
    if not (allowed := asked & possible):
        what = "a writable tensor" if writable else "a lone tensor"
        what += "" if fixed is None else f" of shape {fixed}"
        raise UsageError(
            f"{what} cannot be {' or '.join(sorted(asked))}. Use: {', '.join(sorted(possible))}."
        )

    @st.composite
    def layouts(draw: st.DrawFn) -> Layout:
        return draw_lone_layout(Drawn(draw), draw(sizes), allowed, writable)

    return layouts()


def tensors(
    *,
    shape: Shape = None,
    dtypes: Iterable[str | torch.dtype] = ("float32",),
    layouts: Iterable[str] | None = None,
    values: str = "whole",
    writable: bool = False,
    device: str | torch.device = "cpu",
) -> st.SearchStrategy[torch.Tensor]:
    """Tensors with those layouts. `values` is "whole", "real" or "extreme"."""
    names = sorted(checked_names("dtype", dtypes, ALL))
    (values,) = checked_names("value kind", [values], ("whole", "real", "extreme"))
    if not names:
        raise UsageError("name at least one dtype.")
    # Whether there is a GPU is asked only at a draw, so that a test can still be skipped.
    device_name(device)

    def tensor(layout: Layout, dtype: str, seed: int) -> torch.Tensor:
        recipe = Values(values, seed)  # type: ignore[arg-type]
        flat = storage_contents(Storage(dtype, layout.extent, recipe), usable_device(device))
        return view_of(flat, layout)

    drawn = _layouts(shape=shape, kinds=layouts, writable=writable)
    return st.builds(tensor, drawn, st.sampled_from(names), st.integers(0, 2**31 - 1))


_layouts = layouts


def cases(
    *,
    min_ops: int = 1,
    max_ops: int = USUAL_MAX_OPS,
    max_calls: int = 3,
    ops: Iterable[str] | None = None,
    dtypes: Iterable[str | torch.dtype] | None = None,
    layouts: Iterable[str] | None = None,
    backend: object = None,
    around: Case | None = None,
) -> st.SearchStrategy[Case]:
    """Programs with inputs for one or more calls. With `backend`, only what that backend has.

    Each program holds the ops of the case `around`, and from `min_ops` to `max_ops` others.
    """
    limits, vocabulary = (
        _limits(min_ops, max_ops, max_calls),
        _vocabulary(backend, ops, dtypes, layouts),
    )
    if around is not None:
        require_case(around)

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        return draw_case(Drawn(draw), vocabulary, limits, around)

    return cases()


def campaign_cases(
    *,
    slow: bool = False,
    ops: Iterable[str] | None = None,
    dtypes: Iterable[str | torch.dtype] | None = None,
    layouts: Iterable[str] | None = None,
    backend: object = None,
) -> st.SearchStrategy[Case]:
    """The cases that a campaign draws. `slow` adds long programs and large tensors."""
    return fresh_cases(_vocabulary(backend, ops, dtypes, layouts), slow)


def inputs_for(
    case: Case, *, max_calls: int = 3, layouts: Iterable[str] | None = None, backend: object = None
) -> st.SearchStrategy[Case]:
    """The program of `case`, with drawn layouts, data and calls."""
    require_case(case)
    limits, vocabulary = _limits(1, 1, max_calls), _vocabulary(backend, None, None, layouts)

    @st.composite
    def inputs_for(draw: st.DrawFn) -> Case:
        return draw_inputs(Drawn(draw), vocabulary, limits, case)

    return inputs_for()


def variations(case: Case, *, backend: object = None) -> st.SearchStrategy[Case]:
    """`case` with other layouts, with another op in one place, or with a few more ops."""
    require_case(case)
    return varied_cases(_vocabulary(backend, None, None, None), case)


def _limits(min_ops: int, max_ops: int, max_calls: int) -> Limits:
    whole = all(isinstance(count, int) for count in (min_ops, max_ops, max_calls))
    if not whole or not 1 <= min_ops <= max_ops or max_calls < 1:
        raise UsageError(
            "need whole numbers with 1 <= min_ops <= max_ops and max_calls >= 1, "
            f"not {min_ops=}, {max_ops=}, {max_calls=}."
        )
    return Limits(min_ops, max_ops, max_calls)


def _vocabulary(
    backend: object,
    ops: Iterable[str] | None,
    dtypes: Iterable[str | torch.dtype] | None,
    layouts: Iterable[str] | None,
) -> Vocabulary:
    refuse_internal(backend)
    vocabulary = Vocabulary() if backend is None else driver_for(backend).vocabulary()
    return vocabulary.restricted(ops, dtypes, layouts)


def programs(
    *,
    min_ops: int = 1,
    max_ops: int = USUAL_MAX_OPS,
    ops: Iterable[str] | None = None,
    dtypes: Iterable[str | torch.dtype] | None = None,
) -> st.SearchStrategy[Program]:
    """Op graphs alone: `inputs`, `nodes` in order, and `outputs`."""
    drawn = cases(min_ops=min_ops, max_ops=max_ops, max_calls=1, ops=ops, dtypes=dtypes)
    return drawn.map(lambda case: case.program)
