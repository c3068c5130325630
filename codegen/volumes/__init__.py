"""Points and their features spread into dense volumes, and the gradients of that."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.signature import REALS
from codegen.volumes import cpu, cuda

_INPUTS = (
    "In<T> points, In<T> features, In<uint8_t> mask?, In<int32_t> grid_sizes?, bool nearest,"
    "bool align_corners"
)
_PREAMBLE = """
    const Splat<T> splat{points, mask, grid_sizes, densities.dim(2), densities.dim(3),
                         densities.dim(4), nearest, align_corners};
    const int64_t clouds = points.dim(0), n = points.dim(1), channels = features.dim(2);
"""

_GRADIENTS = """
    const int64_t voxels = splat.voxels();
    for_each(ctx, clouds * n, VX_LAMBDA(int64_t i) {
      const int64_t cloud = i / n;
      const Footprint<T> at = splat.footprint(cloud, i);
      int64_t places[8];
      T pulls[8];  // the gradient of each corner's weight
      VX_UNROLL
      for (int corner = 0; corner < 8; ++corner) {
        places[corner] = corner < splat.corners() ? splat.voxel(at, corner) : -1;
        pulls[corner] = places[corner] < 0 ? 0 : densities[cloud * voxels + places[corner]];
      }
      for (int64_t c = 0; c < channels; ++c) {
        const T* volume = volumes + (cloud * channels + c) * voxels;
        const T feature = features[i * channels + c];
        T sum = 0;
        VX_UNROLL
        for (int corner = 0; corner < 8; ++corner) {
          if (places[corner] < 0) continue;
          sum += volume[places[corner]] * at.weight(corner);
          pulls[corner] += volume[places[corner]] * feature;
        }
        grad_features[i * channels + c] = sum;
      }
      VX_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        T slope = 0;
        VX_UNROLL
        for (int corner = 0; corner < 8; ++corner) {
          const T across = at.factor(corner, (axis + 1) % 3) * at.factor(corner, (axis + 2) % 3);
          slope += (corner >> axis & 1 ? across : -across) * pulls[corner];
        }
        grad_points[3 * i + axis] = nearest ? 0 : slope * splat.axis(cloud, axis).scale * T(0.5);
      }
    }, 512);
"""


class Volumes(Family):
    def includes(self) -> Sequence[str]:
        if self.target.is_cpu:
            return ("voxelops/cpu/primitives.h", "voxelops/cpu/splat.h")
        return ("voxelops/cuda/groups.h", "voxelops/splat.h")

    @op(f"{_INPUTS}, double floor, Out<T> volumes, Out<T> densities", T=REALS)
    def splat_points(self) -> str:
        """A positive `floor` divides the volumes by the densities, or by itself where greater."""
        return _PREAMBLE + (cpu.SPLAT if self.target.is_cpu else cuda.SPLAT)

    @op(
        f"{_INPUTS}, In<T> volumes, In<T> densities, Out<T> grad_points, Out<T> grad_features",
        T=REALS,
    )
    def splat_gradients(self) -> str:
        """`volumes` and `densities` are the gradients of the undivided sums."""
        return _PREAMBLE + _GRADIENTS
