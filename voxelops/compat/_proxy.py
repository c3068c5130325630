"""For patches that change a library's names in one importer only."""

from types import ModuleType
from typing import Any


class ModuleProxy:
    """A module with some names added or replaced."""

    def __init__(self, module: ModuleType, **names: Any) -> None:
        self._module = module
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)
