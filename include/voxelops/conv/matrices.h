// A weight as a matrix for each offset and group, and the problems that both devices solve.
#pragma once

#include <voxelops/conv/epilogue.h>
#include <vx/conv/declared.h>

#include <utility>

namespace vx {

struct Matrices {
  int64_t volume, groups, depth, columns;  // `depth` input channels give `columns` output channels
  int64_t origin = 0, by_offset, by_group, by_input, by_output;

  template <class Op>
  explicit Matrices(const Op& op) : Matrices(op, op.flipped) {}

  template <class Op>
  Matrices(const Op& op, bool flipped)
      : volume(op.k), groups(op.groups), depth(op.c / groups), columns(op.channels / groups) {
    // The axes of each `Layout`, slowest first.
    constexpr const char* kOrders[] = {"goik", "giok", "goki", "giko", "kgio", "kgoi"};
    int64_t step = 1;
    for (int axis = 3; axis >= 0; --axis) {
      switch (kOrders[int(op.layout)][axis]) {
        case 'k':
          by_offset = std::exchange(step, step * volume);
          break;
        case 'g':
          by_group = std::exchange(step, step * groups);
          break;
        case 'i':
          by_input = std::exchange(step, step * depth);
          break;
        default:
          by_output = std::exchange(step, step * columns);
      }
    }
    if (!flipped) return;
    origin = (volume - 1) * by_offset;
    by_offset = -by_offset;
  }

  VX_FN int64_t at(int64_t k, int64_t group, int64_t input, int64_t output) const {
    return origin + k * by_offset + group * by_group + input * by_input + output * by_output;
  }
  VX_FN int64_t size() const { return volume * groups * depth * columns; }
  bool depthwise() const { return groups > 1 && depth == 1 && columns == 1; }
};

template <class Op>
void validate_matrices(const Op& op, int64_t entries) {
  require_range("channels", op.channels, 0, kMaxRows);
  require_range("groups", op.groups, 1, kMaxRows);
  require(op.c % op.groups == 0 && op.channels % op.groups == 0, "groups must divide both ", op.c,
          " and ", op.channels, " channels, got ", op.groups);
  const Ints needed = ints(op.k, op.c / op.groups, op.channels);
  require(entries == product(needed), "weight must have an entry for each of ", needed,
          " offsets, input channels and output channels, got ", entries);
}

template <class T>
struct Convolution {
  In<T> features;
  const T *weight, *bias;
  Matrices matrices;
  In<int32_t> table;
  bool tf32;
  Out<T> out;
  Moments<Wide<T>>* moments = nullptr;  // which a kernel that can gather them allocates and fills
};

// T is a float type or int8. No size is zero.
template <class T>
struct FrozenConvolution {
  In<T> features;
  const T* weight;
  Matrices matrices;
  In<int32_t> table;
  bool tf32;
  Epilogue<Wide<T>> epilogue;
  bool constant = false;  // whether the packed weight may be kept with `ctx.remember`
};

template <class T>
struct WeightGradient {
  In<T> features, grad;
  Matrices matrices;
  In<int32_t> table;
  bool tf32;
  T* out;
};

}  // namespace vx
