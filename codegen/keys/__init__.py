"""Ops on integer keys: hash tables, sorting, bit counts and unique rows."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.keys import cpu, cuda
from codegen.signature import INTEGERS, ITEMS


class Keys(Family):
    def includes(self) -> Sequence[str]:
        primitives = f"voxelops/{self.target.runtime}/primitives.h"
        return (primitives, "voxelops/row_order.h", "voxelops/table.h")

    def helpers(self) -> Sequence[str]:
        return (cpu.HELPERS if self.target.is_cpu else cuda.HELPERS, _MARK_RUNS)

    @op(
        "In<K> given, int64_t size, bool relink, Out<K> keys, Out<int32_t> index,"
        "Out<int32_t> entries -> int64_t",
        K=INTEGERS,
    )
    def insert_keys(self) -> str:
        """Appends the new keys to the `size` present, and returns their number after that.

        `keys` has room for all. With `relink`, the index is new and is first built from `keys`.
        """
        return cpu.INSERT if self.target.is_cpu else cuda.INSERT

    @op(
        "In<K> given, In<K> keys, In<int32_t> index, Out<int32_t> entries, Out<bool> found",
        K=INTEGERS,
    )
    def find_keys(self) -> str:
        return cpu.FIND if self.target.is_cpu else cuda.FIND

    @op("In<V> given, In<int32_t> entries, Out<V> values", V=INTEGERS)
    def store_last(self) -> str:
        """`values[entries[i]] = given[i]` as if in order. An entry of -1 is skipped."""
        return cpu.STORE_LAST if self.target.is_cpu else cuda.STORE_LAST

    @op(
        "In<K> keys, bool is_signed, int64_t mask, Out<K> sorted, Out<int64_t> order",
        K=INTEGERS,
    )
    def sort_keys(self) -> str:
        return """
            using U = std::make_unsigned_t<K>;
            const int64_t n = keys.dim(0);
            if (n == 0) return;
            const U deciding = U(mask) & U(varying_bits<K>(ctx, keys, n));
            const int shift = deciding ? bit_width(deciding & (~deciding + 1)) - 1 : 0;
            const U flip = is_signed ? U(std::numeric_limits<K>::min()) : 0;
            const bool whole = U(mask) == U(-1);

            // The digits borrow the memory of `order`, which is written last.
            K* digits = reinterpret_cast<K*>(order.data);
            int32_t* origin = ctx.scratch<int32_t>(n);
            for_each(ctx, n, VX_LAMBDA(int64_t i) {
              digits[i] = K(((U(keys[i]) ^ flip) & deciding) >> shift);
            });
            const int bits = greater(1, bit_width(deciding) - shift);
            sort_pairs<K>(ctx, digits, nullptr, n, bits, sorted, origin);
            if (whole) {
              for_each(ctx, n, VX_LAMBDA(int64_t i) {
                const U varying = ((U(sorted[i]) << shift) ^ flip) & deciding;
                sorted[i] = K(varying | (U(keys[0]) & ~deciding));
                order[i] = origin[i];
              });
            } else {
              for_each(ctx, n, VX_LAMBDA(int64_t i) { sorted[i] = keys[order[i] = origin[i]]; });
            }
        """

    @op("In<K> words, Out<int32_t> counts", K=ITEMS)
    def count_bits(self) -> str:
        return """
            for_each(ctx, words.dim(0), VX_LAMBDA(int64_t i) {
              counts[i] = ones(std::make_unsigned_t<K>(words[i]));
            });
        """

    @op(
        "In<I> coords, Out<int32_t> order, Out<int32_t> starts, Out<int64_t> inverse -> int64_t",
        I=INTEGERS,
    )
    def sort_rows(self) -> str:
        """Returns the number of distinct rows. Run r is `order[starts[r] : starts[r + 1]]`."""
        return """
            const int64_t n = coords.dim(0);
            const int columns = int(coords.dim(1));
            if (n == 0) return 0;
            int32_t* summary = ctx.scratch<int32_t>(2 + columns + 2 * n + 1);
            int32_t *spare = summary + 2, *rank = spare + columns, *previous = rank + n + 1;
            fill_bytes(ctx, spare, 0x7f, columns * sizeof(int32_t));
            for_each(ctx, ceil_div(n, kSurveyRows), VX_LAMBDA(int64_t part) {
              I used[kMaxColumns] = {};
              for (int64_t i = part * kSurveyRows; i < lesser((part + 1) * kSurveyRows, n); ++i) {
                const I* row = coords + i * columns;
                for_columns(columns, [&](int c) { used[c] |= greater<I>(row[c], 0); });
              }
              for_columns(columns, [&](int c) { atomic_min(spare + c, 64 - bit_width(used[c])); });
            }, 16);

            // Stable sorts from the lowest word up. One word is nearly always enough.
            const PackedRows<I> rows{coords, columns, spare};
            Word* words = ctx.scratch<Word>(2 * n);
            for (int low = 0;; low += kWordBits) {
              const int bits = bits_to_sort(rows, low);
              if (low == 0) {
                lowest_words(ctx, rows, n, bits, words);
              } else {
                for_each(ctx, n, VX_LAMBDA(int64_t at) {
                  words[at] = Word(rows.word(previous[at] = order[at], low, bits));
                });
              }
              sort_pairs<Word>(ctx, words, low > 0 ? previous : nullptr, n, bits + 1, words + n,
                               order);
              mark_runs(ctx, rows, words + n, bits, low > 0, order, n, rank, starts, inverse,
                        summary);
              const Ints seen = read(ctx, summary, 2);
              if (seen[1] <= low + kWordBits) return seen[0];
            }
        """

    @op(
        "In<I> coords, In<int32_t> order, In<int32_t> starts, Out<I> unique, Out<int32_t> counts",
        I=INTEGERS,
    )
    def first_rows(self) -> str:
        return """
            const int64_t columns = coords.dim(1);
            for_each(ctx, counts.dim(0), VX_LAMBDA(int64_t run) {
              const I* row = coords + order[starts[run]] * columns;
              for_columns(int(columns), [&](int c) { unique[run * columns + c] = row[c]; });
              counts[run] = starts[run + 1] - starts[run];
            });
        """


_MARK_RUNS = """
    // Numbers the runs of equal rows in `order`, where dropped rows come last. `partial` says that
    // equal words may hide different rows. The summary is the number of runs and of bits in a row.
    template <class I>
    void mark_runs(Context& ctx, PackedRows<I> rows, const Word* words, int bits, bool partial,
                   const int32_t* order, int64_t n, int32_t* rank, int32_t* starts,
                   int64_t* inverse, int32_t* summary) {
      exclusive_scan(ctx, n, VX_LAMBDA(int64_t at) -> int32_t {
        const int64_t before = greater<int64_t>(at - 1, 0);
        const bool differs = (at == 0) | (words[at] != words[before]);
        if (!partial) return differs;
        return differs || (!(words[at] >> bits) && !rows.same(order[at], order[before]));
      }, rank);
      for_each(ctx, n, VX_LAMBDA(int64_t at) {
        const bool dropped = words[at] >> bits;
        inverse[order[at]] = dropped ? -1 : rank[at + 1] - 1;
        if (rank[at] != rank[at + 1]) starts[rank[at]] = int32_t(at);
        if (at < n - 1) return;
        starts[rank[n]] = int32_t(n);
        summary[0] = rank[n] - dropped;
        summary[1] = rows.total_bits();
      });
    }
"""
