"""Links the ops into the library that ONNX Runtime loads."""

import sys
from collections.abc import Sequence
from pathlib import Path

from build_tools import BUILD, write_if_changed
from build_tools.compile import build_library
from codegen import FAMILIES
from codegen.bindings import onnx
from codegen.core.target import Target

NAME = "libvoxelops_onnx" + {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def build_operators(targets: Sequence[Target]) -> Path:
    options = []
    if sys.platform == "linux":
        write_if_changed(
            exports := BUILD / "onnx.map", b"{ global: RegisterCustomOps; local: *; };"
        )
        # A session's outputs and errors may outlive its hold on the library.
        options = [f"--version-script={exports}", "--no-undefined", "-znodelete"]
    files = {"bindings/onnx/operators.cc": onnx.source(FAMILIES, targets)}
    link_flags = [word for option in options for word in ("-Xlinker", option)]
    return build_library(NAME, files, targets, link_flags=link_flags)


def install_operators(targets: Sequence[Target], package: Path) -> None:
    content, path = build_operators(targets).read_bytes(), package / "onnx" / NAME
    path.unlink(missing_ok=True)  # a running process may have the old one mapped
    write_if_changed(path, content)
