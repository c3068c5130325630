"""Runs a hand-written `forward` once on proxies, which note what it does in a `Trace`.

Its globals are replaced by the few that are understood. So it can neither look at data nor change
anything, and whatever else it tries raises.
"""

import types
from collections.abc import Callable, Iterator
from functools import partial, partialmethod
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.nn import Module, functional

from voxelops.inference import bytecode
from voxelops.inference.guards import MISSING, is_constant
from voxelops.inference.nodes import Add, replace
from voxelops.sparse import SparseFeatures
from voxelops.sparse.plain import original_class

if TYPE_CHECKING:
    from voxelops.inference.tracing import Trace

_BUILTINS = {f.__name__: f for f in (enumerate, len, list, range, reversed, zip)}
_LISTS = (torch.nn.ModuleList, torch.nn.Sequential)


class UntraceableError(Exception):
    """The block has to run as it is."""


def run(trace: "Trace", module: Module, x: int) -> tuple[int, bool]:
    """The value that the block makes of `x`, and whether it returns more than its features."""
    forward = _sandboxed(trace, original_class(module).forward)
    result = forward(_Module(trace, module), _Sparse(trace, x, own=False))
    return (_features(result), False) if type(result) is _Features else (_sparse(result), True)


class _Proxy:
    """The traced code finds none of its own attributes. `_state` gives them."""

    def __init__(self, trace: "Trace", value: Any, own: bool = True) -> None:
        state = types.SimpleNamespace(trace=trace, value=value, sites=value, own=own)
        object.__setattr__(self, "state", state)

    def _refuse(self, *_: Any) -> NoReturn:
        raise UntraceableError("the tracer cannot follow it")

    __getattribute__ = __setattr__ = __delattr__ = __bool__ = __eq__ = __repr__ = _refuse
    __hash__ = None  # type: ignore[assignment]


def _state(proxy: Any, kind: type = _Proxy) -> Any:
    if not issubclass(type(proxy), kind):
        _Proxy._refuse(proxy)
    return object.__getattribute__(proxy, "state")


class _Features(_Proxy):
    def __getattribute__(self, name: str) -> Any:
        relus = {"relu": partial(_relu, self), "relu_": partial(_relu, self, True)}
        return {"ndim": 2, "dim": lambda: 2, **relus}[name]

    def __add__(self, other: Any) -> "_Features":
        # The later value is the likelier to be a convolution's, which then carries the sum.
        trace, values = _state(self).trace, sorted(map(_features, (self, other)), reverse=True)
        return _Features(trace, trace.add(Add(False, False), *values))

    def __iadd__(self, other: Any) -> "_Features":
        trace = _state(self).trace
        return _Features(trace, trace.add(Add(False, True), _features(self), _features(other)))


class _Sparse(_Proxy):
    """The sites of one value with the features of another, joined only when the whole is needed.

    If it is the block's `own`, no other name or caller holds the tensor, and it may be changed.
    """

    def __getattribute__(self, name: str) -> Any:
        state = _state(self)
        if name == "__dir__":
            return lambda: _Names(state.trace, None)
        if _kind_of(state.trace, name) == "feature_names":
            return _Features(state.trace, state.value)

        def with_features(features: Any) -> _Sparse:
            result = _Sparse(state.trace, state.sites)
            _state(result).value = _features(features)
            return result

        return with_features

    def __setattr__(self, name: str, features: Any) -> None:  # type: ignore[override]
        state = _state(self)
        if _kind_of(state.trace, name) != "feature_names" or not state.own:
            raise UntraceableError("it changes a tensor that others may hold")
        state.value = _features(features)

    def _add(self, other: Any, inplace: bool) -> "_Sparse":
        trace, values = _state(self).trace, map(_sparse, (self, other))
        total = trace.add(Add(True, inplace), *values, same_sites=False)
        _state(self).own &= not inplace
        return _Sparse(trace, total, own=not inplace)

    __add__, __iadd__ = partialmethod(_add, inplace=False), partialmethod(_add, inplace=True)


class _Names(_Proxy):
    """`"replace_feature" in x.__dir__()` is how the zoos tell spconv's versions apart."""

    def __contains__(self, name: str) -> bool:
        return bool(_kind_of(_state(self).trace, name))


def _kind_of(trace: "Trace", name: str) -> str:
    """What some library means by the attribute. The input's class will have to mean the same."""
    classes = [SparseFeatures]
    for cls in classes:
        classes += cls.__subclasses__()
        for kind in ("feature_names", "replacer_names"):
            if name in getattr(cls, kind):
                trace.names.add((kind, name))
                return kind
    raise UntraceableError(f"it uses a tensor's `{name}`")


def _features(proxy: Any) -> int:
    return int(_state(proxy, _Features).value)


def _sparse(proxy: Any) -> int:
    state = _state(proxy, _Sparse)
    if state.trace.sites[state.sites] != state.trace.sites[state.value]:
        state.sites = state.value = state.trace.add(replace, state.sites, state.value)
    return int(state.value)


def _activated(input: Any, layer: Module) -> Any:
    """A function of torch's goes into the trace as its layer."""
    trace, kind = _state(input).trace, type(input)
    trace.needs_torch_function |= kind is _Sparse
    value = _sparse(input) if kind is _Sparse else _features(input)
    return kind(trace, trace.on_features(layer.eval(), value))


