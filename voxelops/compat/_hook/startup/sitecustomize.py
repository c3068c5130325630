"""Switches the drop-ins on in a child process. `install()` puts this folder on PYTHONPATH.

The child may be any Python, so this file keeps to syntax that they all know.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]

if sys.version_info >= (3, 10):  # noqa: UP036
    import importlib.util

    # By its path: importing it through the package would load torch into every child.
    _file = os.path.join(os.path.dirname(_here), "__init__.py")
    _spec = importlib.util.spec_from_file_location("_voxelops_hook", _file)
    if _spec and _spec.loader:
        sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[_spec.name])
    importlib.import_module("_voxelops_hook.finder").activate()

# This file hides the environment's own sitecustomize, which must still run. If there is none, the
# ImportError is the one that Python expects, and passes over.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
