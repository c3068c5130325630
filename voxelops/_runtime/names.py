"""Public paths for classes that private modules define."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)


def public(package: str) -> Callable[[T], T]:
    """Pickles name the class by this package, so they still open after its file has moved."""

    def rename(cls: T) -> T:
        cls.__module__ = package
        return cls

    return rename
