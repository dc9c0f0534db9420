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
}

BOOL = frozenset({"bool"})
HALF = frozenset({"float16", "bfloat16"})
FLOAT = HALF | {"float32", "float64"}
INT = frozenset({"int8", "uint8", "int32", "int64"})
COMPLEX = frozenset({"complex64"})
REAL = FLOAT | INT
ORDERED = REAL | BOOL
ALL = ORDERED | COMPLEX
