// Clouds sorted along a Hilbert curve, and a tree of extents over them with 32 children to a node.
#pragma once

#include <voxelops/points/clouds.h>
#include <voxelops/sort/curves.h>

namespace vx::cuda::points {

constexpr int kFan = 32, kFanBits = 5, kMaxLevels = 6;

// A point that is not finite has NaN for x.
template <class T>
struct alignas(16) Slot {
  Point<T> point;
  int32_t row;
};

// A slot or a node that an earlier launch wrote. The compiler would load each member apart, so
// those of floats, which have no padding, are read 16 bytes at a time.
template <template <class> class S, class T>
__device__ __forceinline__ S<T> load_whole(const S<T>* from) {
  if constexpr (std::is_same_v<T, float>) {
    constexpr int kPieces = sizeof(S<T>) / sizeof(uint4);
    struct {
      uint4 pieces[kPieces];
    } whole;
    VX_UNROLL
    for (int j = 0; j < kPieces; ++j)
      whole.pieces[j] = __ldg(reinterpret_cast<const uint4*>(from) + j);
    return bit_cast<S<T>>(whole);
  } else {
    return *from;
  }
}

// The least of the warp's values, for every lane. None is NaN.
template <class T>
__device__ __forceinline__ T warp_min(T value) {
  VX_UNROLL
  for (int flip = 16; flip > 0; flip /= 2) {
    value = lesser(value, __shfl_xor_sync(kAllLanes, value, flip));
  }
  return value;
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ uint32_t warp_min(uint32_t value) {
  return __reduce_min_sync(kAllLanes, value);
}

// With a negative number's other bits flipped, floats have the order of integers.
__device__ __forceinline__ float warp_min(float value) {
  const auto ordered = [](int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  return __int_as_float(ordered(__reduce_min_sync(kAllLanes, ordered(__float_as_int(value)))));
}
#endif

// The median of a few points of each cloud, for each axis.
template <class T>
const T* centres_of(Context& ctx, const Clouds<T> clouds) {
  constexpr int kPicks = 15;
  T* centres = ctx.scratch<T>(3 * clouds.count);
  for_each(
      ctx, 3 * clouds.count, VX_LAMBDA(int64_t i) {
        const int64_t begin = clouds.begin(i / 3), size = clouds.end(i / 3) - begin;
        T picks[kPicks];
        int count = 0;
        for (int j = 0; j < kPicks && size > 0; ++j) {
          const Point<T> p = clouds.point(begin + size * j / kPicks);
          if (!p.is_finite()) continue;
          const T value = i % 3 == 0 ? p.x : i % 3 == 1 ? p.y : p.z;
          int at = count++;
          for (; at > 0 && picks[at - 1] > value; --at) picks[at] = picks[at - 1];
          picks[at] = value;
        }
        centres[i] = count ? picks[count / 2] : T(0);
      });
  return centres;
}

// Each cloud keeps its range of slots. Around its centre lie cubes that double in size, and a key
// is the first cube that holds the point, then its place on that cube's curve. So the resolution
// follows a scan's density, and an outlier costs the others none of it.
template <class T>
void sort_clouds(Context& ctx, const Clouds<T> clouds, Slot<T>* slots) {
  const int64_t n = clouds.rows;
  const int cloud_bits = bit_width(greater<int64_t>(clouds.count - 1, 0));
  const int bits = lesser(16, (kKeyBits - 8 - cloud_bits) / 3);
  const T* centres = centres_of(ctx, clouds);
  int64_t* keys = ctx.scratch<int64_t>(2 * n);
  int32_t* order = ctx.scratch<int32_t>(n);
  for_each(
      ctx, n, VX_LAMBDA(int64_t row) {
        const int64_t cloud = clouds.part_of(row);
        const T* centre = centres + 3 * cloud;
        const Point<T> v = clouds.point(row) - Point<T>{centre[0], centre[1], centre[2]};
        const float axes[3] = {float(v.x), float(v.y), float(v.z)};
        uint32_t cube = 1;
        Cells<3> cell{};
        for (const float axis : axes) cube = greater(cube, bit_cast<uint32_t>(axis) >> 23 & 255);
        for (int axis = 0; axis < 3 && cube < 255; ++axis) {
          const float unit = axes[axis] / bit_cast<float>(cube << 23) / 4 + 0.5f;
          cell.axes[axis][0] = lesser(uint32_t(unit * float(1 << bits)), (1u << bits) - 1);
        }
        uint64_t code;
        cell.hilbert_codes(bits, &code);
        keys[row] = (cloud << 8 | cube) << 3 * bits | int64_t(code);
      });
  sort_pairs<int64_t>(ctx, keys, nullptr, n, cloud_bits + 8 + 3 * bits, keys + n, order);
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) {
        Point<T> point = clouds.point(order[i]);
        if (!point.is_finite()) point.x = std::numeric_limits<T>::quiet_NaN();
        slots[i] = {point, order[i]};
      });
}

template <class T>
struct alignas(16) Node {
  Extent<T> extent;
  int32_t least;  // the lowest row
  int32_t unused;
};

// One tree for the whole batch: a search keeps to its cloud's slots. Node i of level 0 covers slots
// from 32 i on, and one of a higher level covers the nodes from 32 i on of the level below.
template <class T>
struct Forest {
  Parts clouds;
  const int32_t* sorted;  // the starts of the clouds when the slots were sorted
  const Slot<T>* slots;
  const Node<T>* nodes;  // level after level
  int top;               // the level that has at most 32 nodes

