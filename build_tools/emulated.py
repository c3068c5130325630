"""`python -m build_tools.emulated MODULE [...]`: run a program with CUDA's kernels emulated.

They serve its CPU tensors. Times that it prints are the emulation's, and say nothing of a card.
"""

import importlib.util
import runpy
import sys
from pathlib import Path
from types import ModuleType

from build_tools.compile import build
from codegen.core.target import Target


def load(path: Path) -> ModuleType:
    """A module under `build/`, apart from the installed one of its name."""
    spec = importlib.util.spec_from_file_location(f"built.{path.name.partition('.')[0]}", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def stand_in() -> ModuleType:
    """Build the emulated module, and let it serve CPU tensors from now on."""
    from voxelops._runtime import host

    module = host.modules["cpu"] = host.connected(load(build(Target.EMULATED)))
    return module


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    stand_in()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
