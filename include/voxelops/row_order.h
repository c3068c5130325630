// Sorting integer rows of any width, as one string of bits that is cut into words.
#pragma once

#include <voxelops/base.h>

namespace vx {

// `spare[c]` counts the high bits of 64 that column c never uses. It lies in the device's memory,
// so that the host need not wait for it.
template <class I>
struct PackedRows {
  const I* rows;
  int columns;
  const int32_t* spare;

  VX_FN bool dropped(int64_t row) const {
    I all = 0;
    for (int c = 0; c < columns; ++c) all |= rows[row * columns + c];
    return all < 0;
  }

  VX_FN bool same(int64_t a, int64_t b) const {
    I difference = 0;
    for (int c = 0; c < columns; ++c) difference |= rows[a * columns + c] ^ rows[b * columns + c];
    return difference == 0;
  }

  VX_FN int total_bits() const {
    int total = 0;
    for (int c = 0; c < columns; ++c) total += 64 - spare[c];
    return total;
  }

  // Bits [low, low + count) of the row, last column lowest. A dropped row gets the next bit alone.
  VX_FN uint64_t word(int64_t row, int low, int count) const {
    uint64_t bits = 0;
    for (int c = columns - 1, shift = -low; c >= 0 && shift < count; shift += 64 - spare[c--]) {
      const uint64_t value = uint64_t(rows[row * columns + c]);
      bits |= shift >= 0 ? value << shift : value >> lesser(-shift, 63);
    }
    const uint64_t top = uint64_t(1) << count;
    return dropped(row) ? top : bits & (top - 1);
  }
};

}  // namespace vx
