"""What the CUDA source of nvFuser's kernels shows of the paths that it took."""

import re
from collections.abc import Iterator

# The fusion's number counts the process's earlier ones, and variables are numbered as made.
_FUSION = re.compile(r"_f\d+(?=_c\d+)")
_VARIABLE = re.compile(r"\b([a-zA-Z]{1,3})\d+\b(?<!log2)(?<!log10)(?<!exp2)(?<!expm1)")
_SCHEDULER = re.compile(r"nvfuser_(\w+?)_c\d+")
_TEMPLATE = re.compile(r"\b([\w:]+<[^<>;()]*>)")
_CALL = re.compile(r"\b([\w:]+)\(|\b((?:block|thread)Idx\.[xyz])")
_LARGE = re.compile(r"\b(?:\d{2,}|[35679])\b")


def normalised(source: str) -> str:
    numbers: dict[str, int] = {}
    source = _FUSION.sub("", source)
    return _VARIABLE.sub(lambda m: f"{m[1]}{numbers.setdefault(m[0], len(numbers))}", source)


def without_sizes(text: str) -> str:
    """Small powers of two stay, since they are the widths of vectors and the like."""
    return _LARGE.sub("n", text)


def kernel_signal(source: str) -> Iterator[str]:
    """Each scheduler beside each template and function that it used."""
    for kernel in source.split("__global__"):
        if name := _SCHEDULER.search(kernel):
            features = list(map(without_sizes, _TEMPLATE.findall(kernel)))
            features += map("".join, _CALL.findall(kernel[name.end() :].partition("(")[2]))
            yield from (f"kernel:{name[1]} {_VARIABLE.sub('', each)}" for each in features)
