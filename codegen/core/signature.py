"""An op's one declaration. `docs/architecture.md` describes its language."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.core import shapes
from codegen.core.types import ELEMENTS, VALUES, Choice, Constant, Parameter, Types, Value

_ITEM = re.compile(r"\s*(\w+)([?!]?) (\w+)(?:\[((?:[^\[\]]|\[\w*\])*)\])?\s*(?:,|$)")


@dataclass(frozen=True)
class Item:
    """An argument or a result: `kind name[axes]`."""

    name: str
    kind: str
    """A dtype, a type parameter, a `Choice` or a key of `VALUES`."""
    mark: str
    """`?` admits None, and `!` says that the op changes this tensor."""
    axes: list[ast.expr]

    @property
    def is_open(self) -> bool:
        """Whether any number of axes may lead. The op sees them as one."""
        return bool(self.axes) and isinstance(self.axes[0], ast.Starred)


@dataclass(frozen=True)
class Source:
    """Where a size is read: an argument's axis, counted among its declared ones."""

    item: Item
    axis: int


@dataclass
class Op:
    doc: str
    arguments: Sequence[Item]
    results: Sequence[Item]
    parameters: Mapping[str, Parameter]
    syncs: str
    known: Mapping[str, str]
    cacheable: Sequence[str]
    long: Sequence[str]
    header: str
    name: str = field(init=False)

    def __set_name__(self, _family: type, name: str) -> None:
        self.name = name
        if not self.is_tensor(self.arguments[0]) or self.arguments[0].mark == "?":
            raise ValueError(f"{name}: the first argument must be a tensor, which gives the device")

    @property
    def struct(self) -> str:
        return self.name.title().replace("_", "") + "Op"

    @property
    def types(self) -> dict[str, Types]:
        return {name: p for name, p in self.parameters.items() if isinstance(p, Mapping)}

    @property
    def constants(self) -> dict[str, Constant]:
        return {name: p for name, p in self.parameters.items() if isinstance(p, Constant)}

    @property
    def choices(self) -> dict[str, Choice]:
        return {name: p for name, p in self.parameters.items() if isinstance(p, Choice)}

    def is_tensor(self, item: Item) -> bool:
        return item.kind in self.types or (item.kind in ELEMENTS and bool(item.axes))

    def value(self, item: Item) -> Value:
        """How callers pass an argument that is no tensor."""
        return VALUES["str" if item.kind in self.choices else item.kind + item.mark]

    def first_of(self, kind: str) -> Item:
        """The argument whose dtype settles a type parameter."""
        having = [item for item in self.arguments if item.kind == kind]
        return min(having, key=lambda item: item.mark == "?")

    @property
    def sizes(self) -> dict[str, Source]:
        """The names in the arguments' shapes. Each is read where it first stands alone, from an
        argument that cannot be None if there is one."""
        taken = {item.name for item in self.arguments}
        found: dict[str, Source] = {}
        for item in self.arguments:
            for axis, node in enumerate(item.axes):
                inner = node.value if isinstance(node, ast.Starred) else node
                if isinstance(inner, ast.Name) and inner.id not in taken:
                    source = found.setdefault(inner.id, Source(item, axis))
                    if source.item.mark == "?" and item.mark != "?":
                        found[inner.id] = Source(item, axis)
        return found

    def counts(self, *results: Item) -> list[str]:
        """The sizes of these results that only the data can tell."""
        given = {*self.sizes, *(item.name for item in self.arguments)}
        used = (name for item in results for node in item.axes for name in shapes.names(node))
        return [name for name in dict.fromkeys(used) if name not in given]


def op(
    doc: str,
    arguments: str,
    results: str = "",
    *,
    syncs: str = "False",
    known: Mapping[str, str] | None = None,
    cacheable: Sequence[str] = (),
    long: Sequence[str] = (),
    header: str = "ops",
    **parameters: Parameter,
) -> Op:
    """Declare an op, which is the C++ function of the same name in the family's `header`.

    `syncs` is a Python expression of the arguments: whether the host syncs with the device. `known`
    gives such an expression for a count, which is None when only the data can tell. Other ops may
    keep private layouts of the `cacheable` results. The axes of `long` arguments may pass the
    limit on rows. Each header is one translation unit.
    """
    items = list(_parse(arguments)), list(_parse(results))
    return Op(doc, *items, parameters, syncs, known or {}, cacheable, long, header)


def _parse(text: str) -> Iterator[Item]:
    while text:
        if not (match := _ITEM.match(text)):
            raise ValueError(f"expected `kind name` or `kind name[axes]` at {text!r}")
        kind, mark, name, axes = match.groups()
        listed = ast.parse(f"[{axes or ''}]", mode="eval").body
        assert isinstance(listed, ast.List)
        yield Item(name, kind, mark, listed.elts)
        text = text[match.end() :]
