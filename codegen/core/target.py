"""What the generator writes code for."""

import enum


class Target(enum.Enum):
    """Each target becomes one extension module, and all have the same ops."""

    CPU = "cpu"
    CUDA = "cuda"

    @property
    def is_cpu(self) -> bool:
        return self is Target.CPU

    @property
    def device(self) -> str:
        """The C++ namespace, and the folder of `include/voxelops` with its loops."""
        return self.value

    @property
    def module(self) -> str:
        return f"_{self.value}"

    @property
    def suffix(self) -> str:
        return ".cu" if self is Target.CUDA else ".cc"
