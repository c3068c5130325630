"""Takes the native modules from the files in VOXELOPS_MODULES, in place of the installed ones."""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec

_FILES = {
    f"voxelops.{os.path.basename(path).partition('.')[0]}": path
    for path in os.environ["VOXELOPS_MODULES"].split(os.pathsep)
}


class _Finder:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in _FILES:
            return None
        return importlib.util.spec_from_file_location(name, _FILES[name])


sys.meta_path.insert(0, _Finder())
