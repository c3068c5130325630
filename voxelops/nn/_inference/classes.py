"""A frozen module is an instance of a subclass of its own class, which is made when needed."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch.nn import Module


class Frozen(Module):
    """Comes before the module's own class. What it derives is never stored, but made again."""

    _original: ClassVar[type[Module]]
    _derived: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _members(cls, original: type[Module]) -> dict[str, Any]:
        return {}

    @classmethod
    def _take(cls, module: Module) -> None:
        module.__class__ = _subclass(cls, original_class(module))
        assert isinstance(module, Frozen)
        module._settle()

    def _derive(self) -> None:
        raise NotImplementedError

    def _refresh(self) -> None:
        with torch.inference_mode(False), torch.no_grad():
            self._derive()

    def _settle(self) -> None:
        if _after_loading not in self._load_state_dict_post_hooks.values():
            self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]
        self._refresh()

    def train(self, mode: bool = True) -> Any:
        """Stays in eval mode, also inside a model that trains."""
        return super().train(False)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        with torch.inference_mode(False):
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._refresh()
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        kind, original = type(self).__bases__
        state = {k: v for k, v in self.__getstate__().items() if k not in self._derived}  # type: ignore[no-untyped-call]
        hooks = state["_load_state_dict_post_hooks"]
        state["_load_state_dict_post_hooks"] = type(hooks)(
            item for item in hooks.items() if item[1] is not _after_loading
        )
        return blank, (kind, original), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._settle()


def _after_loading(module: Frozen, _keys: Any) -> None:
    module._refresh()


_subclasses: dict[tuple[type[Frozen], type[Module]], type[Frozen]] = {}


def _subclass(kind: type[Frozen], original: type[Module]) -> type[Frozen]:
    if (bases := (kind, original)) not in _subclasses:
        own = {"_original": original, "__module__": original.__module__}
        _subclasses[bases] = type(original.__name__, bases, own | kind._members(original))
    return _subclasses[bases]


def blank(kind: type[Frozen], original: type[Module]) -> Module:
    """Pickles name this function and the subclasses of `Frozen`."""
    return object.__new__(_subclass(kind, original))


def original_class(module: Module) -> type[Module]:
    return module._original if isinstance(module, Frozen) else type(module)


def is_plain(module: Module) -> bool:
    """Whether calling the module does no more than its class's `forward`."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)


def is_ours(module: Module) -> bool:
    return original_class(module).forward.__module__.startswith("voxelops.")
