"""Switches the drop-ins on in a child process. `install()` puts this folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _load(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is None or spec.loader is None:
        return
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]
# By its path: importing it through the package would load torch into every child.
_file = os.path.join(os.path.dirname(_here), "__init__.py")
_load(importlib.util.spec_from_file_location("_voxelops_hook", _file))
importlib.import_module("_voxelops_hook.finder").activate()
# This file hides the environment's own sitecustomize, which must still run.
_load(importlib.machinery.PathFinder.find_spec("sitecustomize"))
