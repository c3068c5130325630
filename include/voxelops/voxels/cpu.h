// Voxels on the CPU: keys from the points, numbers from the keys, and then the results.
#pragma once

#include <voxelops/voxels/cpu_fill.h>
#include <voxelops/voxels/job.h>

namespace vx::cpu::voxels {

constexpr bool kMeansNeedSlots = false;

template <class T, int D>
void locate(Context& ctx, Grid<T, D> grid, In<T> points, Ragged clouds, int32_t* coords) {
  const T* rows = points;
  const int64_t columns = points.dim(1);
  for_each_row(ctx, clouds, "offsets", [=](int64_t i, int32_t cloud) {
    grid.write_row(rows + i * columns, cloud, coords + i * (D + 1));
  });
}

// A row of lows and a row of highs of the finite points in [begin, end). Adding 0 settles its sign.
template <class T, class Columns, class Axes>
VX_FN void bound_range(const T* points, int64_t begin, int64_t end, Columns columns, Axes axes,
                       T* bounds) {
  // Each lane has bounds of its own, since no compiler may reorder a minimum of floats.
  constexpr int kLanes = 64;
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  T lows[kMostAxes][kLanes], highs[kMostAxes][kLanes];
  for (int axis = 0; axis < axes; ++axis) {
    std::fill_n(lows[axis], kLanes, kInfinity);
    std::fill_n(highs[axis], kLanes, -kInfinity);
  }
  for (int64_t base = begin; base < end; base += kLanes) {
    for (int64_t j = 0, size = lesser<int64_t>(kLanes, end - base); j < size; ++j) {
      const T* point = points + (base + j) * columns;
      const bool finite = is_finite(point, axes);
      for (int axis = 0; axis < axes; ++axis) {
        const T value = point[axis];
        lows[axis][j] = lesser(lows[axis][j], finite ? value : kInfinity);
        highs[axis][j] = greater(highs[axis][j], finite ? value : -kInfinity);
      }
    }
  }
  for (int axis = 0; axis < axes; ++axis) {
    bounds[axis] = *std::min_element(lows[axis], lows[axis] + kLanes) + T(0);
    bounds[axes + axis] = *std::max_element(highs[axis], highs[axis] + kLanes) + T(0);
  }
}

// The bounds of parts are points themselves, and those of a part without any are not finite.
template <class T>
void bound_points(Context& ctx, const T* points, int64_t n, int64_t columns, int64_t axes,
                  T* bounds) {
  const Split split(ctx, n, 4 * kGrain);
  T* parts = split.parts > 1 ? ctx.scratch<T>(split.parts * 2 * axes) : bounds;
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    simd([=, own = parts + part * 2 * axes](auto) {
      if (axes != 3) return bound_range(points, begin, end, columns, axes, own);
      with_constant<3, 4>(columns, [&](auto columns) {
        bound_range(points, begin, end, columns, std::integral_constant<int, 3>(), own);
      });
    });
  });
  if (split.parts > 1) bound_points(ctx, parts, 2 * split.parts, axes, axes, bounds);
}

template <class T, class K, int D>
void quantize(Context& ctx, Quantizer<T, K, D> quantizer, K cloud, const T* points, int64_t columns,
              int64_t n, K* keys) {
  const auto run = [&](auto columns) {
    const auto by = [&](auto rule) {
      for_each(ctx, n,
               [=](int64_t i) { keys[i] = quantizer.key(rule, points + i * columns, cloud); });
    };
    quantizer.in_float64 ? by(quantizer.grid64) : by(quantizer.grid);
  };
  // With a known width, whole rows are loaded and shuffled into vectors.
  if constexpr (D == 3 && std::is_same_v<T, float>) return with_constant<3, 4>(columns, run);
  run(columns);
}

template <class T, class K, int D>
void voxelize(Context& ctx, const VoxelJob<T>& job, Quantizer<T, K, D> quantizer, bool /*padded*/,
              const AllocateVoxels<T>& allocate) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1);
  const KeyLayout<K, D> layout = quantizer.layout;
  job.clouds.check("offsets");
  K* keys = ctx.scratch<K>(n);
  for (int64_t cloud = 0; cloud < job.clouds.parts; ++cloud) {
    const int64_t begin = job.clouds.begin(cloud);
    quantize(ctx, quantizer, K(cloud), job.points + begin * columns, columns,
             job.clouds.end(cloud) - begin, keys + begin);
  }
  const Numbering numbering =
      number_voxels(ctx, keys, layout.absent, job.clouds, job.max_voxels, job.point_voxel);
  const VoxelResults<T> out = allocate(numbering.voxels);
  for_each(ctx, numbering.voxels, [=, coords = out.coords.data](int64_t voxel) {
    // As `layout.unpack`, with a row as one vector.
    const K key = keys[numbering.openers[voxel]];
    _Pragma("omp simd") for (int axis = 0; axis <= D; ++axis) {
      coords[voxel * (D + 1) + axis] = int32_t(key >> layout.shift[axis] & layout.mask[axis]);
    }
  });
  fill(ctx, job, numbering, out);
}

}  // namespace vx::cpu::voxels
