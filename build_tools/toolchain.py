"""The C++ compiler, and what differs between the systems that it builds for."""

import enum
import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path

from build_tools import BUILD, write_if_changed


class System(enum.Enum):
    """Each with the suffix of its shared libraries."""

    LINUX = ".so"
    MACOS = ".dylib"
    WINDOWS = ".dll"


def compiler() -> list[str]:
    if sys.platform != "win32":
        return shlex.split(os.environ.get("CXX", "c++"))
    given = os.environ.get("CXX", "clang++")
    # Windows users set a path without quotes, spaces and all.
    program, *options = [given] if os.path.isfile(given) else split(given)
    name = Path(program).stem.lower()
    if name == "cl":
        raise ValueError("MSVC lacks the vector extensions that voxelops uses. Set CXX=clang++")
    return [program, *(["--driver-mode=g++"] if name == "clang-cl" else []), *options]


def split(words: str) -> list[str]:
    """As a shell would. On Windows a backslash is part of a path."""
    return shlex.split(words.replace("\\", "\\\\") if sys.platform == "win32" else words)


def system() -> System:
    """What the compiler builds for, which need not be this machine."""
    triple = _triple(*compiler())
    if "mingw" in triple:
        raise ValueError("MinGW's GCC misaligns AVX vectors on the stack. Set CXX=clang++")
    if "windows" in triple:
        return System.WINDOWS
    return System.MACOS if "darwin" in triple or "macos" in triple else System.LINUX


def processor() -> str:
    return _triple(*compiler()).partition("-")[0]


@functools.cache
def _triple(*command: str) -> str:
    try:
        return subprocess.check_output([*command, "-dumpmachine"], text=True)
    except FileNotFoundError:
        raise FileNotFoundError(f"found no {command[0]}; install it, or set CXX") from None


def accepts(flag: str) -> bool:
    write_if_changed(source := BUILD / "empty.cc", b"")
    probe = [*compiler(), flag, "-Werror", "-c", str(source), "-o", f"{source}.o"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def library_linkage(name: str, exports: str) -> list[str]:
    """For a shared library. On Linux it exports only what the version script `exports` lists."""
    if system() is System.WINDOWS:
        # Microsoft's linker writes the import library unasked.
        wanted = "msvc" not in _triple(*compiler())
        return [f"-Wl,--out-implib,{Path(name).with_suffix('.lib')}"] if wanted else []
    if system() is System.MACOS:
        return [f"-Wl,-install_name,@rpath/{name}"]
    write_if_changed(script := BUILD / f"{name}.map", exports.encode())
    # Threads, a session's outputs and its errors may outlive a `dlclose`, so the code has to stay.
    options = [f"-soname={name}", f"--version-script={script}", "--no-undefined", "-znodelete"]
    return ["-pthread", *(word for option in options for word in ("-Xlinker", option))]


def python_linkage() -> list[str]:
    """Only Windows links a module with Python. Elsewhere the interpreter has the symbols."""
    if system() is System.WINDOWS:
        version = "".join(map(str, sys.version_info[:2]))
        return [f"-L{Path(sys.base_prefix, 'libs')}", f"-lpython{version}"]
    return ["-undefined", "dynamic_lookup"] if system() is System.MACOS else ["-ldl", "-pthread"]
