"""Names that a patch changes in one importer only, and names that a drop-in lacks."""

from types import ModuleType
from typing import Any


class ModuleProxy:
    """A module with some names added or replaced."""

    def __init__(self, module: ModuleType, **names: Any) -> None:
        self._module = module
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)


def unsupported(peer: str, name: str) -> AttributeError:
    """For a drop-in's `__getattr__`."""
    return AttributeError(f"voxelops' drop-in for {peer} does not support {name!r}")
