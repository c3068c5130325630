"""The extension module: the only translation unit that pays for pybind11's headers."""

from collections.abc import Iterator, Sequence

import pccm
from pccm.core import FunctionDecl, StaticMemberFunctionMeta

from codegen.bindings.entries import argument_type
from codegen.core.family import Family
from codegen.core.signature import Op
from codegen.core.target import Target


class Module(pccm.ParameterizedClass):  # type: ignore[misc]
    def __init__(self, families: Sequence[Family], target: Target) -> None:
        super().__init__()
        self.namespace = "vx.python"
        self.class_name = "Module"
        self.add_include(f"voxelops/bindings/python_{target.device}.h")
        lines = ["bind_host(module);", "bind_controls(module);"]
        for family in families:
            self.add_include(f"vx/{target.device}/{family.name}/Entries.h")
            for op in family.ops:
                lines += _binding(op, f"{target.device}::{family.name}::Entries")
        code = pccm.FunctionCode("\n".join(lines)).arg("module", "py::module_&")
        code.code_after_include = (
            f"PYBIND11_MODULE({target.module}, module) {{ vx::python::Module::define(module); }}"
        )
        meta = StaticMemberFunctionMeta(name="define", impl_loc="module", impl_file_suffix=".cc")
        self.add_func_decl(FunctionDecl(meta, code))


def _binding(op: Op, entries: str) -> Iterator[str]:
    yield f'bind(module, "{op.name}", {len(op.arguments)}, {len(op.results)}, [](Call& call) {{'
    for at, item in enumerate(op.arguments):
        if op.is_tensor(item):
            reader = "maybe_tensor" if item.mark == "?" else "tensor"
        else:
            reader = f"value<{argument_type(op, item)}>"
        written = ", true" * (item.mark == "!")
        yield f'  const auto {item.name} = call.{reader}({at}, "{item.name}"{written});'
    names = ", ".join(item.name for item in op.arguments)
    yield f"  return call.run([&] {{ {entries}::{op.name}(call, {names}); }});"
    yield "});"
