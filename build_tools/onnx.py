"""Links the ops into the library that ONNX Runtime loads."""

from collections.abc import Sequence
from pathlib import Path

from build_tools import write_if_changed
from build_tools.compile import build_library
from build_tools.toolchain import library_linkage, system
from codegen import FAMILIES
from codegen.bindings import onnx
from codegen.core.target import Target


def build_operators(targets: Sequence[Target]) -> Path:
    name = f"libvoxelops_onnx{system().value}"
    files = {"bindings/onnx/operators.cc": onnx.source(FAMILIES, targets)}
    link_flags = library_linkage(name, "{ global: RegisterCustomOps; local: *; };")
    return build_library(name, files, targets, link_flags=link_flags)


def install_operators(targets: Sequence[Target], package: Path) -> None:
    built = build_operators(targets)
    path = package / "onnx" / built.name
    path.unlink(missing_ok=True)  # a running process may have the old one mapped
    write_if_changed(path, built.read_bytes())
