"""The sum of `splat/cuda.h`."""

from collections.abc import Iterator

from codegen.core.kernel import every
from codegen.core.rows import Reduction
from codegen.core.types import REALS


class SumCorners(Reduction):
    """Items are the points' corners, and `sorted` has their voxels. The last channel is density."""

    variants = every(T=REALS.values())
    arguments = """const T* features, const T* weights, int corner_bits, const int32_t* sorted,
        Divider<uint32_t> voxels, T* volumes, T* densities"""
    term = "weights[item] * value"

    def load(self) -> Iterator[str]:
        yield """
            const uint64_t columns = channels - 1;
            const T value = first < columns ? features[(item >> corner_bits) * columns + first] : 1;
        """

    def store(self) -> Iterator[str]:
        yield """
            if (end == groups.starts[row]) return;
            uint32_t cloud = sorted[end - 1];
            if (first == channels - 1) return void(densities[cloud] = totals[0]);
            const uint32_t voxel = voxels.take(cloud);
            volumes[(cloud * (channels - 1) + first) * voxels.value + voxel] = totals[0];
        """


KERNELS = (SumCorners,)
