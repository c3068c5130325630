"""Run a script, or a module with -m, with the drop-ins switched on."""

import argparse
import builtins
import itertools
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from voxelops.compat import install


def _run_path(path: Path) -> None:
    """As Python does. `runpy.run_path` would change `sys.argv[0]`, and later `__main__`."""
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # the working directory
        if not path.is_dir():
            sys.path.insert(0, str(path.resolve().parent))
    if path.is_dir() or path.suffix in (".pyc", ".pyz", ".zip"):
        runpy.run_path(str(path), run_name="__main__")
        return
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", str(path))
    vars(module).update(__file__=str(path), __loader__=loader, __builtins__=builtins)
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m voxelops.compat", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run code that names CUDA on the CPU")
    parser.add_argument("--torchsparse", choices=("1.4", "2.1"), help="the version that it uses")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module")
    parser.add_argument("script")
    parser.add_argument("args", nargs="*", default=[], help="passed on as they are")
    # Ours end with the script's name.
    words = enumerate(itertools.pairwise(sys.argv), 2)
    ends = (at for at, (before, word) in words if word[:1] != "-" and before != "--torchsparse")
    own = next(ends, len(sys.argv))
    options = parser.parse_args(sys.argv[1:own])
    if not options.module and not Path(options.script).exists():
        parser.error(f"there is no file {options.script}")
    install(cpu=options.cpu, torchsparse=options.torchsparse)
    sys.argv = sys.argv[own - 1 :]
    if options.module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        return
    _run_path(Path.cwd() / options.script)


if __name__ == "__main__":
    main()
