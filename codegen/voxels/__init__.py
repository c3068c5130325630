"""Points to voxels: number the voxels by first appearance, then fill them."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.signature import INTEGERS, REALS, Constant
from codegen.voxels import cpu, cuda

_DIMENSIONS = Constant("shape.size", (1, 2, 3, 4))
_GRID = "Floats low, Floats size, Ints shape"


class Voxels(Family):
    def includes(self) -> Sequence[str]:
        if self.target.is_cpu:
            return ("voxelops/grid.h", "voxelops/cpu/primitives.h")
        return ("voxelops/grid.h", "voxelops/cuda/groups.h")

    def helpers(self) -> Sequence[str]:
        return (_STORE_MEAN, *(cpu.HELPERS if self.target.is_cpu else cuda.HELPERS))

    @op(f"In<T> points, {_GRID}, int64_t batch, Out<int32_t> coords", T=REALS, D=_DIMENSIONS)
    def voxel_coords(self) -> str:
        return """
            const Grid<T, D> grid(low, size, shape);
            const int64_t columns = points.dim(1);
            for_each(ctx, points.dim(0), VX_LAMBDA(int64_t i) {
              int32_t row[D + 1] = {int32_t(batch)};
              const bool inside = grid.locate(points + i * columns, row + 1);
              for (int axis = 0; axis <= D; ++axis) {
                coords[i * (D + 1) + axis] = inside ? row[axis] : -1;
              }
            });
        """

    @op(
        f"In<T> points, HostInts cloud_ends, {_GRID}, Ints widths, int64_t max_voxels,"
        "Out<int64_t> point_voxel, Out<K> voxel_keys -> int64_t",
        T=REALS,
        K=INTEGERS,
        D=_DIMENSIONS,
    )
    def assign_voxels(self) -> str:
        """`voxel_keys` has a row for each point and a spare. Returns the number of voxels."""
        return """
            const Grid<T, D> grid(low, size, shape);
            const KeyLayout<K, D> layout(widths);
            const int64_t n = points.dim(0), columns = points.dim(1), clouds = cloud_ends.size();
            K* keys = ctx.scratch<K>(n);
            for (int64_t cloud = 0, begin = 0; cloud < clouds; begin = cloud_ends[cloud++]) {
              const Quantizer<T, K, D> quantizer{grid, layout, K(cloud)};
              quantize(ctx, quantizer, points + begin * columns, columns, cloud_ends[cloud] - begin,
                       keys + begin);
            }

            int32_t* first = ctx.scratch<int32_t>(n);
            first_occurrence(ctx, keys, n, first);
            return number_voxels<K>(ctx, keys, layout.absent, first, cloud_ends, max_voxels,
                                    point_voxel, voxel_keys);
        """

    @op(
        "In<K> keys, Ints widths, Out<int32_t> coords",
        K=INTEGERS,
        D=Constant("widths.size - 1", (1, 2, 3, 4)),
    )
    def unpack_keys(self) -> str:
        return """
            const KeyLayout<K, D> layout(widths);
            for_each(ctx, coords.dim(0), VX_LAMBDA(int64_t i) {
              layout.unpack(keys[i], coords + i * (D + 1));
            });
        """

    @op(
        "In<T> points, In<int64_t> point_voxel, int64_t max_points, bool dense, bool means,"
        "Out<T> features, Out<int32_t> counts, Out<int32_t> point_slot",
        T=REALS,
    )
    def fill_voxels(self) -> str:
        """Dense features are [M, max_points, C], padded with zeros or means; others are [M, C].

        `point_slot` gets each point's place in its voxel, or -1 if it was not kept. It may be
        empty unless there are means.
        """
        return cpu.FILL if self.target.is_cpu else cuda.FILL


_STORE_MEAN = """
    // Writes one channel's mean: into the voxel's unused slots, or as its only row.
    template <class T>
    VX_FN void store_mean(const Out<T>& features, bool dense, int64_t voxel, int64_t channel,
                          double sum, int32_t count) {
      const T mean = T(sum / count);
      const int64_t slots = dense ? features.dim(1) : 1, columns = features.dim(dense ? 2 : 1);
      for (int64_t slot = dense ? count : 0; slot < slots; ++slot) {
        features[(voxel * slots + slot) * columns + channel] = mean;
      }
    }
"""
