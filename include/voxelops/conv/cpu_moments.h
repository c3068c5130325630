// A tile's share of the batch statistics, taken while its rows are still in the cache.
#pragma once

#include <voxelops/conv/cpu_panels.h>
#include <voxelops/conv/cpu_plan.h>

namespace vx::cpu::conv {

// Each column's sum of `term(value, column)` over the rows at `starts`. Four rows at a time hide
// the latency of an addition.
template <class T, class Term>
VX_FN void add_rows(const T* values, const int64_t* starts, int64_t count, int64_t columns,
                    Wide<T>* totals, const Term& term) {
  const auto at = [&](const T* row, int64_t c) { return term(Wide<T>(row[c]), c); };
  std::fill_n(totals, columns, 0);
  int64_t r = 0;
  for (; r + 4 <= count; r += 4) {
    const T* rows[4];
    for (int i = 0; i < 4; ++i) rows[i] = values + starts[r + i];
    _Pragma("omp simd") for (int64_t c = 0; c < columns; ++c) {
      totals[c] += (at(rows[0], c) + at(rows[1], c)) + (at(rows[2], c) + at(rows[3], c));
    }
  }
  for (; r < count; ++r) {
    const T* row = values + starts[r];
    _Pragma("omp simd") for (int64_t c = 0; c < columns; ++c) totals[c] += at(row, c);
  }
}

// Of the values as they were stored, since those are what is normalised.
template <class T>
void measure_tile(const Epilogue<Wide<T>>& e, const Slab& slab, const Plan& plan, int64_t tile) {
  using W = Wide<T>;
  const int64_t count = plan.size(tile), used = slab.used, at = tile * e.channels + slab.channel;
  int64_t storage[kTileRows], *starts = storage;
  for (int64_t r = 0; r < count; ++r) starts[r] = plan.row(tile * kTileRows + r) * e.channels;
  const T* values = static_cast<const T*>(e.out) + slab.channel;
  W *means = e.moments.means + at, *squares = e.moments.squares + at;
  simd([=](auto) {
    with_constant<16>(used, [&](int64_t columns) {
      // About the first row, so that a large mean costs no digits.
      for (int64_t c = 0; c < columns; ++c) means[c] = W(values[starts[0] + c]);
      add_rows(values, starts, count, columns, squares,
               [=](W value, int64_t c) { return value - means[c]; });
      for (int64_t c = 0; c < columns; ++c) means[c] += squares[c] / W(count);
      add_rows(values, starts, count, columns, squares,
               [=](W value, int64_t c) { return (value - means[c]) * (value - means[c]); });
    });
  });
}

}  // namespace vx::cpu::conv
