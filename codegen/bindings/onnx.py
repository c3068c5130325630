"""The ONNX Runtime library's one translation unit, and the operator set as the manual lists it."""

import ast
from collections.abc import Iterable, Iterator, Sequence

from codegen.bindings.entries import argument_type
from codegen.core.family import Family
from codegen.core.signature import Item, Op
from codegen.core.target import Target
from codegen.public import RETIRED

DOMAIN, VERSION = "ai.voxelops", 1


def operators(family: Family) -> list[Op]:
    """A graph's values never change, which leaves out the ops that work in place."""
    return [op for op in family.public if all(item.mark != "!" for item in op.arguments)]


def source(families: Sequence[Family], targets: Sequence[Target]) -> str:
    lines = ["#include <voxelops/bindings/onnx.h>"]
    lines += [f"#include <vx/{t.device}/{f.name}/Entries.h>" for t in targets for f in families]
    lines += ["", "namespace vx::onnx {", "", "static std::vector<Provider> providers() {"]
    lines.append("  std::vector<Provider> all;")
    for target in targets:
        provider = "CUDAExecutionProvider" if target is Target.CUDA else "CPUExecutionProvider"
        lines.append(
            f'  all.push_back({{"{provider}", {_cpp(not target.is_cpu)}, {{assertion()}}}});'
        )
        for family in families:
            for op in operators(family):
                lines += _declaration(op, f"{target.device}::{family.name}::Entries")
    lines += ["  return all;", "}", ""]
    lines += [
        'extern "C" VX_EXPORTED OrtStatus* RegisterCustomOps(OrtSessionOptions* options,',
        "                                                    const OrtApiBase* base) {",
        f'  return register_operators(options, base, "{DOMAIN}", {VERSION}, providers);',
        "}",
    ]
    return "\n".join([*lines, "", "}  // namespace vx::onnx", ""])


def _role(op: Op, item: Item) -> str:
    if op.is_tensor(item):
        return "tensor"
    return {"bool": "flag", "str": "text"}.get(op.value(item).schema, "numbers")


def _inputs_and_attributes(op: Op) -> tuple[list[Item], list[Item]]:
    inputs = [item for item in op.arguments if _role(op, item) in ("tensor", "numbers")]
    return inputs, [item for item in op.arguments if item not in inputs]


def _declaration(op: Op, entries: str) -> Iterator[str]:
    inputs, attributes = _inputs_and_attributes(op)
    yield f'  all.back().ops.push_back({{"{op.name}",'
    for items in (inputs, attributes):
        listed = (f'"{i.name}", Role::{_role(op, i)}, {_cpp(i.mark == "?")}' for i in items)
        yield f"    {_braced(listed)},"
    results = (f'"{item.name}", {_cpp(item.name in op.cacheable)}' for item in op.results)
    yield f"    {_braced(results)},"
    yield "    [](Call& call) {"
    for at, item in enumerate(inputs):
        yield f"      const auto {item.name} = call.read<{argument_type(op, item)}>({at});"
    for at, item in enumerate(attributes):
        yield f"      const auto {item.name} = call.{_role(op, item)}({at});"
    yield f"      {entries}::{op.name}(call, {', '.join(item.name for item in op.arguments)});"
    yield "    }});"


def _braced(entries: Iterable[str]) -> str:
    return "{" + ", ".join("{" + entry + "}" for entry in entries) + "}"


def _cpp(value: bool) -> str:
    return str(value).lower()


def signature(op: Op) -> dict[str, list[str]]:
    """An operator's inputs, attributes, outputs and types, in the language of the declarations."""
    inputs, attributes = _inputs_and_attributes(op)
    parts = {"Inputs": inputs, "Attributes": attributes, "Outputs": op.results}
    options = {**op.types, **{name: choice.options for name, choice in op.choices.items()}}
    return {
        **{title: [_declared(item) for item in items] for title, items in parts.items()},
        **{name: list(values) for name, values in options.items()},
    }


def _declared(item: Item) -> str:
    axes = ast.unparse(ast.List(item.axes)) if item.axes else ""
    return f"{item.kind}{item.mark} {item.name}{axes}"


def reference(families: Sequence[Family]) -> str:
    """Every operator, in Markdown."""
    lines = []
    for family in sorted(families, key=lambda family: family.name):
        lines += [f"## {family.name.title()}", "", _unwrapped(type(family).__doc__ or ""), ""]
        for op in (op for op in operators(family) if op.name not in RETIRED):
            lines += [f"### `{op.name}`", "", _unwrapped(op.doc), ""]
            for title, items in signature(op).items():
                lines += [f"- {title}: {', '.join(f'`{item}`' for item in items)}"] * bool(items)
            lines.append("")
    return "\n".join(lines)


def _unwrapped(text: str) -> str:
    return "\n".join(line.strip() for line in text.strip().splitlines())
