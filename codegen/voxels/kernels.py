"""The voxelizer's kernels, in the order in which `voxels/cuda.h` launches them."""

from collections.abc import Iterator

from codegen.core.kernel import Kernel, Loop, every
from codegen.core.rows import Reduction
from codegen.core.types import AXES, KEYS, REALS


class LocatePoints(Loop):
    variants = every(T=REALS.values(), D=AXES)
    includes = ("voxels/cuda_parts.h",)
    arguments = "Grid<T, D> grid, const T* points, int64_t columns, Ragged clouds, int32_t* coords"

    def body(self) -> Iterator[str]:
        yield """
            if (i < clouds.parts) assert_offsets(clouds.sound(i));
            if (i >= clouds.rows) return;
            const int32_t cloud = int32_t(clouds.part_of(i));
            grid.write_row(points + i * columns, cloud, coords + i * (D + 1));
        """


class BoundPoints(Kernel):
    """Each block writes a row of lows and a row of highs of its finite points."""

    variants = every(T=REALS.values())
    arguments = "const T* points, int64_t n, int64_t columns, int axes, T* bounds"

    def body(self) -> Iterator[str]:
        yield f"constexpr int kThreads = {self.threads};"
        # The highs are negated, so that all are minima.
        yield """
            __shared__ T by_warp[kThreads / 32][2 * kMostAxes];
            T least[2 * kMostAxes];
            VX_UNROLL
            for (int at = 0; at < 2 * kMostAxes; ++at) least[at] = T(INFINITY);
            const int64_t stride = int64_t(gridDim.x) * kThreads;
            for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < n; i += stride) {
              T point[kMostAxes];
              VX_UNROLL
              for (int a = 0; a < kMostAxes; ++a) point[a] = a < axes ? points[i * columns + a] : 0;
              if (!is_finite(point, kMostAxes)) continue;
              VX_UNROLL
              for (int a = 0; a < kMostAxes; ++a) {
                least[a] = lesser(least[a], point[a]);
                least[kMostAxes + a] = lesser(least[kMostAxes + a], -point[a]);
              }
            }
            VX_UNROLL
            for (int at = 0; at < 2 * kMostAxes; ++at) {
              for (int step = 16; step > 0; step /= 2) {
                least[at] = lesser(least[at], __shfl_xor_sync(kAllLanes, least[at], step));
              }
              if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32][at] = least[at];
            }
            __syncthreads();
            if (threadIdx.x >= 2 * axes) return;
            const int high = threadIdx.x / axes, at = high * kMostAxes + threadIdx.x % axes;
            T bound = by_warp[0][at];
            for (int w = 1; w < kThreads / 32; ++w) bound = lesser(bound, by_warp[w][at]);
            bounds[blockIdx.x * 2 * axes + threadIdx.x] = (high ? -bound : bound) + T(0);
        """


class ClaimCells(Loop):
    """Each point's slot in the set of cells, and each slot's first point."""

    variants = every(T=REALS.values(), K=KEYS, D=AXES)
    index = "int32_t"
    arguments = """Quantizer<T, K, D> quantizer, const T* points, int64_t columns, Ragged clouds,
        KeySet<K> cells, uint32_t* slot_of, uint32_t* firsts"""

    def body(self) -> Iterator[str]:
        yield """
            const K key = quantizer(points + i * columns, K(clouds.part_of(i)));
            const uint32_t slot = key == quantizer.layout.absent ? kNone : cells.claim(key).slot;
            slot_of[i] = slot;
            if (slot != kNone) atomicMin(firsts + slot, uint32_t(i));
        """


class MarkFirstPoints(Loop):
    """The flags whose scan numbers the voxels. It puts their total last."""

    index = "int32_t"
    arguments = "const uint32_t* slot_of, const uint32_t* firsts, int32_t* flags"

    def body(self) -> Iterator[str]:
        yield "flags[i] = i < n - 1 && slot_of[i] != kNone && firsts[slot_of[i]] == uint32_t(i);"


class CountVoxels(Kernel):
    """One warp writes the number of voxels before each cloud, then of all, or -1 for bad offsets.
    `rank` counts the voxels that begin before each point."""

    threads = 32
    arguments = """Ragged clouds, const int32_t* rank, int32_t max_voxels, bool asserts,
        int32_t* before"""

    def body(self) -> Iterator[str]:
        yield """
            const int lane = threadIdx.x;
            int32_t total = 0;
            bool sound = true;
            for (int64_t cloud = lane; cloud - lane < clouds.parts; cloud += 32) {
              const bool present = cloud < clouds.parts, usable = present && clouds.sound(cloud);
              sound &= __ballot_sync(kAllLanes, present != usable) == 0;
              int32_t own = 0;
              if (sound && usable) own = rank[clouds.end(cloud)] - rank[clouds.begin(cloud)];
              own = lesser(own, max_voxels);
              int32_t through = own;
              for (int step = 1; step < 32; step *= 2) {
                const int32_t below = __shfl_up_sync(kAllLanes, through, step);
                through += lane >= step ? below : 0;
              }
              if (present) before[cloud] = total + through - own;
              total += __shfl_sync(kAllLanes, through, 31);
            }
            if (lane == 0) before[clouds.parts] = sound ? total : -1;
            if (lane == 0 && asserts) assert_offsets(sound);
        """


