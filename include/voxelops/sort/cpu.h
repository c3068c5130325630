// What sorting does on the CPU alone: it looks at the keys first, to skip the bits that they share.
#pragma once

#include <voxelops/sort/words.h>

namespace vx::cpu::sort {

template <class I>
int bits_to_sort(const PackedRows<I>& rows, int low) {
  return lesser(rows.total_bits() - low, kWordBits);
}

// With the columns' number and widths known outside the loop, it vectorises.
template <class I>
void lowest_words(Context& ctx, PackedRows<I> rows, int64_t n, int bits, Word* words) {
  int32_t spare[kMaxColumns + 1] = {};
  std::copy_n(rows.spare, rows.columns + 1, spare);
  with_constant<3, 4>(rows.columns, [&](auto columns) {
    for_each(ctx, n, [=](int64_t i) {
      words[i] = Word(PackedRows<I>{rows.rows, int(columns), spare}.word(i, 0, bits));
    });
  });
}

// The bits in which some keys differ. The others need no sorting pass.
template <class K>
K varying_bits(Context&, const K* keys, int64_t n) {
  K varying = 0;
  for (int64_t i = 0; i < n; ++i) varying |= keys[i] ^ keys[0];
  return varying;
}

// `rank[at]` counts the runs of equal rows that begin before `at`, from 0 to n.
template <class I>
void number_runs(Context& ctx, SortedRows<I> sorted, int64_t n, int32_t* rank) {
  exclusive_scan(ctx, n, [=](int64_t at) -> int32_t { return sorted.begins_run(at); }, rank);
}

}  // namespace vx::cpu::sort
