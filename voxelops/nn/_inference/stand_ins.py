"""Runs a hand-written `forward` once on stand-ins, which note what it does in a `Trace`.

Its globals are replaced by the few that are understood. So it can neither look at data nor change
anything, and whatever else it tries raises.
"""

import dis
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.nn import Module

from voxelops.nn._inference.classes import original_class
from voxelops.nn._inference.steps import Add, Concatenate, Rectify, Replace

if TYPE_CHECKING:
    from voxelops.nn._inference.tracing import Trace

_PLAIN = (type(None), bool, int, float, str)
_BUILTINS = {f.__name__: f for f in (enumerate, getattr, len, list, range, reversed, zip)}


class UnreadableError(Exception):
    """The block has to run as it is."""


def run(trace: "Trace", module: Module, x: int) -> tuple[int, bool]:
    """The value that the block makes of `x`, and whether it returns more than its features."""
    given = _Sparse(trace, x, own=False)
    result = _sandboxed(original_class(module).forward)(_Self(trace, module), given)
    if type(result) is _Features:
        return _features_value(result), False
    return _sparse_value(result), True


class _StandIn:
    """Its own attributes are kept out of the way, since the traced code must find none of them."""

    def __init__(self, trace: "Trace", subject: Any) -> None:
        vars(self)["_parts"] = trace, subject

    def _refuse(self, *_: Any) -> NoReturn:
        raise UnreadableError

    __getattr__ = __setattr__ = __delattr__ = __bool__ = __eq__ = _refuse
    __hash__ = None  # type: ignore[assignment]


def _parts(stand_in: _StandIn) -> tuple["Trace", Any]:
    parts: tuple[Trace, Any] = vars(stand_in)["_parts"]
    return parts


class _Features(_StandIn):
    """The features of a value."""

    ndim = 2

    def dim(self) -> int:
        return 2

    def relu(self) -> "_Features":
        return _rectified(self, None, False)

    def relu_(self) -> "_Features":
        return _rectified(self, None, True)

    def __add__(self, other: Any) -> "_Features":
        # The later value is the likelier to be a convolution's, which then carries the sum.
        trace, values = _parts(self)[0], sorted(map(_features_value, (self, other)), reverse=True)
        return _Features(trace, trace.add(Add(trace.dialect, False, False), *values))

    def __iadd__(self, other: Any) -> "_Features":
        trace, x = _parts(self)
        return _Features(
            trace, trace.add(Add(trace.dialect, False, True), x, _features_value(other))
        )


class _Sparse(_StandIn):
    """The sites of one value with the features of another, joined only when the whole is needed.

    If it is the block's `own`, no other name or caller holds the tensor, and it may be changed.
    """

    def __init__(
        self, trace: "Trace", x: int, features: int | None = None, own: bool = True
    ) -> None:
        super().__init__(trace, (x, x if features is None else features))
        vars(self)["_own"] = own

    def __dir__(self) -> list[str]:
        dialect = _parts(self)[0].dialect
        return [*dialect.features, *dialect.replacers]

    def __getattr__(self, name: str) -> Any:
        trace, (x, features) = _parts(self)
        if name in trace.dialect.features:
            return _Features(trace, features)
        if name in trace.dialect.replacers:
            return lambda features: _Sparse(trace, x, _features_value(features))
        raise UnreadableError

    def __setattr__(self, name: str, features: Any) -> None:  # type: ignore[override]
        trace, (x, _) = _parts(self)
        if name not in trace.dialect.features or not self._own:
            raise UnreadableError
        vars(self)["_parts"] = trace, (x, _features_value(features))

    def _add(self, other: Any, inplace: bool) -> "_Sparse":
        trace, values = _parts(self)[0], map(_sparse_value, (self, other))
        total = trace.add(Add(trace.dialect, True, inplace), *values, same_sites=False)
        return _Sparse(trace, total, own=not inplace)

    def __add__(self, other: Any) -> "_Sparse":
        return self._add(other, False)

    def __iadd__(self, other: Any) -> "_Sparse":
        vars(self)["_own"] = False
        return self._add(other, True)


def _features_value(stand_in: Any) -> int:
    if type(stand_in) is not _Features:
        raise UnreadableError
    return int(_parts(stand_in)[1])


def _sparse_value(stand_in: Any) -> int:
    if type(stand_in) is not _Sparse:
        raise UnreadableError
    trace, (x, value) = _parts(stand_in)
    if trace.sites[x] != trace.sites[value]:
        value = trace.add(Replace(trace.dialect), x, value)
        vars(stand_in)["_parts"] = trace, (value, value)
    return int(value)


