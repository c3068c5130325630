"""Sparse convolution. Weights have `shape` (K, groups, input channels, output channels)."""

from collections.abc import Sequence

from codegen.conv import cpu, cuda
from codegen.family import Family, op
from codegen.signature import FLOATS

_LINKS = "In<int32_t> table, In<int64_t> plan, bool tf32"


class Convolution(Family):
    """A plan is a table rearranged for one target's kernels, and made once for each map."""

    def includes(self) -> Sequence[str]:
        if self.target.is_cpu:
            return ("voxelops/cpu/microkernel.h", "numeric")
        return ("voxelops/cuda/gemm.h", "voxelops/cuda/primitives.h", "voxelops/partials.h")

    def helpers(self) -> Sequence[str]:
        return cpu.HELPERS if self.target.is_cpu else cuda.HELPERS

    @op("In<int32_t> table, int64_t inputs -> int64_t")
    def plan_size(self) -> str:
        return cpu.PLAN_SIZE if self.target.is_cpu else cuda.PLAN_SIZE

    @op("In<int32_t> table, int64_t inputs, Out<int64_t> plan")
    def make_plan(self) -> str:
        """Entries that are not rows below `inputs` are left out."""
        return cpu.PLAN if self.target.is_cpu else cuda.PLAN

    @op(
        f"In<T> features, In<T> weight, Ints shape, Ints strides, In<T> bias?,{_LINKS}, Out<T> out",
        T=FLOATS,
    )
    def convolve(self) -> str:
        return cpu.CONVOLVE if self.target.is_cpu else cuda.CONVOLVE

    @op(f"In<T> features, In<T> grad, Ints shape, {_LINKS}, Out<T> out", T=FLOATS)
    def weight_gradient(self) -> str:
        return cpu.WEIGHT_GRADIENT if self.target.is_cpu else cuda.WEIGHT_GRADIENT
