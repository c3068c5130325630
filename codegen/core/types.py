"""The dtypes of tensors, the types of plain values, and the parameters that choose among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ELEMENTS = {
    "float32": "float",
    "float64": "double",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "bool": "bool",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
"""The C++ type of each of torch's dtypes."""

Types = Mapping[str, str]
"""A type parameter: the C++ type that stands for each dtype that it accepts."""


def types(*dtypes: str) -> Types:
    return {dtype: ELEMENTS[dtype] for dtype in dtypes}


def as_bits(*dtypes: str) -> Types:
    """For ops that only move or compare bits: one signed integer for all dtypes of a size."""
    return {dtype: f"int{dtype.lstrip('abfilnotu') or 8}_t" for dtype in dtypes}


REALS = types("float32", "float64")
FLOATS = types(*REALS, "float16", "bfloat16")
INTEGERS = types("int32", "int64")
ITEMS = as_bits(*ELEMENTS)
KEYS = ("int32_t", "int64_t")
"""The widths of keys and indices, as a constant of a kernel."""
AXES = (1, 2, 3, 4)
"""The numbers of spatial axes that ops accept."""


def cpp_dtype(dtype: str) -> str:
    return "DType::boolean" if dtype == "bool" else f"DType::{dtype}"


@dataclass(frozen=True)
class Constant:
    """An integer template parameter that takes the value of a size, which must be in `values`."""

    size: str
    values: Sequence[int]


@dataclass(frozen=True)
class Choice:
    """An argument that is a string to callers and an `enum class` to the op."""

    options: Sequence[str]


Parameter = Types | Constant | Choice


class Value(NamedTuple):
    cpp: str
    python: str
    schema: str


VALUES = {
    "bool": Value("bool", "bool", "bool"),
    "int": Value("int64_t", "int", "SymInt"),
    "int?": Value("std::optional<int64_t>", "int | None", "SymInt?"),
    "float": Value("double", "float", "float"),
    "scalar": Value("Scalar", "float", "Scalar"),
    "str": Value("std::string", "str", "str"),
    "ints": Value("Ints", "Sequence[int]", "SymInt[]"),
    "floats": Value("Floats", "Sequence[float]", "float[]"),
    "host_ints": Value("HostInts", "Sequence[int]", "SymInt[]"),
}
