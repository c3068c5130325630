// Coordinates packed into one integer whose order is theirs, and a hash of such keys.
#pragma once

#include <voxelops/core/errors.h>

namespace vx {

constexpr int kKeyBits = 63;

inline int total_bits(const Ints& widths) {
  int bits = 0;
  for (const int64_t width : widths) bits += int(width);
  return bits;
}

// The bits for each extent, batch first. The last has a spare value, for the absent key.
inline Ints field_widths(const char* name, const Ints& extents) {
  Ints widths{}, cells{};
  for (int axis = 0; axis < extents.size; ++axis) {
    widths.append(bit_width(greater<int64_t>(extents[axis] - (axis < extents.size - 1), 0)));
    if (axis > 0) cells.append(extents[axis]);
  }
  require(total_bits(widths) <= kKeyBits, name, " is too large: keys for a batch of ", extents[0],
          " on ", cells, " cells need ", total_bits(widths), " bits, and the limit is ", kKeyBits);
  return widths;
}

// Whether int32 keys can hold these fields.
inline bool is_narrow(const Ints& widths) { return total_bits(widths) < 32; }

// Bit fields for the batch index and D axes, the last axis lowest.
template <class K, int D>
struct KeyLayout {
  int shift[D + 1];
  K mask[D + 1];
  int bits = 0;
  // All ones: the last field has a spare value, so this is above every real key.
  K absent;

  explicit KeyLayout(const Ints& widths) {
    for (int axis = D; axis >= 0; --axis) {
      shift[axis] = bits;
      mask[axis] = K((uint64_t(1) << widths[axis]) - 1);
      bits += int(widths[axis]);
    }
    absent = K((uint64_t(1) << bits) - 1);
  }

  // Unsigned arithmetic, because callers pack first and reject stray values afterwards.
  VX_FN K field(int axis, K value) const {
    return K(std::make_unsigned_t<K>(value) << shift[axis]);
  }

  VX_FN void unpack(K key, int32_t* coords) const {
    VX_UNROLL
    for (int axis = 0; axis <= D; ++axis) coords[axis] = int32_t((key >> shift[axis]) & mask[axis]);
  }
};

// Every bit of the key reaches every bit of the hash, so lattices and high-bit patterns spread.
template <class K>
VX_FN uint32_t hash_key(K key) {
  if constexpr (sizeof(K) == 4) {
    uint32_t x = uint32_t(key) * 0x9e3779b1u;
    x = (x ^ (x >> 15)) * 0x85ebca6bu;
    return x ^ (x >> 16);
  } else {
    uint64_t x = uint64_t(key);
    x = (x ^ (x >> 32)) * 0x9e3779b97f4a7c15ull;
    return uint32_t(((x ^ (x >> 29)) * 0xbf58476d1ce4e5b9ull) >> 32);
  }
}

// A hash's first slot in a table of any size.
VX_FN uint32_t home_slot(uint32_t hash, uint32_t slots) {
  return uint32_t((uint64_t(hash) * slots) >> 32);
}

}  // namespace vx
