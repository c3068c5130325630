"""The base class of op families, and the `@op` decorator that declares their ops."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pccm
from pccm.core import FunctionDecl, StaticMemberFunctionMeta

from codegen.signature import Constant, Signature, parse
from codegen.target import Target

Emitter = Callable[[Any], str]


@dataclass(frozen=True)
class Op:
    signature: Signature
    emit: Emitter


def op(signature: str, **parameters: Sequence[str] | Constant) -> Callable[[Emitter], Op]:
    """Declare an op. The method returns its C++ body, which sees `ctx` and the arguments.

    Each keyword is a template parameter: a list of C++ types, picked by the dtype of the first
    tensor that names it, or a `Constant`.
    """
    return lambda method: Op(parse(method.__name__, signature, parameters), method)


def dedent(code: str) -> str:
    return textwrap.dedent(code).strip("\n")


class Family(pccm.ParameterizedClass):  # type: ignore[misc]
    """Related ops, emitted as the function templates of one C++ class."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.name = type(self).__name__
        self.namespace = f"vx.{self.name.lower()}"
        self.class_name = "Kernels"

    def define(self) -> "Family":
        """Add the code. Not in `__init__`, where pccm would credit it to this base class."""
        self.add_include(f"voxelops/{self.target.runtime}/runtime.h", *self.includes())
        for fragment in self.helpers():
            self.add_code_before_class(dedent(fragment))
        for declared in self.ops():
            self._add_kernel(declared)
        return self

    def includes(self) -> Sequence[str]:
        """Headers that the ops need besides the target's runtime."""
        return ()

    def helpers(self) -> Sequence[str]:
        """C++ definitions that the ops share."""
        return ()

    @classmethod
    def ops(cls) -> list[Op]:
        return [member for member in vars(cls).values() if isinstance(member, Op)]

    def _add_kernel(self, declared: Op) -> None:
        signature = declared.signature
        code = pccm.FunctionCode(dedent(declared.emit(self)))
        for name, choices in signature.parameters.items():
            if isinstance(choices, Constant):
                code.nontype_targ(name, "int")
            else:
                code.targ(name)
        code.arg("ctx", "Context&")
        for argument in signature.arguments:
            code.arg(argument.name, argument.type)
        code.ret(signature.returns)
        meta = StaticMemberFunctionMeta(name=signature.name, header_only=True)
        self.add_func_decl(FunctionDecl(meta, code))
