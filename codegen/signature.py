"""An op's one declaration, from which its kernel header, dispatch, binding and stub follow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

DTYPES = {
    "float": "tv::float32",
    "double": "tv::float64",
    "Half": "tv::float16",
    "BFloat16": "tv::bfloat16",
    "bool": "tv::bool_",
    "uint8_t": "tv::uint8",
    "int8_t": "tv::int8",
    "int16_t": "tv::int16",
    "int32_t": "tv::int32",
    "int64_t": "tv::int64",
}
REALS = ("float", "double")
FLOATS = (*REALS, "Half", "BFloat16")
INTEGERS = ("int32_t", "int64_t")
# For ops that only move data: one type for each item size.
ITEMS = ("int8_t", "int16_t", *INTEGERS)

PYTHON_TYPES = {
    "void": "None",
    "bool": "bool",
    "int64_t": "int",
    "double": "float",
    "Ints": "Sequence[int]",
    "HostInts": "Sequence[int]",
    "Floats": "Sequence[float]",
}


@dataclass(frozen=True)
class Constant:
    """An integer template parameter, chosen by the run-time value of a C++ expression."""

    expression: str
    values: Sequence[int]


@dataclass(frozen=True)
class Argument:
    """`In<T> name`, `Out<T> name` or `type name`. A `?` after a tensor's name admits None."""

    name: str
    type: str
    optional: bool

    @property
    def element(self) -> str | None:
        """A tensor's element type, or None for a plain value."""
        match = re.fullmatch(r"(?:In|Out)<(\w+)>", self.type)
        return match[1] if match else None

    @property
    def exported_type(self) -> str:
        return "const tv::Tensor&" if self.element else self.type

    @property
    def python_type(self) -> str:
        if not self.element:
            return PYTHON_TYPES[self.type]
        return "Tensor | None" if self.optional else "Tensor"


@dataclass(frozen=True)
class Signature:
    name: str
    arguments: Sequence[Argument]
    returns: str
    parameters: Mapping[str, Sequence[str] | Constant]


def parse(name: str, text: str, parameters: Mapping[str, Sequence[str] | Constant]) -> Signature:
    """Read `In<T> points, int64_t limit -> int64_t`; without an arrow the op returns nothing."""
    listed, _, returns = text.partition("->")
    arguments = [
        Argument(label.rstrip("?"), kind, label.endswith("?"))
        for kind, label in map(str.split, listed.split(","))
    ]
    if not arguments[0].element or arguments[0].optional:
        raise ValueError(f"{name}: the first argument must be a tensor, which gives the device")
    return Signature(name, arguments, returns.strip() or "void", parameters)
