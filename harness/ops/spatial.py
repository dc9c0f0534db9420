"""Layers that slide over the last axes: convolution, pooling and interpolation."""

from collections.abc import Iterator

from fusecheck.ops.layer import layer
from fusecheck.ops.record import Op

_CONVOLUTION = "bias={2}, stride={stride}, padding={padding}, dilation={dilation}, groups={groups}"
_WINDOW = "{0}, {kernel}, {stride}, {padding}, ceil_mode={ceil_mode}"
_INTERPOLATE = "interpolate({0}, scale_factor={scale_factor}, mode="
# With these, no source position lies within a rounding error of the boundary between two elements
# without lying on it in every float type.
_SCALES = {"scale_factor": (2.0, 0.5, 3.0, 1.5)}


def _over(axes: int, linear_mode: str, weight: float) -> Iterator[Op]:
    def spatial(
        name: str, arguments: str, form: str, rule: str, share: float, optional: int = 0
    ) -> Op:
        call = f"{name}{axes}d({arguments})"
        return layer(
            f"{name}{axes}d",
            call,
            form,
            rule,
            weight=weight * share,
            spatial_axes=axes,
            optional=optional,
        )

    yield spatial(
        "conv", "{0}, {1}, " + _CONVOLUTION, "convolution", "convolution", 1.5, optional=1
    )
    yield spatial("max_pool", _WINDOW, "pool", "max_pool", 1)
    yield spatial(
        "avg_pool", _WINDOW + ", count_include_pad={count_include_pad}", "pool", "average_pool", 1
    )
    yield spatial("adaptive_avg_pool", "{0}, {output_size}", "adaptive_pool", "average_pool", 0.7)
    yield spatial("adaptive_max_pool", "{0}, {output_size}", "adaptive_pool", "max_pool", 0.7)
    for mode, rule, more in (
        ("nearest", "move", ""),
        (linear_mode, "interpolation", ", align_corners={align_corners}"),
    ):
        call = f'{_INTERPOLATE}"{mode}"{more})'
        yield layer(
            f"upsample_{mode}{axes}d",
            call,
            "interpolate",
            rule,
            weight=weight * 0.7,
            spatial_axes=axes,
            floats=_SCALES,
        )


OPS = (*_over(1, "linear", 0.6), *_over(2, "bilinear", 1))
