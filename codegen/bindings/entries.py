"""Each op's C++ entry on `tv::Tensor`: it checks shapes and dtypes, and picks the template."""

import ast
from collections.abc import Iterator, Sequence

import pccm
from pccm.core import FunctionDecl, StaticMemberFunctionMeta

from codegen.bindings import structs
from codegen.core import shapes
from codegen.core.family import Family
from codegen.core.signature import Item, Op
from codegen.core.target import Target
from codegen.core.types import cpp_dtype


def argument_type(op: Op, item: Item) -> str:
    if op.is_tensor(item):
        return "MaybeTensor" if item.mark == "?" else "Tensor"
    return op.value(item).cpp


class Entries(pccm.ParameterizedClass):  # type: ignore[misc]
    """The static functions of `vx::<device>::<family>::Entries`."""

    def __init__(self, family: Family, target: Target) -> None:
        super().__init__()
        self.namespace = f"vx.{target.device}.{family.name}"
        self.class_name = "Entries"
        self.add_include("voxelops/core/checks.h")
        scope, included = f"::vx::{target.device}::{family.name}", set()
        for op in family.declared:
            lines = ["enter(ctx);", *_checks(op), *_build_and_run(op, scope)]
            code = pccm.FunctionCode("\n".join(lines))
            if op.header not in included:
                included.add(op.header)
                code.code_after_include = f"#include <voxelops/{family.name}/{op.header}.h>"
            code.arg("ctx", "Context&")
            for item in op.arguments:
                code.arg(_parameter(op, item), f"const {argument_type(op, item)}&")
            meta = StaticMemberFunctionMeta(
                name=op.name, impl_loc=op.header, impl_file_suffix=target.suffix
            )
            self.add_func_decl(FunctionDecl(meta, code))


def _parameter(op: Op, item: Item) -> str:
    """In an entry's body, an optional tensor's own name is a pointer."""
    return f"maybe_{item.name}" if op.is_tensor(item) and item.mark == "?" else item.name


def _pointer(item: Item) -> str:
    return item.name if item.mark == "?" else f"&{item.name}"


def _given(item: Item) -> tuple[str, str]:
    """The condition under which a tensor is there, as the start of a statement, and the tensor."""
    return (f"if ({item.name}) ", f"*{item.name}") if item.mark == "?" else ("", item.name)


def _checks(op: Op) -> Iterator[str]:
    for item in filter(op.is_tensor, op.arguments):
        if item.mark == "?":
            yield f"const Tensor* {item.name} = vx::pointer_to({_parameter(op, item)});"
        present, tensor = _given(item)
        axes = f"[{', '.join(map(ast.unparse, item.axes))}]"
        named, is_open = len(item.axes) - item.is_open, str(item.is_open).lower()
        limited = str(item.name not in op.long).lower()
        rank = f'expect_rank("{item.name}", {tensor}, "{axes}", {named}, {is_open}, {limited});'
        yield f"const int {item.name}_leading = {rank}" if item.is_open else present + rank
    for name, source in op.sizes.items():
        yield f"const {structs.size_type(op, name)} {name} = {_size(op, source.item, source.axis)};"
    for name in op.types:
        first = op.first_of(name)
        read = f"dtype_of({_given(first)[1]})"
        if first.mark == "?":
            read = f"{first.name} ? {read} : {cpp_dtype(next(iter(op.types[name])))}"
        yield f"const DType dtype_{name} = {read};"
    for item in op.arguments:
        yield from _expectations(op, item)


def _size(op: Op, item: Item, axis: int) -> str:
    if not op.is_tensor(item):
        return f"length({item.name})"
    if not item.is_open:
        read = f"shape_of({_given(item)[1]})[{axis}]"
        return f"{item.name} ? {read} : 0" if item.mark == "?" else read
    if axis == 0:
        return f"axes_of({item.name}, 0, {item.name}_leading)"
    return f"shape_of({item.name})[{item.name}_leading + {axis - 1}]"


