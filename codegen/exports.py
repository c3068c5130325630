"""What follows from the ops' declarations: dtype dispatch, the pybind11 module and the stub."""

from collections.abc import Iterator, Sequence

import pccm
from pccm.core import FunctionDecl, StaticMemberFunctionMeta

from codegen.family import Family, dedent
from codegen.signature import DTYPES, PYTHON_TYPES, Constant, Signature
from codegen.target import Target


class Exports(pccm.ParameterizedClass):  # type: ignore[misc]
    """A family's ops on `tv::Tensor`, in one translation unit."""

    def __init__(self, family: Family) -> None:
        super().__init__()
        self.namespace = f"{family.namespace}.exports"
        self.class_name = "Ops"
        self.add_include("voxelops/tensor.h")
        for number, declared in enumerate(family.ops()):
            signature = declared.signature
            code = pccm.FunctionCode("\n".join(_dispatch(signature, {})))
            if number == 0:
                code.code_after_include = f"#include <vx/{family.name.lower()}/Kernels.h>"
            code.arg("ctx", "Context&")
            for argument in signature.arguments:
                code.arg(argument.name, argument.exported_type)
            code.ret(signature.returns)
            meta = StaticMemberFunctionMeta(
                name=signature.name, impl_loc="ops", impl_file_suffix=family.target.suffix
            )
            self.add_func_decl(FunctionDecl(meta, code))


def _dispatch(signature: Signature, chosen: dict[str, str]) -> Iterator[str]:
    """Nested tests that settle one template parameter each, around the typed call."""
    name = next((name for name in signature.parameters if name not in chosen), None)
    if name is None:
        yield f"return {_call(signature, chosen)};"
        return
    choices = signature.parameters[name]
    if isinstance(choices, Constant):
        subject = choices.expression
        cases = {str(value): str(value) for value in choices.values}
    else:
        subject = next(a.name for a in signature.arguments if a.element == name) + ".dtype()"
        cases = {kind: DTYPES[kind] for kind in choices}
    for choice, label in cases.items():
        yield f"if ({subject} == {label}) {{"
        yield from (f"  {line}" for line in _dispatch(signature, {**chosen, name: choice}))
        yield "}"
    yield f'unsupported("{subject}");'


def _call(signature: Signature, chosen: dict[str, str]) -> str:
    values = ["ctx"]
    for argument in signature.arguments:
        if argument.element is None:
            values.append(argument.name)
            continue
        kind = chosen.get(argument.element, argument.element)
        const = "const " if argument.type.startswith("In") else ""
        values.append(f'view<{const}{kind}>({argument.name}, {DTYPES[kind]}, "{argument.name}")')
    parameters = f"<{', '.join(chosen.values())}>" if chosen else ""
    return f"Kernels::{signature.name}{parameters}({', '.join(values)})"


_CONTROLS = {
    Target.CPU: """
        module.def("supported_isas", supported_isas);
        module.def("use_isa", use_isa);
        module.def("active_isa", [] { return kIsaNames[int(active_isa)]; });
        module.attr("openmp") = bool(VX_OPENMP);
    """,
    Target.CUDA: """
        module.attr("architectures") = VX_ARCHITECTURES;
    """,
    Target.EMULATED: """
        module.def("set_seed", [](uint64_t seed) { emulation::seed = seed; });
        module.def("syncs", [] { return emulation::syncs; });
    """,
}
_CONTROL_HEADERS = {Target.CPU: ["voxelops/cpu/isa.h"], Target.EMULATED: ["fibers.h"]}


class Module(pccm.ParameterizedClass):  # type: ignore[misc]
    """The extension module: the only translation unit that pays for pybind11's headers."""

    def __init__(self, target: Target, families: Sequence[Family]) -> None:
        super().__init__()
        self.namespace = "vx.module"
        self.class_name = "Module"
        self.add_include("voxelops/bind.h", *_CONTROL_HEADERS.get(target, []))
        code = pccm.FunctionCode(dedent(_CONTROLS[target])).arg("module", "py::module_&")
        for family in families:
            scope = family.name.lower()
            self.add_include(f"vx/{scope}/exports/Ops.h")
            for name in (declared.signature.name for declared in family.ops()):
                code.raw(f'bind(module, "{name}", &{scope}::exports::Ops::{name});')
        code.code_after_include = (
            f"PYBIND11_MODULE({target.module}, module) {{ vx::module::Module::define(module); }}"
        )
        meta = StaticMemberFunctionMeta(name="define", impl_loc="module", impl_file_suffix=".cc")
        self.add_func_decl(FunctionDecl(meta, code))


def stub(families: Sequence[type[Family]]) -> str:
    """The ops as `voxelops._native.native` offers them, for type checkers."""
    lines = ["from collections.abc import Sequence", "", "from torch import Tensor", ""]
    lines.append("class Kernels:")
    for signature in (declared.signature for family in families for declared in family.ops()):
        arguments = ", ".join(f"{a.name}: {a.python_type}" for a in signature.arguments)
        returns = PYTHON_TYPES[signature.returns]
        lines.append(f"    def {signature.name}(self, {arguments}, /) -> {returns}: ...")
    return "\n".join(lines) + "\n"
