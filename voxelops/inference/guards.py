"""What a trace relied on. It is looked at again in each call, and `torch.compile` guards on it."""

from operator import is_
from typing import Any

from torch.nn import Module

from voxelops.sparse.plain import original_class

MISSING = object()
_PLAIN = (type(None), bool, int, float, str)
_VALUES = (*_PLAIN, tuple)


class Guards:
    def __init__(self) -> None:
        self.modules: list[Module] = []
        self.classes: list[type] = []
        self.states: list[tuple[Any, ...]] = []
        self.parents: list[tuple[Module, list[str], list[Module | None]]] = []
        self.attributes: list[tuple[Any, str, Any]] = []
        self.entries: list[tuple[dict[str, Any], str, Any]] = []
        self._known: set[tuple[int, str]] = set()

    def _is_new(self, owner: Any, name: str) -> bool:
        is_new = (id(owner), name) not in self._known
        self._known.add((id(owner), name))
        return is_new

    def module(self, module: Module) -> None:
        """Its class, its `forward`, its children and its `_states`."""
        if self._is_new(module, ""):
            self.modules.append(module)
            self.classes.append(type(module))
            self.states += _states([module])
            if children := module._modules:
                self.parents.append((module, [*children], [*children.values()]))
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
        modules = self.modules
        if not all(map(is_, map(type, modules), self.classes)) or _states(modules) != self.states:
            return False
        for module, names, children in self.parents:
            now = module._modules
            if [*now] != names or not all(map(is_, now.values(), children)):
                return False
        for owner, name, value in self.attributes:
            if (found := getattr(owner, name, MISSING)) is not value and not _same(found, value):
                if found is Module.__call__:  # which `torch.export` replaces while it traces
                    continue
                return False
        return all(_same(names.get(name, MISSING), value) for names, name, value in self.entries)


def _states(modules: list[Module]) -> list[tuple[Any, ...]]:
    """All of each instance that `is_plain`, `has_own_statistics` and the fusing look at."""
    states = []
    for module in modules:
        own, kept = module.__dict__, module._buffers
        states.append(
            (
                module.training,
                not (module._forward_hooks or module._forward_pre_hooks),
                "forward" in own or "convolve" in own,
                not module._modules,
                not kept
                or ("weight_steps" in kept, kept.get("running_mean") is None, *module._parameters),
            )
        )
    return states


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
