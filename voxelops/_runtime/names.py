"""Public paths for classes that private modules define."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


def public(package: str) -> Callable[[T], T]:
    """Pickles name the class by this package, so they still open after its file has moved."""

    def rename(cls: T) -> T:
        cls.__module__ = package
        return cls

    return rename


def name_publicly(package: dict[str, Any]) -> None:
    """`public` for every class in the `__all__` of a package's globals."""
    for name in package["__all__"]:
        if isinstance(value := package.get(name), type):
            value.__module__ = package["__name__"]
