"""The base class of op families."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from codegen.core.kernel import Kernel
from codegen.core.signature import Op
from codegen.core.target import Target
from codegen.public import PUBLIC, RETIRED


class Family:
    """Related ops, declared as class attributes. Their C++ is in `include/voxelops/<name>/`."""

    kernels: ClassVar[Sequence[type[Kernel]]] = ()
    cuda_units: ClassVar[Sequence[str]] = ()
    """Headers of the family that hold no op, and are each compiled once for CUDA."""

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.declared = [member for member in vars(type(self)).values() if isinstance(member, Op)]
        # Those of the Python package, and those of the C library and the ONNX operator set.
        self.ops = [op for op in self.declared if op.name not in RETIRED]
        self.public = [op for op in self.declared if op.name in PUBLIC]

    def emitted(self, target: Target) -> Mapping[str, str]:
        """Code that varies with Python values, for `#include <vx/<name>/<key>.h>`."""
        return {}
