"""Public paths for classes that private modules define."""

from typing import Any


def name_publicly(package: dict[str, Any]) -> None:
    """Pickles name the classes in `__all__` by this package, so they open after a file has moved.

    `package` is its globals. One that exports another's class takes that over.
    """
    for name in package["__all__"]:
        if isinstance(value := package.get(name), type):
            value.__module__ = package["__name__"]
