"""The C library: each op's structs and function for the header, and its one source file."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence

from codegen.core.family import Family
from codegen.core.signature import Item, Op

# By the C++ type that an entry takes.
_FIELDS = {
    "bool": "voxelops_flag",
    "int64_t": "int64_t",
    "std::optional<int64_t>": "voxelops_optional_int",
    "double": "double",
    "Scalar": "voxelops_scalar",
    "std::string": "const char*",
    "Ints": "voxelops_ints",
    "Floats": "voxelops_floats",
    "HostInts": "voxelops_host_ints",
}


def declarations(families: Sequence[Family]) -> str:
    """The part of `voxelops.h` that follows `bindings/c_types.h`."""
    lines = []
    for family in families:
        about = type(family).__doc__ or ""
        lines += ["", f"// ---- {family.name} ".ljust(100, "-"), *_comment(about)]
        for op in family.public:
            lines += ["", *_declaration(op)]
    return "\n".join([*lines, ""])


def source(families: Sequence[Family], devices: Sequence[str]) -> str:
    lines = ["#include <voxelops/bindings/c.h>"]
    lines += [f"#include <vx/{d}/{family.name}/Entries.h>" for d in devices for family in families]
    for family in families:
        for op in family.public:
            lines += ["", *_definition(family, op)]
    return "\n".join([*lines, ""])


def _comment(text: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        yield from (f"// {line}" for line in textwrap.wrap(paragraph, 97))


def _prototype(op: Op, start: str) -> Iterator[str]:
    name = f"voxelops_{op.name}"
    yield f"{start}voxelops_status {name}("
    yield f"    const voxelops_context* context, const {name}_args* args,"
    yield f"    {name}_results* results)"


def _declaration(op: Op) -> Iterator[str]:
    yield from _comment(op.doc)
    for name, types in op.types.items():
        yield from _comment(f"{name} is one of {', '.join(types)}.")
    for constant in op.constants.values():
        yield f"// {constant.size} is one of {', '.join(map(str, constant.values))}."
    if counts := op.counts(*op.results):
        yield f"// The data decide {' and '.join(counts)}."
    if op.syncs != "False":
        condition = "" if op.syncs == "True" else f" if `{op.syncs}`"
        yield f"// On CUDA it synchronizes the stream{condition}."
    for part, items in (("args", op.arguments), ("results", op.results)):
        name = f"voxelops_{op.name}_{part}"
        yield f"typedef struct {name} {{"
        yield f"  VOXELOPS_STRUCT_SIZE({name});"
        yield from (_field(op, item) for item in items)
        yield f"}} {name};"
    yield "\n".join(_prototype(op, "VOXELOPS_API ")) + ";"


def _field(op: Op, item: Item) -> str:
    shape = f"[{', '.join(map(ast.unparse, item.axes))}]"
    if op.is_tensor(item):
        mark = {"": "", "?": ", or none", "!": ", changed in place"}[item.mark]
        return f"  voxelops_tensor {item.name};  // {item.kind} {shape}{mark}"
    note = f"  // {shape}" if item.axes else ""
    if item.kind in op.choices:
        first, *others = (f'"{option}"' for option in op.choices[item.kind].options)
        note = f"  // {', '.join([f'{first} or null', *others])}"
    return f"  {_FIELDS[op.value(item).cpp]} {item.name};{note}"


def _definition(family: Family, op: Op) -> Iterator[str]:
    struct = f"voxelops_{op.name}_args"
    yield "\n".join(_prototype(op, "")) + " {"
    yield "  const auto enter = [](vx::c::Call& call, const void* copied) {"
    yield f"    const auto& given = *static_cast<const {struct}*>(copied);"
    yield from (f"    const auto {item.name}_ = {_reader(op, item)};" for item in op.arguments)
    names = ", ".join(f"{item.name}_" for item in op.arguments)
    yield f"    VX_ENTRY(call, {family.name}::Entries::{op.name})(call, {names});"
    yield "  };"
    yield f"  {struct} ours{{}};"
    described = f"{{&ours, sizeof ours, {len(op.results)}, enter}}"
    yield f"  return vx::c::run(context, args, results, {described});"
    yield "}"


def _reader(op: Op, item: Item) -> str:
    given = f"given.{item.name}"
    if op.is_tensor(item):
        reader = "maybe_tensor" if item.mark == "?" else "tensor"
        return f'call.{reader}("{item.name}", {given}{", true" * (item.mark == "!")})'
    if item.kind in op.choices:
        return f'std::string({given} ? {given} : "{op.choices[item.kind].options[0]}")'
    return f'vx::c::value_of("{item.name}", {given})'