def _expectations(op: Op, item: Item) -> Iterator[str]:
    name = item.name
    if not op.is_tensor(item):
        for length in map(shapes.cpp, item.axes):
            message = f'"{name} must have ", {length}, " entries, got ", length({name})'
            yield f"require(length({name}) == {length}, {message});"
        return
    present, tensor = _given(item)
    yield f'{present}expect_shape("{name}", {tensor}, {shapes.cpp_shape(item.axes)});'
    if item.kind not in op.types:
        yield f'{present}expect_dtype("{name}", {tensor}, {cpp_dtype(item.kind)});'
    elif (first := op.first_of(item.kind)) is not item:
        yield f'{present}expect_dtype("{name}", {tensor}, dtype_{item.kind}, "{first.name}");'


def _build_and_run(op: Op, scope: str) -> Iterator[str]:
    """A generic lambda that fills the struct and calls the op, then the choice of its types."""
    tags = [*(f"auto {name}_tag" for name in op.types), *(f"auto {n}_tag" for n in op.constants)]
    yield f"const auto run = [&]({', '.join(tags)}) {{"
    yield from (f"  using {name} = decltype({name}_tag);" for name in op.types)
    chosen = [*op.types, *(f"decltype({name}_tag)::value" for name in op.constants)]
    fields = [*(_field(op, item) for item in op.arguments), *op.sizes]
    fields += [f"dtype_{name}" for name in op.types]
    yield f"  {op.struct}{f'<{_listed(chosen)}>' if chosen else ''} op{{{_listed(fields)}}};"
    yield "  validate(op);"
    for at, item in enumerate(op.arguments):
        if op.is_tensor(item):
            yield f"  attach(ctx, {at}, {_pointer(item)}, op.{item.name});"
    yield f"  {scope}::{op.name}(ctx, op);"
    yield "};"
    yield from _dispatch(op, [*op.types, *op.constants], [])


def _field(op: Op, item: Item) -> str:
    if op.is_tensor(item):
        const, folded = "const " * (item.mark != "!"), f", {item.name}_leading" * item.is_open
        return f"outline<{const}{structs.element(item)}>({_pointer(item)}{folded})"
    if item.kind in op.choices:
        options = _listed([f'"{option}"' for option in op.choices[item.kind].options])
        return f'{item.kind}(choose("{item.name}", {item.name}, {{{options}}}))'
    return item.name


def _dispatch(op: Op, pending: list[str], tags: list[str]) -> Iterator[str]:
    """Nested tests that settle one template parameter each."""
    if not pending:
        yield f"return run({_listed(tags)});"
        return
    name, *rest = pending
    cases: dict[str, list[str]] = {}
    if name in op.types:
        for dtype, element in op.types[name].items():
            cases.setdefault(f"{element}()", []).append(f"dtype_{name} == {cpp_dtype(dtype)}")
        subject, accepted = op.first_of(name).name, _alternatives(list(op.types[name]))
        refusal = f'refuse_dtype("{subject}", "{accepted}", dtype_{name});'
    else:
        size, values = op.constants[name].size, op.constants[name].values
        cases = {f"std::integral_constant<int, {v}>()": [f"{size} == {v}"] for v in values}
        item = op.sizes[size].item
        wanted = f"{_alternatives(values)} {'columns' if op.is_tensor(item) else 'entries'}"
        refusal = f'fail(Fault::value, "{item.name} must have {wanted}, got ", {size});'
    for tag, conditions in cases.items():
        yield f"if ({' || '.join(conditions)}) {{"
        yield from (f"  {line}" for line in _dispatch(op, rest, [*tags, tag]))
        yield "}"
    yield refusal


def _listed(parts: Sequence[str]) -> str:
    return ", ".join(parts)


def _alternatives(options: Sequence[object]) -> str:
    *others, last = map(str, options)
    return f"{_listed(others)} or {last}" if others else last