def _leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    return _activated(input, torch.nn.LeakyReLU(float(negative_slope), bool(inplace)))


def _relu(input: Any, inplace: bool = False) -> Any:
    return _activated(input, torch.nn.ReLU(bool(inplace)))


def _cat(cat: Callable[..., Any], *args: Any, **named: Any) -> _Sparse:
    """A library's `cat`, which takes a list or several arguments, or torch's."""
    is_listed = type(args[0]) in (list, tuple)
    tensors, rest = (args[0], args[1:]) if is_listed else (args, ())
    if not is_constant((*rest, *named.values())):
        raise UntraceableError("the tracer cannot follow it")

    def joined(*parts: Any) -> Any:
        return cat(list(parts), *rest, **named) if is_listed else cat(*parts, **named)

    trace = _state(tensors[0]).trace
    return _Sparse(trace, trace.add(joined, *map(_sparse, tensors), same_sites=False))


class _Module(_Proxy):
    """Its children, plain settings, methods and properties."""

    def __getattribute__(self, name: str) -> Any:
        trace, module = _state(self).trace, _state(self).value
        trace.guards.module(module)
        if module._modules.get(name) is not None and getattr(module, name) is module._modules[name]:
            return _Module(trace, module._modules[name])
        member = getattr(original_class(module), name, None)
        if isinstance(member, (property, types.FunctionType)):
            trace.guards.attribute(original_class(module), name)
            if isinstance(member, property):
                return _sandboxed(trace, member.fget)(self)
            is_method = any(vars(cls).get(name) is member for cls in type(module).__mro__)
            if is_method and trace.guards.entry(vars(module), name) is MISSING:
                return partial(_sandboxed(trace, member), self)
        if not is_constant(getattr(module, name, MISSING)):
            raise UntraceableError(f"`{name}` is neither a layer nor a plain setting")
        return trace.guards.attribute(module, name)

    def __call__(self, x: Any, *, sites: Any = None) -> Any:
        trace, module = _state(self).trace, _state(self).value
        if type(x) is _Features and sites is None:
            return _Features(trace, trace.on_features(module, _features(x)))
        given, onto = _sparse(x), [] if sites is None else [_sparse(sites)]
        value = trace.whole(module, given, *onto)
        is_new = value != given and not any(
            type(node.run) is Add and node.run.inplace and given in node.inputs
            for node in trace.nodes[given:]
        )
        _state(x).own &= is_new  # or the layer may have returned the very tensor
        return _Sparse(trace, value, own=is_new)

    def __iter__(self) -> Iterator["_Module"]:
        return iter(_children(self))

    def __len__(self) -> int:
        return len(_children(self))

    def __getitem__(self, index: Any) -> Any:
        return _children(self)[index]

    def __bool__(self) -> bool:  # type: ignore[override]
        cls = type(_state(self).value)
        return not (hasattr(cls, "__len__") or hasattr(cls, "__bool__")) or len(self) > 0


def _children(proxy: _Module) -> list[_Module]:
    trace, module = _state(proxy).trace, _state(proxy).value
    names = "__iter__", "__len__", "__getitem__", "__bool__"
    methods = [[getattr(cls, name, None) for name in names] for cls in (type(module), *_LISTS)]
    if methods[0] not in methods[1:] or None in module._modules.values():
        raise UntraceableError(f"it goes through a {type(module).__name__}")
    trace.guards.module(module)
    return [_Module(trace, child) for child in module]


class _Namespace(_Proxy):
    """A module of Python's."""

    def __getattribute__(self, name: str) -> Any:
        trace = _state(self).trace
        return _admitted(trace, trace.guards.attribute(_state(self).value, name))


def _admitted(trace: "Trace", value: Any) -> Any:
    """What stands for a global."""
    if value is torch.relu or value is functional.relu:
        return _relu
    if value is functional.leaky_relu:
        return _leaky_relu
    if isinstance(value, types.ModuleType):
        return _Namespace(trace, value)
    if not isinstance(value, types.FunctionType) and value is not torch.cat:
        return value if is_constant(value) else _Proxy(trace, None)
    if value is torch.cat or (value.__name__ == "cat" and value.__module__.startswith("voxelops")):
        return partial(_cat, value)
    return lambda *args, **named: _sandboxed(trace, value)(*args, **named)


def _sandboxed(trace: "Trace", function: Any) -> Callable[..., Any]:
    if not isinstance(function, types.FunctionType) or function.__closure__:
        raise UntraceableError("it calls `super`, a closure or a decorated function")
    code, defaults = function.__code__, function.__defaults__ or ()
    reason = bytecode.obstacle(code) if is_constant(defaults) else "has an object as a default"
    if reason:
        raise UntraceableError(f"`{function.__name__}` {reason}")
    scope: dict[str, Any] = {"__builtins__": {**_BUILTINS, "getattr": _getattr}}
    for name in {one.argval for one in bytecode.instructions(code) if one.opname == "LOAD_GLOBAL"}:
        if name in function.__globals__:
            scope[name] = _admitted(trace, trace.guards.entry(function.__globals__, name))
    return types.FunctionType(code, scope, None, defaults)


def _getattr(proxy: Any, name: str, default: Any = None) -> Any:
    _state(proxy)
    return getattr(proxy, name)
