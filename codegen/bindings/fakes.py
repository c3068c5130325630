"""`voxelops/_kernels.py`: for each op its schema, its typed signature and its fake kernel."""

import re
from collections.abc import Iterator, Sequence

from codegen.core import shapes
from codegen.core.family import Family
from codegen.core.signature import Item, Op

_HEAD = '''"""Generated from `codegen/`. A function's body is its fake kernel."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from voxelops._runtime.operators import count, operator
'''


def kernels(families: Sequence[Family]) -> str:
    functions = ("\n".join(_function(op)) for family in families for op in family.ops)
    public = sorted(op.name for family in families for op in family.ops if op in family.public)
    return "\n\n".join(
        [_HEAD, f"PUBLIC = frozenset({public})\n", *(text + "\n" for text in functions)]
    )


def schema(op: Op) -> str:
    def kind(at: int, item: Item) -> str:
        if not op.is_tensor(item):
            return op.value(item).schema
        return f"Tensor(a{at}!)" if item.mark == "!" else f"Tensor{item.mark}"

    arguments = ", ".join(f"{kind(at, item)} {item.name}" for at, item in enumerate(op.arguments))
    results = ", ".join("Tensor" for _ in op.results)
    return f"({arguments}) -> {results if len(op.results) == 1 else f'({results})'}"


def _annotation(op: Op, item: Item) -> str:
    if op.is_tensor(item):
        return "Tensor | None" if item.mark == "?" else "Tensor"
    return op.value(item).python


def _function(op: Op) -> Iterator[str]:
    syncs = op.syncs
    if syncs not in ("True", "False"):
        syncs = f"lambda {', '.join(item.name for item in op.arguments)}: {syncs}"
    yield "@operator("
    yield f'    "{schema(op)}",'
    yield f"    results={tuple(item.name for item in op.results)},"
    yield f"    cacheable={tuple(op.cacheable)},"
    yield f"    syncs={syncs},"
    yield ")"
    arguments = ", ".join(f"{item.name}: {_annotation(op, item)}" for item in op.arguments)
    returns = {0: "None", 1: "Tensor"}.get(len(op.results))
    returns = returns or f"tuple[{', '.join('Tensor' for _ in op.results)}]"
    yield f"def {op.name}({arguments}, /) -> {returns}:"
    yield f'    """{op.doc}"""'
    used = {name for item in op.results for axis in item.axes for name in shapes.names(axis)}
    used.update(name for text in op.known.values() for name in re.findall(r"\w+", text))
    for name, source in op.sizes.items():
        if name in used:
            yield f"    {name} = {_size(op, source.item, source.axis)}"
    yield from (f"    {name} = count({op.known.get(name)})" for name in op.counts(*op.results))
    if op.results:
        yield f"    return {', '.join(_result(op, item) for item in op.results)}"


def _size(op: Op, item: Item, axis: int) -> str:
    if not op.is_tensor(item):
        return f"len({item.name})"
    if item.is_open and axis == 0:
        return f"{item.name}.shape[: {item.name}.ndim - {len(item.axes) - 1}]"
    read = f"{item.name}.shape[{axis - len(item.axes)}]"
    return f"0 if {item.name} is None else {read}" if item.mark == "?" else read


def _result(op: Op, item: Item) -> str:
    shape = shapes.python_shape(item.axes)
    if item.kind in op.types:
        return f"{op.first_of(item.kind).name}.new_empty({shape})"
    return f"{op.arguments[0].name}.new_empty({shape}, dtype=torch.{item.kind})"
