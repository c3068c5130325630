"""What a drop-in lacks says so."""

from collections.abc import Callable
from typing import Any, NoReturn


def missing(peer: str, name: str) -> NoReturn:
    """A drop-in's `__getattr__`."""
    raise AttributeError(f"voxelops' drop-in for {peer} does not support {name!r}")


def unsupported(name: str) -> Callable[..., NoReturn]:
    """For a peer's function that programs import without calling."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"voxelops does not have {name}")

    return refuse


def other_function(compiled: Any, needs: str, name: str) -> Any:
    """A compiled module's `__getattr__`. What the `compiled` one lacks too raises when called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(compiled, name, unsupported(f"{name}; it needs {needs}"))
