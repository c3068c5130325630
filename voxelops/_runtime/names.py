"""Public paths for classes that private modules define."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


class _PublicPath(str):
    """A `__module__` that reads as the public package, and finds the defining module in a dict.

    Pickles and torch's lists of safe globals take the text, which must not change when files move.
    `inspect` looks the name up in `sys.modules`, and needs the file that holds the class.
    """

    defining: str

    def __hash__(self) -> int:
        return hash(self.defining)

    def __eq__(self, other: object) -> bool:
        return self.defining == other or str(self) == other

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def public(package: str) -> Callable[[T], T]:
    def rename(cls: T) -> T:
        path, line = _PublicPath(package), vars(cls).get("__firstlineno__")
        path.defining, cls.__module__ = cls.__module__, path
        if line is not None:  # Python 3.13 forgets it when the module changes
            type.__setattr__(cls, "__firstlineno__", line)
        return cls

    return rename