class AssignVoxels(Loop):
    """Each point's voxel, and each voxel's cell.

    With `members`, points also compete for their voxel's slots. Each slot keeps the lesser of its
    point and the one arriving, and the greater moves on, which leaves the least points in order
    under any interleaving.
    """

    variants = every(K=KEYS, D=AXES)
    index = "int32_t"
    arguments = """VoxelNumbering numbering, KeySet<K> cells, KeyLayout<K, D> layout,
        int32_t max_points, int64_t* point_voxel, int32_t* point_slot, int32_t* coords,
        uint32_t* members"""

    def body(self) -> Iterator[str]:
        yield """
            const uint32_t slot = numbering.slot_of[i];
            const int64_t voxel = slot == kNone ? -1 : numbering.voxel_of(i, slot);
            point_voxel[i] = voxel;
            if (point_slot) point_slot[i] = -1;
            if (voxel < 0) return;
            uint32_t point = i;
            if (numbering.firsts[slot] == point) {
              layout.unpack(cells[slot], coords + voxel * (D + 1));
            }
            if (!members) return;
            uint32_t* own = members + voxel * max_points;
            #pragma unroll 1
            for (int32_t place = 0; place < max_points && point != kNone; ++place) {
              point = greater(point, atomicMin(own + place, point));
            }
        """


class GatherPoints(Loop):
    """Copies `WIDTH` words of a voxel's slot, or writes zeros. The last point gives the count."""

    variants = every(WIDTH=(1, 2, 4))
    index = "uint64_t"
    arguments = """const uint32_t* points, Divider<uint64_t> packs, Divider<uint64_t> slots,
        const uint32_t* members, uint32_t* features, VoxelBooks books"""

    def body(self) -> Iterator[str]:
        yield """
            uint64_t row = i;
            const uint64_t pack = packs.take(row);
            const uint32_t point = members[row];
            const uint64_t first = (point * packs.value + pack) * WIDTH;
            Pack<uint32_t, WIDTH> words{};
            if (point != kNone) words = load_pack<WIDTH>(points + first);
            words.store(features + i * WIDTH);
            if (pack > 0) return;

            uint64_t voxel = row;
            const int32_t slot = int32_t(slots.take(voxel)), next = slot + 1;
            if (point == kNone) return slot == 0 ? books.close(voxel, 0) : void();
            if (books.point_slot) books.point_slot[point] = slot;
            const bool last = next == int32_t(slots.value) || members[row + 1] == kNone;
            if (last) books.counts[voxel] = next;
        """


class AveragePoints(Loop):
    """One channel of a voxel's mean."""

    variants = every(T=REALS.values())
    index = "uint64_t"
    arguments = """const T* points, Divider<uint64_t> columns, int32_t max_points,
        const uint32_t* members, bool dense, Out<T> features, VoxelBooks books"""

    def body(self) -> Iterator[str]:
        yield """
            uint64_t voxel = i;
            const uint64_t c = columns.take(voxel);
            const uint32_t* own = members + voxel * max_points;
            double sum = 0;
            int32_t count = 0;
            #pragma unroll 1
            for (; count < max_points && own[count] != kNone; ++count) {
              sum += points[own[count] * columns.value + c];
              if (c == 0 && books.point_slot) books.point_slot[own[count]] = count;
            }
            if (c == 0) books.close(voxel, count);
            if (dense) return store_mean(features, true, voxel, c, sum, count);
            features[i] = T(sum / greater(count, 1));
        """


class PlaceSorted(Loop):
    """Element `i` counts a voxel, and places the point at that position of the sorted order."""

    variants = every(T=REALS.values())
    arguments = "VoxelJob<T> job, Groups groups, T* features, VoxelBooks books"

    def body(self) -> Iterator[str]:
        yield """
            if (i < groups.count) {
              const int32_t size = groups.starts[i + 1] - groups.starts[i];
              books.close(i, lesser(size, int32_t(job.max_points)));
            }
            if (i >= groups.items) return;
            const int64_t point = groups.order[i], voxel = groups.group_at[i];
            const int64_t slot = i - groups.starts[voxel], columns = job.points.dim(1);
            if (voxel == groups.count || slot >= job.max_points) return;
            if (books.point_slot) books.point_slot[point] = int32_t(slot);
            if (!job.dense) return;
            T* row = features + (voxel * job.max_points + slot) * columns;
            for (int64_t c = 0; c < columns; ++c) row[c] = job.points[point * columns + c];
        """


class AverageSorted(Reduction):
    variants = every(T=REALS.values())
    arguments = "VoxelJob<T> job, Out<T> features, const int32_t* counts"
    total = "double"
    term = "job.point_slot[item] < 0 ? 0.0 : job.points[item * channels + first]"

    def store(self) -> Iterator[str]:
        yield "store_mean(features, job.dense, row, first, totals[0], counts[row]);"


KERNELS = (
    LocatePoints,
    BoundPoints,
    ClaimCells,
    MarkFirstPoints,
    CountVoxels,
    AssignVoxels,
    GatherPoints,
    AveragePoints,
    PlaceSorted,
    AverageSorted,
)
