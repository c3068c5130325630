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

// Which rows are dropped. A survey of the rows takes the least that any of them asks for.
enum Dropped : int32_t { kNoRow, kRowOfMinusOnes, kAnyNegative };

// `spare[c]` counts the high bits of 64 that the magnitudes in column c never use, and a `Dropped`
// follows the last column's. They lie in the device's memory, so that the host need not sync.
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

  // Where negative entries are kept, each column has one more bit, and is raised by that.
  VX_FN bool is_signed() const { return spare[columns] < kAnyNegative; }

  VX_FN int total_bits() const {
    int total = 0;
    for (int c = 0; c < columns; ++c) total += 64 - spare[c] + is_signed();
    return total;
  }

  // Bits [low, low + count) of the row, last column lowest. A dropped row gets the next bit alone.
  VX_FN uint64_t word(int64_t row, int low, int count) const {
    uint64_t bits = 0;
    int shift = -low;
    I any = 0, all = -1;
    for_columns(columns, [&](int from_last) {
      const int c = columns - 1 - from_last;
      const I entry = rows[row * columns + c];
      any |= entry;
      all &= entry;
      const uint64_t value = uint64_t(entry) + (uint64_t(is_signed()) << (64 - spare[c]));
      bits |= shift >= 0 ? value << lesser(shift, 63) : value >> lesser(-shift - 1, 63) >> 1;
      shift += 64 - spare[c] + is_signed();
    });
    const uint64_t top = uint64_t(1) << count;
    const bool dropped = ((any < 0) & !is_signed()) | ((all == -1) & (spare[columns] != kNoRow));
    return dropped ? top : bits & (top - 1);
  }
};

}  // namespace vx
