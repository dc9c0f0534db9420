"""Dtypes by their names in torch, in sets that op records and strategies share."""

ITEM_SIZES = {
    "float32": 4,
    "int64": 8,
    "bool": 1,
    "int32": 4,
    "float64": 8,
    "float16": 2,
    "bfloat16": 2,
    "complex64": 8,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "complex128": 16,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}

BOOL = frozenset({"bool"})
HALF = frozenset({"float16", "bfloat16"})
FLOAT = HALF | {"float32", "float64"}
# Eager only casts and moves these.
FLOAT8 = frozenset({"float8_e4m3fn", "float8_e5m2"})
INT = frozenset({"int8", "uint8", "int16", "int32", "int64"})
COMPLEX = frozenset({"complex64", "complex128"})
REAL = FLOAT | INT
ORDERED = REAL | BOOL
ARITHMETIC = ORDERED | COMPLEX
ALL = ARITHMETIC | FLOAT8


def integer_range(dtype: str) -> range:
    count = 2 ** (8 * ITEM_SIZES[dtype])
    return range(count) if dtype == "uint8" else range(-count // 2, count // 2)
