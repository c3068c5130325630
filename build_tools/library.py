"""Builds `libvoxelops`, and installs it with its header and its CMake package."""

import re
from collections.abc import Sequence
from pathlib import Path

from build_tools import BUILD, ROOT, write_if_changed
from build_tools.compile import build_library
from codegen import FAMILIES
from codegen.bindings import c
from codegen.core.target import Target

SONAME = "libvoxelops.so.1"
_EXPORTS = "VOXELOPS_1 { global: voxelops_*; local: *; };\n"


def version() -> str:
    """Read as text, since the package cannot be imported before it is built."""
    source = (ROOT / "voxelops" / "_runtime" / "info.py").read_text()
    return str(re.findall(r'^__version__ = "(.+)"', source, re.MULTILINE)[0])


def header() -> str:
    fixed = ROOT / "include" / "voxelops" / "bindings" / "c_types.h"
    return fixed.read_text() + c.declarations(FAMILIES)


def install_library(targets: Sequence[Target], prefix: Path) -> None:
    for folder in ("include", "lib/cmake/voxelops"):  # a bad prefix fails before the long part
        (prefix / folder).mkdir(parents=True, exist_ok=True)
    _replace(prefix / "lib" / SONAME, _build(targets).read_bytes(), 0o755)
    (link := prefix / "lib" / "libvoxelops.so").unlink(missing_ok=True)
    link.symlink_to(SONAME)
    _replace(prefix / "include" / "voxelops.h", header().encode())
    settings = {"SONAME": SONAME, "VERSION": version(), "HAS_CUDA": str(len(targets) > 1).upper()}
    for template in (ROOT / "build_tools" / "cmake").glob("*.cmake"):
        text = re.sub(r"@(\w+)@", lambda found: settings[found[1]], template.read_text())
        _replace(prefix / "lib" / "cmake" / "voxelops" / template.name, text.encode())


def _build(targets: Sequence[Target]) -> Path:
    devices = [target.device for target in targets]
    files = {"voxelops.h": header(), "bindings/c/library.cc": c.source(FAMILIES, devices)}
    write_if_changed(exports := BUILD / "libvoxelops.map", _EXPORTS.encode())
    # OpenMP's threads outlive a `dlclose`, so the code that they run has to stay.
    options = [f"-soname={SONAME}", f"--version-script={exports}", "--no-undefined", "-znodelete"]
    link_flags = [word for option in options for word in ("-Xlinker", option)]
    flags = [f'-DVX_VERSION="{version()}"']
    return build_library(SONAME, files, targets, flags=flags, link_flags=link_flags)


def _replace(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Whole or not at all, and as a new file, since a running program may have the old one."""
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_bytes(content)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
