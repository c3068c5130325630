"""A frozen module is an instance of a subclass of its own class, which is made when needed."""

import functools
from typing import Any, ClassVar, NoReturn

from torch.nn import BatchNorm1d, BatchNorm2d, BatchNorm3d, Module, SyncBatchNorm

from voxelops.sparse.plain import original_class

BATCH_NORMS = (BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm)


class Frozen(Module):
    """Comes before the module's own class. Pickles name it and the functions below."""

    _frozen_bases: ClassVar[tuple[type["Frozen"], type[Module]]]

    @classmethod
    def _frozen_members(cls, original: type[Module]) -> dict[str, Any]:
        return {}

    def _frozen_prepare(self) -> None:
        """After freezing and after unpickling."""

    def train(self, mode: bool = True) -> Any:
        return stay_in_eval(self, mode)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank, self._frozen_bases, self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._frozen_prepare()


def stay_in_eval(module: Module, mode: bool = True) -> Module:
    """A frozen model's `train`, which also holds inside a model that trains."""
    for norm in module.modules() if mode else ():
        # One that was put in after `freeze`, and that `update_bn` may just have reset.
        is_new = isinstance(norm, BATCH_NORMS) and "reset_running_stats" not in vars(norm)
        if is_new and norm.num_batches_tracked == 0:
            refuse_estimating()
    original_class(module).train(module, False)
    return module


def described(module: Module, *notes: str) -> str:
    """The `extra_repr` of a frozen model's root."""
    return "\n".join(filter(None, [type(module).extra_repr(module), *notes]))


def refuse_estimating() -> NoReturn:
    """Takes the place of a norm's `reset_running_stats`."""
    raise NotImplementedError(
        "a frozen model stays in eval mode, and cannot estimate batch statistics; "
        "do that in the model that it was made from, and freeze again"
    )


@functools.cache
def _subclass(kind: Any, original: Any) -> type[Frozen]:
    own = {"_frozen_bases": (kind, original), "__module__": original.__module__}
    return type(original.__name__, (kind, original), own | kind._frozen_members(original))


def become(kind: type[Frozen], module: Any) -> None:
    module.__class__ = type(blank(kind, original_class(module)))
    module._frozen_prepare()


def blank(kind: Any, original: Any) -> Module:
    return object.__new__(_subclass(kind, original))
