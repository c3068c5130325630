"""Loads the extension module of each device. CUDA's is loaded at the first CUDA tensor."""

import functools
import importlib
import importlib.util
from types import ModuleType


def has_cuda() -> bool:
    return importlib.util.find_spec("voxelops._cuda") is not None


@functools.cache
def load(device_type: str) -> ModuleType:
    if device_type not in ("cpu", "cuda"):
        raise ValueError(f"voxelops runs on cpu and cuda tensors, got one on {device_type}")
    if device_type == "cuda" and not has_cuda():
        raise ValueError(
            "got a CUDA tensor, but this build of voxelops is CPU-only. To rebuild, put nvcc "
            "on the PATH, unset VOXELOPS_CPU_ONLY, and run in the source folder: "
            "pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    return importlib.import_module(f"voxelops._{device_type}")


cpu = load("cpu")
cpu.active_isa()  # raises for a VOXELOPS_ISA that this processor lacks
