"""Lets `import voxelops.onnx` do without torch, although Python imports `voxelops` for it.

Any other import loads everything at once, since stored programs and pickles rely on that.
"""

import importlib
import inspect
import sys
from typing import Any


def defer(package: dict[str, Any]) -> bool:
    """Whether the package's imports may wait. The first use of a public name then runs them."""
    if "torch" in sys.modules or not _is_importing("voxelops.onnx"):
        return False

    def load(name: str) -> Any:
        if name not in package["__all__"]:
            raise AttributeError(f"module 'voxelops' has no attribute {name!r}")
        importlib.import_module("torch")
        package.pop("__getattr__", None)
        return getattr(importlib.reload(sys.modules["voxelops"]), name)

    package["__getattr__"] = load
    return True


def _is_importing(name: str) -> bool:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_find_and_load" and frame.f_locals.get("name") == name:
            return True
        frame = frame.f_back
    return False
