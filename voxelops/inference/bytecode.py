"""What a function does that no proxy would notice."""

import dis
import inspect
import types
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from torch.nn import Module

from voxelops.sparse.plain import original_class

_REFUSED = {
    "writes a global": ("STORE_GLOBAL", "DELETE_GLOBAL"),
    "catches errors": ("POP_EXCEPT",),
    "uses `match`": ("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"),
}
_CODE = (types.FunctionType, property, staticmethod, classmethod)
_ENDS = ("RAISE", "RETURN", "STORE", "POP", "JUMP")
_NO_MODULE_CLASS = ("__name__", "dict", "float", "int", "list", "str", "tuple")


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """With those of its lambdas and comprehensions."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from instructions(inner)


def obstacle(code: types.CodeType) -> str:
    """Why a run on proxies would prove nothing, or ""."""
    for before, now in pairwise(instructions(code)):
        if now.opname == "IS_OP" and (before.opname != "LOAD_CONST" or now.is_jump_target):
            return "compares objects with `is`"
        is_name = now.opcode in dis.hasname and now.argval != "__dir__"
        if is_name and now.argval.startswith("__"):
            return f"uses `{now.argval}`"
        for reason, names in _REFUSED.items():
            if now.opname in names:
                return reason
    return ""


def exact_class_tests(module: Module) -> set[str]:
    """Whose exact class the `forward` may ask for, which freezing changes: "self", or "others"."""
    cls, found, seen = original_class(module), set[str](), set[Any]()
    waiting: list[Any] = [getattr(cls, name, None) for name in ("forward", "__call__")]
    while waiting:
        function = getattr(member := waiting.pop(), "fget", member)
        if inspect.isfunction(function := inspect.unwrap(function)) and function not in seen:
            seen.add(function)
            if not str(function.__module__).startswith(("torch.", "voxelops.")):
                listed = [*instructions(function.__code__)]
                found.update(_asked(listed))
                scopes = [function.__globals__, *map(vars, cls.__mro__)]
                names = {one.argval for one in listed if one.opcode in dis.hasname}
                held = [scope[name] for scope in scopes for name in names if name in scope]
                waiting += [one for one in held if type(one) in _CODE]
    return found


def _asked(listed: list[dis.Instruction]) -> Iterator[str]:
    for at, now in enumerate(listed):
        subject, rest = listed[at - 1], listed[at + 1 :]
        if now.opname == "LOAD_GLOBAL" and now.argval == "type":
            end = next((i for i, one in enumerate(rest) if one.opname.startswith("CALL")), 0)
            operands = [one for one in rest[:end] if one.opname != "PRECALL"]
            subject, rest = operands[-1] if operands else now, rest[end + 1 :]
        elif now.argval != "__class__" or now.opname not in ("LOAD_ATTR", "LOAD_CONST"):
            continue
        ends = (one.opname for one in rest if one.opname.startswith(_ENDS))
        is_message = next(ends, "") == "RAISE_VARARGS" or rest[0].opname.startswith("FORMAT")
        if not is_message and rest[0].argval not in _NO_MODULE_CLASS:
            # From Python 3.13 one instruction may load two names.
            yield "self" if subject.argrepr.rpartition(" ")[2] == "self" else "others"
