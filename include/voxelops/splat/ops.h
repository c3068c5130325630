// Points and their features spread into dense volumes, and the gradients of that.
#pragma once

#include <voxelops/core/device.h>
#include <vx/splat/declared.h>

#ifdef VX_CUDA
#include <voxelops/splat/cuda.h>
#else
#include <voxelops/splat/cpu.h>
#endif

namespace vx::VX_DEVICE::splat {

// Each of a point's eight corners is numbered like a row. The CPU numbers a plane's voxels, and a
// border round them, in 32 bits.
constexpr int64_t kMaxPoints = kMaxRows / 8, kMaxPlane = 1 << 29;

inline void validate_sizes(int64_t clouds, int64_t n, const Ints& shape) {
  require_range("shape", shape, 0, kMaxExtent);
  require(clouds * n <= kMaxPoints, "points may hold at most ", Grouped{kMaxPoints},
          " in all, got ", Grouped{clouds * n});
  Ints extents{};
  for (const int64_t extent : ints(clouds, shape)) extents.append(greater<int64_t>(extent, 1));
  require(product(extents) <= kMaxRows && shape[1] * shape[2] <= kMaxPlane,
          "shape may give at most ", Grouped{kMaxRows}, " voxels in all and ", Grouped{kMaxPlane},
          " in a plane, got ", clouds, " volumes of ", shape);
}

// The sizes as int32. With `check`, those outside the shape raise; kernels clamp them anyway.
template <class I>
const int32_t* narrow_sizes(Context& ctx, In<I> sizes, Ints shape, bool check) {
  if (!sizes) return nullptr;
  int32_t* narrow = ctx.scratch<int32_t>(sizes.numel() + 1);
  int32_t* first = narrow + sizes.numel();
  for_each(ctx, 1, VX_LAMBDA(int64_t) { *first = INT32_MAX; });
  for_each(
      ctx, sizes.numel(), VX_LAMBDA(int64_t i) {
        narrow[i] = int32_t(sizes[i]);
        if (!within(sizes[i], shape[int(i % 3)] + 1)) atomic_min(first, int32_t(i / 3));
      });
  if (const int64_t cloud = check ? read(ctx, first, 1)[0] : INT32_MAX; cloud != INT32_MAX) {
    fail(Fault::value, "grid_sizes must be from 0 to shape ", shape, ", got ",
         Listed{read(ctx, sizes + 3 * cloud, 3)});
  }
  return narrow;
}

template <class T, class Op>
Splat<T> splat_of(Context& ctx, const Op& op, const Ints& shape, bool check) {
  return {op.points,
          reinterpret_cast<const uint8_t*>(op.mask.data),
          narrow_sizes(ctx, op.grid_sizes, shape, check),
          shape[0],
          shape[1],
          shape[2],
          op.nearest,
          op.align_corners};
}

template <class T, class I>
void validate(const SplatOp<T, I>& op) {
  validate_sizes(op.b, op.n, op.shape);
}

template <class T, class I>
void splat(Context& ctx, const SplatOp<T, I>& op) {
  const Splat<T> rule = splat_of<T>(ctx, op, op.shape, true);
  const Out<T> volumes = op.volumes(ctx), densities = op.densities(ctx);
  if (densities.numel()) spread<T>(ctx, rule, op.features, op.floor, volumes, densities);
}

template <class T>
void pull_back(Context& ctx, Splat<T> splat, In<T> features, const T* volumes, const T* densities,
               T* grad_points, T* grad_features) {
  const bool nearest = splat.nearest;
  const int64_t clouds = features.dim(0), n = features.dim(1), channels = features.dim(2);
  const int64_t voxels = splat.voxels();
  for_each(
      ctx, clouds * n,
      VX_LAMBDA(int64_t i) {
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
      },
      512);
}

template <class T, class I>
void validate(const SplatGradientsOp<T, I>& op) {
  validate_sizes(op.b, op.n, ints(op.z, op.y, op.x));
}

template <class T, class I>
void splat_gradients(Context& ctx, const SplatGradientsOp<T, I>& op) {
  pull_back<T>(ctx, splat_of<T>(ctx, op, ints(op.z, op.y, op.x), false), op.features, op.volumes,
               op.densities, op.grad_points(ctx), op.grad_features(ctx));
}

}  // namespace vx::VX_DEVICE::splat
