"""Builds `libvoxelops`, and installs it with its header and its CMake package."""

import re
from collections.abc import Sequence
from pathlib import Path

from build_tools import ROOT
from build_tools.compile import build_library
from build_tools.toolchain import System, library_linkage, system
from codegen import FAMILIES
from codegen.bindings import c
from codegen.core.target import Target

# Under the prefix: the library, and the file that a program is linked with.
_FILES = {
    System.LINUX: ("lib/libvoxelops.so.1", "lib/libvoxelops.so"),
    System.MACOS: ("lib/libvoxelops.1.dylib", "lib/libvoxelops.dylib"),
    System.WINDOWS: ("bin/voxelops.dll", "lib/voxelops.lib"),
}
_EXPORTS = "VOXELOPS_1 { global: voxelops_*; local: *; };\n"


def version() -> str:
    """Read as text, since the package cannot be imported before it is built."""
    source = (ROOT / "voxelops" / "_runtime" / "info.py").read_text(encoding="utf-8")
    return str(re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)[0])


def header() -> str:
    fixed = ROOT / "include" / "voxelops" / "bindings" / "c_types.h"
    return fixed.read_text(encoding="utf-8") + c.declarations(FAMILIES)


def install_library(targets: Sequence[Target], prefix: Path) -> None:
    library, link = (prefix / path for path in _FILES[system()])
    # A bad prefix fails before the long part.
    for folder in (library.parent, prefix / "include", prefix / "lib" / "cmake" / "voxelops"):
        folder.mkdir(parents=True, exist_ok=True)
    built = _build(targets, library.name)
    _replace(library, built.read_bytes(), 0o755)
    if system() is System.WINDOWS:
        _replace(link, built.with_name(link.name).read_bytes())
    else:
        link.unlink(missing_ok=True)
        link.symlink_to(library.name)
    _replace(prefix / "include" / "voxelops.h", header().encode())
    settings = {"VERSION": version(), "HAS_CUDA": str(len(targets) > 1).upper()}
    settings["LIBRARY"], settings["LINK"] = _FILES[system()]
    settings["SONAME"] = "@rpath/" * (system() is System.MACOS) + library.name
    for template in (ROOT / "build_tools" / "cmake").glob("*.cmake"):
        text = re.sub(r"@(\w+)@", lambda found: settings[found[1]], template.read_text())
        _replace(prefix / "lib" / "cmake" / "voxelops" / template.name, text.encode())


def _build(targets: Sequence[Target], name: str) -> Path:
    devices = [target.device for target in targets]
    files = {"voxelops.h": header(), "bindings/c/library.cc": c.source(FAMILIES, devices)}
    flags = [f'-DVX_VERSION="{version()}"', "-DVOXELOPS_BUILDING"]
    link_flags = library_linkage(name, _EXPORTS)
    return build_library(name, files, targets, flags=flags, link_flags=link_flags)


def _replace(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Whole or not at all, and as a new file, since a running program may have the old one."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
