"""What this build holds, and what it uses here."""

from typing import Any

from voxelops._runtime import extensions, native

__version__ = "0.4.0"


def build_info() -> dict[str, Any]:
    """The targets built, their CUDA architectures, the instruction set in use and the threads."""
    cuda = extensions.has_cuda()
    return {
        "version": __version__,
        "targets": ["cpu", "cuda"] if cuda else ["cpu"],
        "cuda_architectures": native.module_for("cuda").architectures.split() if cuda else [],
        "instruction_set": extensions.cpu.active_isa(),
        "instruction_sets": extensions.cpu.supported_isas(),
        "openmp": extensions.cpu.openmp,
        "threads": native.threads(),
    }
