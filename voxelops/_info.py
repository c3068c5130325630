"""What this build holds, and what it uses here."""

from typing import Any

from voxelops import _native

__version__ = "0.1.0"


def build_info() -> dict[str, Any]:
    """The targets built, their CUDA architectures, the instruction set in use and the threads."""
    cuda = _native.has_cuda()
    return {
        "version": __version__,
        "targets": ["cpu", "cuda"] if cuda else ["cpu"],
        "cuda_architectures": _native.module_for("cuda").architectures.split() if cuda else [],
        "instruction_set": _native.cpu.active_isa(),
        "instruction_sets": _native.cpu.supported_isas(),
        "openmp": _native.cpu.openmp,
        "threads": _native.threads(),
    }
