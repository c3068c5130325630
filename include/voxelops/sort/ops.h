// Sorting keys and rows, and counting bits.
#pragma once

#include <vx/sort/declared.h>
#include <vx/sort/kernels.h>

#ifdef VX_CUDA
#include <voxelops/sort/cuda.h>
#else
#include <voxelops/sort/cpu.h>
#endif

namespace vx::VX_DEVICE::sort {

template <class K>
void sort_keys(Context& ctx, const SortKeysOp<K>& op) {
  const In<K> keys = op.keys;
  const Out<K> sorted = op.sorted(ctx);
  const Out<int64_t> order = op.order(ctx);
  const bool is_signed = op.dtype_K == DType::int32 || op.dtype_K == DType::int64;
  using U = std::make_unsigned_t<K>;
  const int64_t n = keys.dim(0);
  if (n == 0) return;
  const U deciding = U(op.mask) & U(varying_bits<K>(ctx, keys, n));
  const int shift = deciding ? bit_width(deciding & (~deciding + 1)) - 1 : 0;
  const U flip = is_signed ? U(std::numeric_limits<K>::min()) : 0;
  const Digits<K> rule{deciding, flip, shift};

  // The digits borrow the memory of `order`, which is written last.
  K* digits = reinterpret_cast<K*>(order.data);
  int32_t* origin = ctx.scratch<int32_t>(n);
  ExtractDigits<K>::launch(ctx, n, keys, rule, digits);
  const int bits = greater(1, bit_width(deciding) - shift);
  sort_pairs<K>(ctx, digits, nullptr, n, bits, sorted, origin);
  if (U(op.mask) == U(-1)) return RestoreKeys<K>::launch(ctx, n, keys, rule, origin, sorted, order);
  GatherKeys<K>::launch(ctx, n, keys, origin, sorted, order);
}

template <class K>
void count_bits(Context& ctx, const CountBitsOp<K>& op) {
  CountOnes<K>::launch(ctx, op.x.numel(), op.x, op.counts(ctx));
}

// Returns the number of distinct rows. Run r is `order[starts[r]]` to `order[starts[r + 1] - 1]`.
template <class I>
int64_t sort_rows(Context& ctx, In<I> coords, bool keep_negative, int32_t* order, int32_t* starts,
                  int64_t* inverse) {
  const int64_t n = coords.dim(0);
  const int columns = int(coords.dim(1));
  if (n == 0) return 0;
  int32_t* summary = ctx.scratch<int32_t>(2 + columns + 1 + 2 * n + 1);
  int32_t *spare = summary + 2, *rank = spare + columns + 1, *previous = rank + n + 1;
  fill_bytes(ctx, spare, 0x7f, (columns + 1) * sizeof(int32_t));
  SurveyRows<I>::launch(ctx, ceil_div(n, kSurveyRows), coords, n, columns, keep_negative, spare);

  // Stable sorts from the lowest word up. One word is nearly always enough.
  const PackedRows<I> rows{coords, columns, spare};
  Word* words = ctx.scratch<Word>(2 * n);
  for (int low = 0;; low += kWordBits) {
    const int bits = bits_to_sort(rows, low);
    if (low == 0) {
      lowest_words(ctx, rows, n, bits, words);
    } else {
      PackWords<I>::launch(ctx, n, rows, low, bits, order, previous, words);
    }
    sort_pairs<Word>(ctx, words, low > 0 ? previous : nullptr, n, bits + 1, words + n, order);
    const SortedRows<I> sorted{rows, order, words + n, bits, low > 0};
    number_runs(ctx, sorted, n, rank);
    RecordRuns<I>::launch(ctx, n, sorted, rank, starts, inverse, summary);
    const Ints seen = read(ctx, summary, 2);
    if (seen[1] <= low + kWordBits) return seen[0];
  }
}

template <class I, class Op>
void find_unique(Context& ctx, const Op& op, bool keep_negative) {
  const In<I> coords = op.coords;
  int32_t *order = ctx.scratch<int32_t>(op.n + 1), *starts = ctx.scratch<int32_t>(op.n + 1);
  const int64_t m = sort_rows(ctx, coords, keep_negative, order, starts, op.inverse(ctx).data);
  I* unique = op.unique(ctx, m);
  WriteUnique<I>::launch(ctx, m, coords, coords.dim(1), order, starts, unique, op.counts(ctx, m));
}

inline void validate_columns(int64_t k) {
  require(1 <= k && k <= kMaxColumns, "coords must have 1 to ", kMaxColumns, " columns, got ", k);
}

template <class I>
void validate(const UniqueCoordsOp<I>& op) {
  validate_columns(op.k);
}

template <class I>
void unique_coords(Context& ctx, const UniqueCoordsOp<I>& op) {
  find_unique<I>(ctx, op, false);
}

template <class I>
void validate(const UniqueRowsOp<I>& op) {
  validate_columns(op.k);
}

template <class I>
void unique_rows(Context& ctx, const UniqueRowsOp<I>& op) {
  find_unique<I>(ctx, op, true);
}

}  // namespace vx::VX_DEVICE::sort
