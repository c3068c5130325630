"""Points to voxels: number the voxels by first appearance, then fill them."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.signature import INTEGERS, REALS, Constant
from codegen.voxels import cpu, cuda

_DIMENSIONS = Constant("shape.size", (1, 2, 3, 4))
_GRID = "Floats low, Floats size, Ints shape"


class Voxels(Family):
    def includes(self) -> Sequence[str]:
        reductions = "cpu/primitives.h" if self.target.is_cpu else "cuda/groups.h"
        return ("voxelops/grid.h", f"voxelops/{reductions}")

    def helpers(self) -> Sequence[str]:
        return (_STORE_MEAN, cpu.AVERAGE) if self.target.is_cpu else (_STORE_MEAN,)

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
              for_each(ctx, cloud_ends[cloud] - begin, VX_LAMBDA(int64_t j) {
                int32_t cell[D];
                const bool inside = grid.locate(points + (begin + j) * columns, cell);
                K key = layout.field(0, K(cloud));
                for (int axis = 0; axis < D; ++axis) key |= layout.field(axis + 1, cell[axis]);
                keys[begin + j] = inside ? key : layout.absent;
              });
            }

            int32_t* first = ctx.scratch<int32_t>(2 * n + 1 + clouds + 1);
            int32_t* rank = first + n;
            int32_t* voxels_before = rank + n + 1;
            first_occurrence(ctx, keys, n, first);
            exclusive_scan(ctx, n, VX_LAMBDA(int64_t i) -> int32_t {
              return (first[i] == i) & (keys[i] != layout.absent);
            }, rank);

            fill_bytes(ctx, voxels_before, 0, sizeof(int32_t));
            for (int64_t cloud = 0, begin = 0; cloud < clouds; begin = cloud_ends[cloud++]) {
              const int64_t end = cloud_ends[cloud];
              for_each(ctx, 1, VX_LAMBDA(int64_t) {
                const int64_t kept = lesser<int64_t>(rank[end] - rank[begin], max_voxels);
                voxels_before[cloud + 1] = voxels_before[cloud] + int32_t(kept);
              });
              for_each(ctx, end - begin, VX_LAMBDA(int64_t j) {
                const int64_t i = begin + j, number = rank[first[i]] - rank[begin];
                const int64_t kept = (keys[i] != layout.absent) & (number < max_voxels);
                const int64_t voxel = (voxels_before[cloud] + number) | (kept - 1);
                point_voxel[i] = voxel;
                // A voxel's points all store the same key; dropped points use the spare row.
                voxel_keys[lesser<uint64_t>(voxel, n)] = keys[i];
              });
            }
            return read(ctx, voxels_before + clouds, 1)[0];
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

        `point_slot` gets each point's place in its voxel, or -1 if it was not kept.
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
