// A job of farthest point sampling, for both devices.
//
// Each point has a gap: its distance from the samples so far, infinite at first. The next sample is
// the point of the widest gap. One that is taken, or not finite, has the gap kSpent.
#pragma once

#include <voxelops/points/probes.h>

namespace vx {

template <class T>
constexpr T kSpent = -kInfinity<T>;

template <class T>
struct Sampling {
  Clouds<T> clouds;
  bool matrix;  // whether a point's row holds its distances to the points of its cloud
  Parts places;
  const int64_t* starts;
  const int32_t* ranks;
  int64_t* rows;
  T* gaps;

  // Of two points with equal gaps, the one with the lower of these is taken.
  VX_FN int64_t turn(int32_t row) const {
    return (ranks ? ranks[row] : 0) * (int64_t(1) << 32) + row;
  }

  VX_FN bool is_usable(int32_t row) const { return matrix || clouds.is_finite(row); }

  // The row to begin with, or -1 if the cloud has no such point.
  VX_FN int32_t start(int64_t cloud) const {
    const int64_t at = starts ? starts[cloud] : 0, begin = clouds.begin(cloud);
    return within(at, clouds.end(cloud) - begin) && is_usable(int32_t(begin + at))
               ? int32_t(begin + at)
               : -1;
  }

  VX_FN void store(int64_t cloud, int64_t place, int32_t row, T gap) const {
    rows[place] = gap > kSpent<T> ? row - clouds.base(cloud) : -1;
    gaps[place] = !(gap > kSpent<T>) ? T(0) : matrix ? gap : std::sqrt(gap);
  }
};

// A gap after a sample at this distance. NaN changes nothing, and no distance makes it kSpent.
template <class T>
VX_FN T narrowed(T gap, T distance) {
  return lesser(gap, greater(distance, std::numeric_limits<T>::lowest()));
}

}  // namespace vx