def _rectified(features: Any, slope: float | None, inplace: bool) -> _Features:
    x, trace = _features_value(features), _parts(features)[0]
    return _Features(trace, trace.add(Rectify(trace.dialect, slope, inplace), x))


def _relu(input: Any, inplace: bool = False) -> _Features:
    return _rectified(input, None, inplace)


def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> _Features:
    return _rectified(input, float(negative_slope), inplace)


class _Self(_StandIn):
    """A module: its children, plain settings, methods and properties."""

    def __getattr__(self, name: str) -> Any:
        trace, module = _parts(self)
        member = getattr(original_class(module), name, None)
        if isinstance(member, property) and member.fget is not None:
            return _sandboxed(member.fget)(self)
        if isinstance(member, types.FunctionType) and name not in vars(module):
            return types.MethodType(_sandboxed(member), self)
        value = getattr(module, name, self)
        if isinstance(value, Module) and module._modules.get(name) is value:
            return _Self(trace, value)
        if any(type(item) not in _PLAIN for item in (value if type(value) is tuple else [value])):
            raise UnreadableError
        trace.settings.append((module, name, value))
        return value

    def __call__(self, x: Any, *, sites: Any = None) -> _StandIn:
        trace, module = _parts(self)
        if type(x) is _Features and sites is None:
            return _Features(trace, trace.on_features(module, _features_value(x)))
        given, onto = _sparse_value(x), [] if sites is None else [_sparse_value(sites)]
        value = trace.whole(module, given, True, *onto)
        # A layer that changes nothing may return the very tensor.
        vars(x)["_own"] &= value != given
        return _Sparse(trace, value, own=value != given)

    def _listed(self) -> list["_Self"]:
        trace, module = _parts(self)
        if not isinstance(module, (torch.nn.ModuleList, torch.nn.Sequential)):
            raise UnreadableError
        trace.modules.append(module)
        return [_Self(trace, child) for child in module]

    def __iter__(self) -> Iterator["_Self"]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def __getitem__(self, index: int) -> "_Self":
        return self._listed()[index.__index__()]

    def __bool__(self) -> bool:  # type: ignore[override]
        return not hasattr(type(_parts(self)[1]), "__len__") or len(self) > 0


class _Namespace:
    """A module of Python's."""

    def __init__(self, module: types.ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        found = _admitted(getattr(self.__module, name, None))
        if found is None:
            raise UnreadableError
        return found


def _concatenated(cat: Callable[..., Any], *args: Any) -> _Sparse:
    listed = len(args) == 1 and isinstance(args[0], (list, tuple))
    tensors = args[0] if listed else args
    values, trace = [*map(_sparse_value, tensors)], _parts(tensors[0])[0]
    return _Sparse(trace, trace.add(Concatenate(cat, listed), *values, same_sites=False))


def _admitted(value: Any) -> Any:
    """What stands for a global, or None."""
    functional = torch.nn.functional
    if value is torch.relu or value is functional.relu:
        return _relu
    if value is functional.leaky_relu:
        return _leaky_relu
    if isinstance(value, types.ModuleType):
        return _Namespace(value)
    if not isinstance(value, types.FunctionType):
        return None
    if value.__name__ == "cat" and value.__module__.startswith("voxelops"):
        return lambda *args: _concatenated(value, *args)
    return lambda *args, **named: _sandboxed(value)(*args, **named)


def _sandboxed(function: Any) -> Callable[..., Any]:
    if not isinstance(function, types.FunctionType) or function.__closure__:
        raise UnreadableError
    code, defaults = function.__code__, function.__defaults__ or ()
    if any(type(value) not in _PLAIN for value in defaults) or _has_other_effects(code):
        raise UnreadableError
    known = {name: _admitted(function.__globals__.get(name)) for name in code.co_names}
    scope = {name: value for name, value in known.items() if value is not None}
    builtins = {name: f for name, f in _BUILTINS.items() if name not in function.__globals__}
    return types.FunctionType(code, {**scope, "__builtins__": builtins}, None, defaults)


def _has_other_effects(code: types.CodeType) -> bool:
    """Writing a global, or catching the error that ends a trace."""
    names = {"STORE_GLOBAL", "DELETE_GLOBAL", "POP_EXCEPT"}
    return any(instruction.opname in names for instruction in dis.get_instructions(code))
