// A ragged batch: rows, and int64 offsets on the device that say where each part begins.
#pragma once

#include <voxelops/core/errors.h>

namespace vx {

// The offsets come from the caller, so a kernel may trust them only after `sound`.
struct Ragged {
  const int64_t* offsets;  // null for a single part
  int64_t parts, rows;

  Ragged(In<int64_t> given, int64_t rows)
      : offsets(given), parts(offsets ? given.dim(0) - 1 : 1), rows(rows) {}

  VX_FN int64_t begin(int64_t part) const { return offsets ? offsets[part] : part * rows; }
  VX_FN int64_t end(int64_t part) const { return begin(part + 1); }

  // If this holds for every part, they cover the rows in order.
  VX_FN bool sound(int64_t part) const {
    return 0 <= begin(part) && begin(part) <= end(part) && end(part) <= rows &&
           (part > 0 || begin(part) == 0) && (part < parts - 1 || end(part) == rows);
  }

  // Below `parts`, whatever the offsets hold.
  VX_FN int64_t part_of(int64_t row) const {
    return offsets ? lower_bound(offsets + 1, parts - 1, row + 1) : 0;
  }

  [[noreturn]] void refuse(const char* name) const {
    fail(Fault::value, name, " must rise from 0 to the number of rows, ", rows);
  }

  // For offsets in host memory.
  void check(const char* name) const {
    for (int64_t part = 0; part < parts; ++part) {
      if (!sound(part)) refuse(name);
    }
  }
};

// `bounds` is the length of the offsets, or 0 without any.
inline void validate_offsets(const char* name, int64_t bounds) {
  require(bounds != 1, name, " must have at least 2 entries, got 1");
}

}  // namespace vx
