"""What a trace relied on. It is looked at again in each call, and `torch.compile` guards on it."""

from typing import Any

from torch.nn import Module

from voxelops.inference.classes import is_plain, original_class

MISSING = object()
_PLAIN = (type(None), bool, int, float, str)


class Guards:
    def __init__(self) -> None:
        self.modules: list[tuple[Module, type, tuple[bool, ...], list[tuple[str, Any]]]] = []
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
            now = module._modules
            if type(module) is not cls or _state(module) != state or len(now) != len(children):
                return False
            if children:
                for (name, child), (known_name, known) in zip(now.items(), children, strict=True):
                    if child is not known or name != known_name:
                        return False
        for owner, name, value in self.attributes:
            if not _same(getattr(owner, name, MISSING), value):
                return False
        return all(_same(names.get(name, MISSING), value) for names, name, value in self.entries)


def _state(module: Module) -> tuple[bool, ...]:
    buffers = module._buffers
    if not buffers:
        return is_plain(module), module.training
    return is_plain(module), module.training, "weight_steps" in buffers, has_own_statistics(module)


def has_own_statistics(norm: Module) -> bool:
    """Running ones, beside a weight and a bias that are neither pruned nor parametrized."""
    learnt = norm._parameters
    return norm._buffers.get("running_mean") is not None and "weight" in learnt and "bias" in learnt


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if type(value) is tuple else type(value) in _PLAIN


def _same(now: Any, known: Any) -> bool:
    if is_constant(known):
        return type(now) is type(known) and is_constant(now) and now == known
    return now is known
