"""What a trace relied on. It is looked at again in each call, and `torch.compile` guards on it."""

from typing import Any

from torch.nn import Module

from voxelops.sparse.plain import original_class

MISSING = object()
_PLAIN = (type(None), bool, int, float, str)
_VALUES = (*_PLAIN, tuple)


class Guards:
    def __init__(self) -> None:
        self.modules: list[tuple[Module, type, tuple[Any, ...], list[tuple[str, Any]]]] = []
        self.attributes: list[tuple[Any, str, Any]] = []
        self.entries: list[tuple[dict[str, Any], str, Any]] = []
        self._known: set[tuple[int, str]] = set()

    def _is_new(self, owner: Any, name: str) -> bool:
        is_new = (id(owner), name) not in self._known
        self._known.add((id(owner), name))
        return is_new

    def module(self, module: Module) -> None:
        """Its class, its `forward`, its children and its `_state`."""
        if self._is_new(module, ""):
            self.modules.append((module, type(module), _state(module), [*module._modules.items()]))
            self.attribute(original_class(module), "forward")
            self.attribute(type(module), "__call__")

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name, MISSING)
        if self._is_new(owner, name):
            self.attributes.append((owner, name, value))
        return value

    def entry(self, names: dict[str, Any], name: str) -> Any:
        value = names.get(name, MISSING)
        if self._is_new(names, name):
            self.entries.append((names, name, value))
        return value

    def hold(self) -> bool:
        for module, cls, state, children in self.modules:
            if type(module) is not cls or _state(module) != state:
                return False
            if children:
                for (name, child), known in zip(module._modules.items(), children, strict=True):
                    if child is not known[1] or name != known[0]:
                        return False
        for owner, name, value in self.attributes:
            if not _same(getattr(owner, name, MISSING), value):
                return False
        return all(_same(names.get(name, MISSING), value) for names, name, value in self.entries)


def _state(module: Module) -> tuple[Any, ...]:
    """All of the instance that `is_plain` and the fusing look at."""
    own, buffers = module.__dict__, module._buffers
    hooks = len(module._forward_hooks) + len(module._forward_pre_hooks)
    state = hooks, "forward" in own, "convolve" in own, module.training, len(module._modules)
    return (state, "weight_steps" in buffers, has_own_statistics(module)) if buffers else state


def has_own_statistics(norm: Module) -> bool:
    """Running ones, beside a weight and a bias that are neither pruned nor parametrized."""
    learnt = norm._parameters
    return norm._buffers.get("running_mean") is not None and "weight" in learnt and "bias" in learnt


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if type(value) is tuple else type(value) in _PLAIN


def _same(now: Any, known: Any) -> bool:
    if type(known) not in _VALUES or not is_constant(known):
        return now is known
    return type(now) is type(known) and is_constant(now) and now == known
