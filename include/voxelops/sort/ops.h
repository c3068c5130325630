// Sorting keys and rows, and counting bits.
#pragma once

#include <voxelops/core/device.h>
#include <vx/sort/declared.h>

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
  const bool whole = U(op.mask) == U(-1);

  // The digits borrow the memory of `order`, which is written last.
  K* digits = reinterpret_cast<K*>(order.data);
  int32_t* origin = ctx.scratch<int32_t>(n);
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) { digits[i] = K(((U(keys[i]) ^ flip) & deciding) >> shift); });
  const int bits = greater(1, bit_width(deciding) - shift);
  sort_pairs<K>(ctx, digits, nullptr, n, bits, sorted, origin);
  if (whole) {
    for_each(
        ctx, n, VX_LAMBDA(int64_t i) {
          const U varying = ((U(sorted[i]) << shift) ^ flip) & deciding;
          sorted[i] = K(varying | (U(keys[0]) & ~deciding));
          order[i] = origin[i];
        });
  } else {
    for_each(ctx, n, VX_LAMBDA(int64_t i) { sorted[i] = keys[order[i] = origin[i]]; });
  }
}

template <class K>
void count_bits(Context& ctx, const CountBitsOp<K>& op) {
  const K* words = op.x;
  int32_t* counts = op.counts(ctx);
  for_each(
      ctx, op.x.numel(),
      VX_LAMBDA(int64_t i) { counts[i] = ones(std::make_unsigned_t<K>(words[i])); });
}

// Numbers the runs of equal rows in `order`, where dropped rows come last. `partial` says that
// equal words may hide different rows. The summary is the number of runs and of bits in a row.
template <class I>
void mark_runs(Context& ctx, PackedRows<I> rows, const Word* words, int bits, bool partial,
               const int32_t* order, int64_t n, int32_t* rank, int32_t* starts, int64_t* inverse,
               int32_t* summary) {
  exclusive_scan(
      ctx, n,
      VX_LAMBDA(int64_t at)->int32_t {
        const int64_t before = greater<int64_t>(at - 1, 0);
        const bool differs = (at == 0) | (words[at] != words[before]);
        if (!partial) return differs;
        return differs || (!(words[at] >> bits) && !rows.same(order[at], order[before]));
      },
      rank);
  for_each(
      ctx, n, VX_LAMBDA(int64_t at) {
        const bool dropped = words[at] >> bits;
        inverse[order[at]] = dropped ? -1 : rank[at + 1] - 1;
        if (rank[at] != rank[at + 1]) starts[rank[at]] = int32_t(at);
        if (at < n - 1) return;
        starts[rank[n]] = int32_t(n);
        summary[0] = rank[n] - dropped;
        summary[1] = rows.total_bits();
      });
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
  for_each(
      ctx, ceil_div(n, kSurveyRows),
      VX_LAMBDA(int64_t part) {
        I used[kMaxColumns] = {};
        // Negative if a row that is not all -1 has a negative entry, or starts with one.
        I anywhere = 0, in_front = 0;
        for (int64_t i = part * kSurveyRows; i < lesser((part + 1) * kSurveyRows, n); ++i) {
          const I* row = coords + i * columns;
          I any = 0, all = -1;
          for_columns(columns, [&](int c) {
            used[c] |= row[c] < 0 ? ~row[c] : row[c];
            any |= row[c];
            all &= row[c];
          });
          anywhere |= all == -1 ? 0 : any;
          in_front |= all == -1 ? 0 : row[0];
        }
        if (keep_negative && anywhere < 0) {
          atomic_min(spare + columns, in_front < 0 ? kNoRow : kRowOfMinusOnes);
        }
        for_columns(columns, [&](int c) { atomic_min(spare + c, 64 - bit_width(used[c])); });
      },
      16);

  // Stable sorts from the lowest word up. One word is nearly always enough.
  const PackedRows<I> rows{coords, columns, spare};
  Word* words = ctx.scratch<Word>(2 * n);
  for (int low = 0;; low += kWordBits) {
    const int bits = bits_to_sort(rows, low);
    if (low == 0) {
      lowest_words(ctx, rows, n, bits, words);
    } else {
      for_each(
          ctx, n, VX_LAMBDA(int64_t at) {
            words[at] = Word(rows.word(previous[at] = order[at], low, bits));
          });
    }
    sort_pairs<Word>(ctx, words, low > 0 ? previous : nullptr, n, bits + 1, words + n, order);
    mark_runs(ctx, rows, words + n, bits, low > 0, order, n, rank, starts, inverse, summary);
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
  int32_t* counts = op.counts(ctx, m);
  const int64_t columns = coords.dim(1);
  for_each(
      ctx, m, VX_LAMBDA(int64_t run) {
        const I* row = coords + order[starts[run]] * columns;
        for_columns(int(columns), [&](int c) { unique[run * columns + c] = row[c]; });
        counts[run] = starts[run + 1] - starts[run];
      });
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
