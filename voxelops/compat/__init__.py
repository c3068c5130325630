"""Drop-ins with the names and signatures of the compiled packages that 3D models import."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from voxelops.compat import _hook
from voxelops.compat._hook import finder as _finder
from voxelops.compat._hook import imports as _imports

__all__ = ["install"]


def install(*, cpu: bool = False, torchsparse: str | None = None) -> None:
    """Lead the peers' import paths to voxelops, here and in Python processes started from now on.

    `torch.load` then also takes NumPy's numbers and arrays, as in the zoos' checkpoints, and NumPy
    gets back `np.int`, `np.in1d` and a few other names that it has removed.
    With `cpu`, `.cuda()`, `device="cuda"` and `torch.cuda.FloatTensor` mean the CPU from now on.
    `torchsparse`, "1.4" or "2.1", says which of its coordinate layouts the program uses.
    Raises `RuntimeError` if a peer is imported already, since its users would keep their copy.
    """
    if not _finder.is_active():
        replaced = [*_imports.ALIASES, *_imports.CONFLICTS]
        if loaded := [name for name in replaced if sys.modules.get(name)]:
            raise RuntimeError(
                f"{loaded[0]} was imported before voxelops.compat.install(). Call it "
                "first, or start with: python -m voxelops.compat script.py"
            )
        _finder.activate()
    if cpu:
        if os.environ.get(_hook.CPU_VARIABLE) != "1":
            print("voxelops: code that asks for CUDA runs on the CPU", file=sys.stderr)
        os.environ.update({_hook.CPU_VARIABLE: "1", "CUDA_VISIBLE_DEVICES": ""})
    _finder.set_up_torch()
    if torchsparse is not None:
        importlib.import_module(f"{__name__}.torchsparse").use(torchsparse)
    # Spawned workers import the script before any of its code could run, and inherit only this.
    startup = str(Path(_hook.__file__).parent / "startup")
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *(p for p in paths if p != startup)])


def __getattr__(name: str) -> ModuleType:
    if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
