// What non-maximum suppression means, for every target.
#pragma once

#include <voxelops/boxes/overlap.h>

namespace vx {

// Ascends as the score falls. NaN comes last, and the two zeros tie.
template <class T>
VX_FN int64_t rank_key(T score) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kMagnitude = Bits(-1) >> 1;
  const Bits bits = bit_cast<Bits>(score + T(0));
  return int64_t(score != score ? Bits(-1) : bits > kMagnitude ? bits : kMagnitude - bits);
}

// Boxes in the order in which they are decided: by group, then by falling score.
template <class T, int C>
struct Contest {
  int64_t n;
  const T* boxes;
  const int32_t* rows;    // each position's row in `boxes`
  const int64_t* groups;  // each position's group; null for a single group
  T threshold;
  int64_t max_keep;  // a group may stop after keeping this many, since the rest rank too low

  VX_FN Box<T, C> box(int64_t at) const { return Box<T, C>::load(boxes + int64_t(rows[at]) * C); }
  VX_FN int64_t group(int64_t at) const { return groups ? groups[at] : 0; }

  // Boxes whose reaches are apart cannot suppress one another.
  VX_FN Bounds<T> reach(int64_t at) const {
    const Box<T, C> own = box(at);
    if (own.poison() != 0 || threshold >= 1) return Bounds<T>::nowhere();
    if (threshold < 0) return Bounds<T>::everywhere();
    return own.solid() ? bounds_of(own) : Bounds<T>::nowhere();
  }
};

}  // namespace vx