  VX_FN int64_t size(int level) const {
    const int shift = kFanBits * (level + 1);
    return (clouds.rows + (int64_t(1) << shift) - 1) >> shift;
  }
};

// Points that the caller knows to be unchanged keep their tree, in one block of memory.
template <class T>
Forest<T> plant(Context& ctx, const Clouds<T> clouds) {
  const int64_t room = clouds.rows / (kFan - 1) + kMaxLevels + 1;
  const int64_t bytes =
      clouds.rows * sizeof(Slot<T>) + room * sizeof(Node<T>) + (clouds.count + 1) * sizeof(int32_t);
  const Ints key = forest_key(clouds, kFan);
  const void* known = ctx.recall(clouds.values, key);
  void* memory = known ? const_cast<void*>(known) : ctx.remember(clouds.values, key, bytes);
  Slot<T>* slots = static_cast<Slot<T>*>(memory);
  Node<T>* nodes = reinterpret_cast<Node<T>*>(slots + clouds.rows);
  int32_t* sorted = reinterpret_cast<int32_t*>(nodes + room);
  Forest<T> forest{clouds, sorted, slots, nodes, 0};
  while (forest.size(forest.top) > kFan) ++forest.top;
  if (known) return forest;

  sort_clouds(ctx, clouds, slots);
  int64_t below = clouds.rows;
  for (int level = 0; level <= forest.top; ++level) {
    const int64_t size = forest.size(level), starts = level == 0 ? clouds.count + 1 : 0;
    for_each(
        ctx, greater(size, starts), VX_LAMBDA(int64_t i) {
          if (i < starts) sorted[i] = clouds.starts[i];
          if (i >= size) return;
          Node<T> node{Extent<T>::none(), INT32_MAX};
          for (int64_t j = i * kFan; j < lesser((i + 1) * kFan, below); ++j) {
            const Node<T> part = level == 0
                                     ? Node<T>{{slots[j].point, slots[j].point}, slots[j].row}
                                     : nodes[j - below];
            if (part.extent.low.x != part.extent.low.x) continue;
            node.extent.include(part.extent);
            node.least = lesser(node.least, part.least);
          }
          nodes[i] = node;
        });
    nodes += below = size;
  }
  return forest;
}

}  // namespace vx::cuda::points
