"""The base classes of generated kernels. `docs/architecture.md` shows one being written."""

import inspect
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import GeneratorType
from typing import ClassVar

import pccm
from pccm.core import (
    CodeGenerator,
    CodeSectionHeader,
    ExternalFunctionMeta,
    FunctionDecl,
    StaticMemberFunctionMeta,
)

from codegen.core.target import Target

Variant = Mapping[str, str | int]
"""The value of each constant of a kernel: an integer, a bool, or the name of a C++ type."""

_SHORT_TYPES = {
    "float": "f32",
    "double": "f64",
    "Half": "f16",
    "BFloat16": "bf16",
    **{f"int{bits}_t": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": f"u{bits}" for bits in (8, 16, 32, 64)},
}
_ARGUMENT = re.compile(r"\s*((?:[^,<]|<[^>]*>)+?)\s*(\w+)\s*(?:,|$)")


def every(**values: Iterable[str | int]) -> list[Variant]:
    """A variant for each combination of these constants' values."""
    combinations = itertools.product(*(dict.fromkeys(options) for options in values.values()))
    return [dict(zip(values, combination, strict=True)) for combination in combinations]


class Kernel(pccm.ParameterizedClass):  # type: ignore[misc]
    """One variant of a CUDA kernel: a named `__global__` function, and a struct that launches it.

    The constants are attributes here, and types or `constexpr` values of the same names in the C++.
    The variant `{"K": "int32_t", "D": 3}` of a class `AddSites` is the function `add_sites_i32_d3`,
    which `AddSites<int32_t, 3>::launch(ctx, blocks, arguments...)` starts.
    """

    variants: ClassVar[Sequence[Variant]] = [{}]
    """What the build emits. All have the same constants, in the same order."""
    header: ClassVar[str] = "kernels"
    """They go to `vx/<family>/<header>.h`, which only one translation unit may include, unless all
    of its kernels have `functors`."""
    includes: ClassVar[Sequence[str]] = ()
    """Headers under `voxelops/`."""
    context: ClassVar[str] = "const Context&"
    """A launcher that allocates needs one that is not const."""

    on_cpu: bool = False
    """Whether the CPU has this variant too, as a loop behind the same `launch`."""
    arguments: str = ""
    """The parameters, as in C++."""
    functors: Sequence[str] = ()
    """Types among the arguments that the C++ compiler deduces at each launch."""
    threads: int = 256
    resident: int = 0
    """Unless it is 0, ptxas leaves registers for this many blocks on a multiprocessor."""
    shared_bytes: int = 0
    """The size of the block's `extern __shared__` memory."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant = variant
        for constant, value in variant.items():
            setattr(self, constant, value)
        self.class_name = self.struct

    def body(self) -> Iterator[str]:
        """The statements, in fragments. Each gets the `#line` of the `yield` that gave it."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """The `__global__` function's, as a profiler shows it."""
        words = [re.sub(r"\B(?=[A-Z])", "_", type(self).__name__)]
        for constant, value in self.variant.items():
            if isinstance(value, str):
                words.append(_SHORT_TYPES.get(value, value))
            elif value is not False:
                words.append(constant if value is True else f"{constant}{value}")
        return "_".join(words).lower()

    @property
    def struct(self) -> str:
        """The C++ type that has `launch`, `kName` and `kThreads`."""
        values = ", ".join(map(_literal, self.variant.values()))
        return type(self).__name__ + (f"<{values}>" if values else "")

    def declare(self, target: Target) -> None:
        """Hands pccm the function and the struct."""
        self.add_static_const("kName", "const char*", f'"{self.name}"')
        self.add_static_const("kThreads", "int", str(self.threads))
        bounds = ", ".join(str(bound) for bound in (self.threads, self.resident) if bound)
        attributes = ["__global__", f"__launch_bounds__({bounds})"]
        meta = ExternalFunctionMeta(name=self.name, attrs=attributes, header_only=True)
        self.add_func_decl(FunctionDecl(meta, self._function(self.leading(), self.statements())))
        self.add_launcher(*self.launcher())

    def leading(self) -> str:
        """The function's parameters before `arguments`."""
        return ""

    def statements(self) -> list[str]:
        return self.located(self.body())

    def located(self, fragments: Iterator[str]) -> list[str]:
        """The fragments' lines, after the constants that they use."""
        lines = list(_lines(fragments))
        used = set(re.findall(r"\w+", " ".join(lines)))
        constants = (_definition(*item) for item in self.variant.items() if item[0] in used)
        return [*constants, *lines]

    def launcher(self) -> tuple[str, list[str]]:
        """Its parameters between the context and `arguments`, and its statements."""
        names = ", ".join(name for _, name in self._parameters(self.leading()))
        function = f"{self.namespace.rpartition('.')[2]}::{self.name}"
        lines = ["if (!begin_launch(ctx, blocks)) return;"]
        if self.shared_bytes > 48 * 1024:
            lines.append(f"platform::allow_shared_bytes({function}, {self.shared_bytes});")
        shape = f"blocks, kThreads, {self.shared_bytes}, platform::stream_of(ctx)"
        lines += [f"{function}<<<{shape}>>>({names});", "platform::check(cudaGetLastError());"]
        return "Blocks blocks", lines

    def add_launcher(self, leading: str, statements: list[str]) -> None:
        code = self._function(f"{self.context} ctx, {leading}", statements)
        meta = StaticMemberFunctionMeta(name="launch", header_only=True)
        self.add_func_decl(FunctionDecl(meta, code))

    def resolved(self, text: str) -> str:
        """With each constant's value in place of its name, for use outside the function."""
        return re.sub(r"\w+", lambda word: _literal(self.variant.get(word[0], word[0])), text)

    def _parameters(self, leading: str) -> list[tuple[str, str]]:
        text = ", ".join(filter(None, [leading, " ".join(self.arguments.split())]))
        return _ARGUMENT.findall(self.resolved(text))

    def _function(self, leading: str, statements: list[str]) -> pccm.FunctionCode:
        code = pccm.FunctionCode("\n".join(statements))
        for functor in self.functors:
            code.targ(functor)
        for kind, name in self._parameters(leading):
            code.arg(name, kind)
        return code


class Loop(Kernel):
    """A kernel whose body handles element `i` of `n`: `launch(ctx, n, arguments...)`.

    With `on_cpu`, the CPU gets the same struct, which runs the body in a threaded loop.
    """

    index: str = "int64_t"
    """The type of `i` and `n` on CUDA. Rows fit `int32_t`."""
    grain: str = "kGrain"
    """The fewest elements that a CPU thread takes."""

    def declare(self, target: Target) -> None:
        if not target.is_cpu:
            return super().declare(target)
        body = [f"  {line}" for line in self.located(self.body())]
        loop = ["for_each(ctx, n, [=](int64_t i) {", *body, f"}}, {self.grain});"]
        self.add_launcher("int64_t n", loop)

    def leading(self) -> str:
        return f"{self.index} n"

    def statements(self) -> list[str]:
        element = f"const {self.index} i = {self.index}(blockIdx.x) * {self.threads} + threadIdx.x;"
        return [element, "if (i >= n) return;", *super().statements()]

    def launcher(self) -> tuple[str, list[str]]:
        return "int64_t n", [
            "const Blocks blocks = ceil_div(n, kThreads);",
            *super().launcher()[1],
        ]


def headers(family: str, kernels: Sequence[type[Kernel]], target: Target) -> dict[str, str]:
    """Every variant of the kernels that the target has, by the name of their header."""
    namespace = f"vx.{target.device}.{family}"
    sections: dict[str, CodeSectionHeader] = {}
    for kind in kernels:
        section = sections.setdefault(kind.header, CodeSectionHeader(namespace, [], [], []))
        emitted = [
            kernel for kernel in map(kind, kind.variants) if kernel.on_cpu or not target.is_cpu
        ]
        if not emitted:
            continue
        for path in (f"{target.device}/runtime.h", *kind.includes):
            if (line := f"#include <voxelops/{path}>") not in section.includes:
                section.includes.append(line)
        origin = _line(kind.body.__code__.co_filename, kind.body.__code__.co_firstlineno)
        for at, kernel in enumerate(emitted):
            generator = CodeGenerator([])
            kernel.namespace = namespace
            kernel.declare(target)
            (own,) = generator.code_generation(generator.build_graph([kernel]))[0].values()
            (definition,) = own.class_defs
            definition.code_before = [*(_preamble(kind) if at == 0 else []), origin]
            if kernel.variant:
                definition.external_funcs = [*definition.external_funcs, "template <>"]
            section.class_defs.append(definition)
    return {name: section.to_string() + "\n" for name, section in sections.items()}


def _preamble(kind: type[Kernel]) -> Iterator[str]:
    """The docstring, and the template that each variant specialises."""
    yield ""
    yield from (f"// {line}".rstrip() for line in inspect.cleandoc(kind.__doc__ or "").splitlines())
    if first := kind.variants[0]:
        listed = (f"{_category(value)} {name}" for name, value in first.items())
        yield f"template <{', '.join(listed)}> struct {kind.__name__};"


def _category(value: str | int) -> str:
    return "class" if isinstance(value, str) else type(value).__name__


def _literal(value: str | int) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _definition(name: str, value: str | int) -> str:
    if isinstance(value, str):
        return f"using {name} = {value};"
    return f"constexpr {_category(value)} {name} = {_literal(value)};"


def _line(file: str, number: int) -> str:
    return f'#line {number} "{Path(file).as_posix()}"'


def _lines(fragments: Iterator[str]) -> Iterator[str]:
    """The lines, indented by their braces, with a `#line` wherever the Python's lines jump."""
    depth, expected = 0, ("", 0)
    for fragment in fragments:
        source = fragments
        assert isinstance(source, GeneratorType)
        while isinstance(source.gi_yieldfrom, GeneratorType):
            source = source.gi_yieldfrom
        assert source.gi_frame is not None
        file, first = source.gi_code.co_filename, source.gi_frame.f_lineno
        for number, line in enumerate(textwrap.dedent(fragment).splitlines(), first):
            if not line.strip():
                continue
            if (file, number) != expected:
                yield _line(file, number)
            expected = (file, number + 1)
            yield "  " * (depth - fragment.lstrip().startswith("}")) + line
        depth += fragment.count("{") - fragment.count("}")
