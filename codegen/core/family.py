"""The base class of op families."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from codegen.core.kernel import Kernel
from codegen.core.signature import Op
from codegen.core.target import Target


class Family:
    """Related ops, declared as class attributes. Their C++ is in `include/voxelops/<name>/`."""

    kernels: ClassVar[Sequence[type[Kernel]]] = ()
    cuda_units: ClassVar[Sequence[str]] = ()
    """Headers of the family that hold no op, and are each compiled once for CUDA."""

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.ops = [member for member in vars(type(self)).values() if isinstance(member, Op)]

    def emitted(self, target: Target) -> Mapping[str, str]:
        """Code that varies with Python values, for `#include <vx/<name>/<key>.h>`."""
        return {}
