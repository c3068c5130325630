// Sorting integer rows of any width, as one string of bits that is cut into words.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

constexpr int kMaxColumns = 8;

// Calls `visit(c)` for each column. Unrolled, since rows are too short to pay for a vector loop.
template <class Visit>
VX_FN void for_columns(int columns, Visit visit) {
  VX_UNROLL
  for (int c = 0; c < kMaxColumns; ++c) {
    if (c < columns) visit(c);
  }
}

// `spare[c]` counts the high bits of 64 that column c never uses. It lies in the device's memory,
// so that the host need not wait for it.
template <class I>
struct PackedRows {
  const I* rows;
  int columns;
  const int32_t* spare;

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
    int shift = -low;
    I all = 0;
    for_columns(columns, [&](int from_last) {
      const int c = columns - 1 - from_last;
      const I value = rows[row * columns + c];
      all |= value;
      bits |=
          shift >= 0 ? uint64_t(value) << lesser(shift, 63) : uint64_t(value) >> lesser(-shift, 63);
      shift += 64 - spare[c];
    });
    const uint64_t top = uint64_t(1) << count;
    return all < 0 ? top : bits & (top - 1);
  }
};

}  // namespace vx
