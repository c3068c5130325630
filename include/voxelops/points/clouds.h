// A batch of clouds, dense or ragged, in the one form that the kernels take.
#pragma once

#include <voxelops/core/device.h>

namespace vx {

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// Rows in consecutive parts. Unlike a caller's offsets, `starts` can be trusted.
struct Parts {
  const int32_t* starts;
  int64_t count, rows;
  bool local;  // whether results count rows from the start of their part

  VX_FN int32_t begin(int64_t part) const { return starts[part]; }
  VX_FN int32_t end(int64_t part) const { return starts[part + 1]; }
  VX_FN int32_t base(int64_t part) const { return local ? starts[part] : 0; }
  VX_FN int64_t part_of(int64_t row) const {
    return lower_bound(starts + 1, count - 1, int32_t(row + 1));
  }
};

template <class T>
struct Point {
  T x, y, z;

  VX_FN bool is_finite() const { return (x - x) + (y - y) + (z - z) == 0; }
};

template <class T>
struct Clouds : Parts {
  const T* values;
  int64_t columns;

  // The first three columns, with zeros for those that are not there.
  VX_FN Point<T> point(int64_t row) const {
    const T* at = values + row * columns;
    return {at[0], columns > 1 ? at[1] : T(0), columns > 2 ? at[2] : T(0)};
  }

  VX_FN bool is_finite(int64_t row) const {
    T total = 0;
    for (const T* at = values + row * columns; at < values + (row + 1) * columns; ++at) {
      total += *at - *at;
    }
    return total == 0;
  }
};

// An upright box around some points. Around none it is inside out, and infinitely far from all.
template <class T>
struct Extent {
  Point<T> low, high;

  static VX_FN Extent none() {
    constexpr T far = kInfinity<T>;
    return {{far, far, far}, {-far, -far, -far}};
  }

  VX_FN void include(const Extent& other) {
    low = {lesser(low.x, other.low.x), lesser(low.y, other.low.y), lesser(low.z, other.low.z)};
    high = {greater(high.x, other.high.x), greater(high.y, other.high.y),
            greater(high.z, other.high.z)};
  }

  // Rounding is monotonic, so no point inside has a smaller difference on any axis.
  VX_FN Point<T> gap(const Point<T>& from) const {
    return {greater(greater(low.x - from.x, from.x - high.x), T(0)),
            greater(greater(low.y - from.y, from.y - high.y), T(0)),
            greater(greater(low.z - from.z, from.z - high.z), T(0))};
  }
};

template <class T>
VX_FN Point<T> operator-(const Point<T>& a, const Point<T>& b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}

template <class T>
VX_FN T squared_length(const Point<T>& v) {
  return v.x * v.x + v.y * v.y + v.z * v.z;
}

// What the trees over some points depend on, but for where each cloud starts.
template <class T>
Ints forest_key(const Clouds<T>& clouds, int leaf) {
  constexpr int64_t kForest = -0x7ee;  // unlike the key of any other layout
  return ints(kForest, leaf, clouds.count, clouds.rows, clouds.columns);
}

// For rows [batches, n, ...] and their offsets, which have `bounds` entries, or 0 without any.
inline void validate_batch(const char* name, const char* offsets, int64_t batches, int64_t n,
                           int64_t bounds) {
  require_rows(name, product(ints(batches, n)));
  validate_offsets(offsets, bounds);
  require(!bounds || batches == 1, name, " must be a single list of rows to go with ", offsets,
          ", got ", batches);
}

}  // namespace vx

namespace vx::VX_DEVICE::points {

// Bad offsets raise on the CPU. CUDA would need a sync for that, and asserts.
inline Parts parts_of(Context& ctx, [[maybe_unused]] const char* name, In<int64_t> offsets,
                      int64_t batches, int64_t n) {
  const int64_t rows = batches * n;
  const Ragged given(offsets, rows);
  const int64_t count = offsets ? given.parts : batches;
  int32_t* starts = ctx.scratch<int32_t>(count + 1);
  if (!offsets) {
    for_each(ctx, count + 1, VX_LAMBDA(int64_t part) { starts[part] = int32_t(part * n); });
    return {starts, count, rows, true};
  }
#ifndef VX_CUDA
  given.check(name);
#endif
  for_each(
      ctx, count + 1, VX_LAMBDA(int64_t part) {
#ifdef VX_CUDA
        if (part < count) assert_offsets(given.sound(part));
#endif
        starts[part] = int32_t(given.begin(part));
      });
  return {starts, count, rows, false};
}

template <class T>
Clouds<T> clouds_of(Context& ctx, const char* name, In<int64_t> offsets, In<T> rows) {
  return {parts_of(ctx, name, offsets, rows.dim(0), rows.dim(1)), rows, rows.dim(2)};
}

}  // namespace vx::VX_DEVICE::points
