"""The struct that each op's C++ takes: its arguments and sizes, and a method for each result."""

from collections.abc import Iterator

from codegen.core import shapes
from codegen.core.family import Family
from codegen.core.signature import Item, Op
from codegen.core.types import ELEMENTS, cpp_dtype


def template_line(op: Op) -> str:
    listed = [*(f"class {name}" for name in op.types), *(f"int {name}" for name in op.constants)]
    return f"template <{', '.join(listed)}>" if listed else ""


def size_type(op: Op, name: str) -> str:
    source = op.sizes[name]
    return "Ints" if source.item.is_open and source.axis == 0 else "int64_t"


def element(item: Item) -> str:
    return ELEMENTS.get(item.kind, item.kind)


def header(family: Family) -> str:
    lines = ["#pragma once", "", "#include <voxelops/core/context.h>"]
    lines += ["#include <voxelops/core/half.h>", "", "namespace vx {", ""]
    choices = {name: choice for op in family.declared for name, choice in op.choices.items()}
    for name, choice in choices.items():
        lines += [f"enum class {name} {{ {', '.join(choice.options)} }};", ""]
    for op in family.declared:
        lines += [*filter(None, _struct(op)), ""]
    return "\n".join([*lines, "}  // namespace vx", ""])


def _struct(op: Op) -> Iterator[str]:
    yield from (f"// {line.strip()}" for line in op.doc.strip().splitlines())
    yield template_line(op)
    yield f"struct {op.struct} {{"
    for item in op.arguments:
        if op.is_tensor(item):
            kind = f"{'Out' if item.mark == '!' else 'In'}<{element(item)}>"
        else:
            kind = item.kind if item.kind in op.choices else op.value(item).cpp
        yield f"  {kind} {item.name};"
    yield from (f"  {size_type(op, name)} {name};" for name in op.sizes)
    yield from (f"  DType dtype_{name};" for name in op.types)
    for slot, item in enumerate(op.results):
        counts = "".join(f", int64_t {name}" for name in op.counts(item))
        dtype = f"dtype_{item.kind}" if item.kind in op.types else cpp_dtype(item.kind)
        shape = shapes.cpp_shape(item.axes)
        shape += f", {shapes.cpp(item.axes[0])}.size" if item.is_open else ""
        yield f"  Out<{element(item)}> {item.name}(Context& ctx{counts}) const {{"
        yield f"    return ctx.output<{element(item)}>({slot}, {dtype}, {shape});"
        yield "  }"
    yield "};"
