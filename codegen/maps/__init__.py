"""Kernel maps. A table is [M, K]: the input row that offset k brings to output row m, or -1."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.maps import cpu, cuda
from codegen.signature import INTEGERS, Constant

_DIMENSIONS = Constant("kernel.size", (1, 2, 3, 4))


class Maps(Family):
    """`status` results hold the first row out of bounds and the first repeated one, or N."""

    def includes(self) -> Sequence[str]:
        headers = ["voxelops/stencil.h", f"voxelops/{self.target.runtime}/primitives.h"]
        if self.target.is_cpu:
            headers.append("voxelops/cpu/search.h")
        return headers

    def helpers(self) -> Sequence[str]:
        return (_SORT_DISTINCT, *(cpu.HELPERS if self.target.is_cpu else cuda.HELPERS))

    @op("In<int32_t> coords, int64_t limit -> int64_t")
    def batch_bound(self) -> str:
        """A batch size of at most `limit` that covers the rows. Looking would cost CUDA a sync."""
        return cpu.BATCH_BOUND if self.target.is_cpu else "return limit;"

    @op(
        "In<int32_t> coords, Ints bounds, Ints widths, Ints kernel, Ints dilation, bool check,"
        "Out<K> keys, Out<int32_t> table -> Ints",
        K=INTEGERS,
        D=_DIMENSIONS,
    )
    def submanifold_table(self) -> str:
        """`keys` is a workspace of N. Returns the status when checking."""
        return """
            const Sites<K, D> sites(bounds, widths);
            const Lines<K, D> lines(sites.layout, kernel, dilation);
            const K absent = sites.layout.absent;
            const int64_t n = coords.dim(0), padded = n + kSearchPadding;
            K* sorted = ctx.scratch<K>(padded);
            int32_t* rows = ctx.scratch<int32_t>(padded + 2);
            int32_t* status = rows + padded;
            for_each(ctx, n, VX_LAMBDA(int64_t i) {
              const K key = sites.key(coords + i * (D + 1));
              keys[i] = key + (key == absent ? 0 : lines.centre);
            });
            for_each(ctx, kSearchPadding, VX_LAMBDA(int64_t j) {
              sorted[n + j] = absent;
              rows[n + j] = -1;
              if (j < 2) status[j] = int32_t(n);
            });
            if (check) {
              sort_pairs<K>(ctx, keys, nullptr, n, sites.layout.bits, sorted, rows);
            } else {
              sort_distinct<K>(ctx, keys, n, sites.layout.bits, absent, sorted, rows);
            }
            search_lines(ctx, lines, sorted, rows, absent, table);
            if (!check) return {};
            for_each(ctx, n, VX_LAMBDA(int64_t at) {
              if (sorted[at] == absent) {
                atomic_min(status, rows[at]);
              } else if (sorted[at] == sorted[at + 1]) {
                atomic_min(status + 1, rows[at + 1]);
              }
            });
            return read(ctx, status, 2);
        """

    @op(
        "In<int32_t> coords, Ints bounds, Ints widths, Ints out_bounds, Ints out_widths,"
        "Ints kernel, Ints stride, Ints padding, Ints dilation, bool transposed, bool check,"
        "int64_t offset_bits, Out<K> out_keys, Out<int32_t> links, Out<int32_t> starts -> Ints",
        K=INTEGERS,
        D=_DIMENSIONS,
    )
    def reach_outputs(self) -> str:
        """Sort every (output, input, offset) triple by output. Returns the status, then M.

        Output m has key `out_keys[m]` and the links from `starts[m]` to `starts[m + 1]`, each an
        input row above `offset_bits` bits of kernel offset. The three hold N × fan + 1 entries.
        """
        return """
            const Sites<K, D> sites(bounds, widths), outputs(out_bounds, out_widths);
            const Fan<K, D> fan(outputs, kernel, stride, padding, dilation, transposed);
            const int64_t n = coords.dim(0), capacity = n * fan.fan;
            int32_t* status = ctx.scratch<int32_t>(3 + capacity + 1);
            int32_t* spare = status + 3;
            K* sorted = ctx.scratch<K>(capacity + 1);
            for_each(ctx, 2, VX_LAMBDA(int64_t j) { status[j] = int32_t(n); });
            if (check) {
              for_each(ctx, n, VX_LAMBDA(int64_t i) {
                sorted[i] = sites.key(coords + i * (D + 1));
              });
              first_occurrence<K>(ctx, sorted, n, spare);
              for_each(ctx, n, VX_LAMBDA(int64_t i) {
                if (sorted[i] == sites.layout.absent) {
                  atomic_min(status, int32_t(i));
                } else if (spare[i] != i) {
                  atomic_min(status + 1, int32_t(i));
                }
              });
            }

            const int64_t count =
                list_links<K, D>(ctx, coords, sites, fan, int(offset_bits), out_keys, spare);
            sort_pairs<K>(ctx, out_keys, spare, count, outputs.layout.bits, sorted, links);

            // Links that are not valid sort last, and form one run that does not count.
            const K absent = outputs.layout.absent;
            for_each(ctx, 1, VX_LAMBDA(int64_t) { sorted[count] = absent; });
            fill_bytes(ctx, starts, 0, sizeof(int32_t));
            select(ctx, count,
              VX_LAMBDA(int64_t at) -> bool { return sorted[at] != sorted[at + 1]; },
              VX_LAMBDA(int64_t at, int64_t m) {
                out_keys[m] = sorted[at];
                starts[m + 1] = int32_t(at + 1);
              },
              status + 2);
            return read(ctx, status, 3);
        """

    @op("In<int32_t> links, In<int32_t> starts, int64_t offset_bits, Out<int32_t> table")
    def link_table(self) -> str:
        return cpu.LINK_TABLE if self.target.is_cpu else cuda.LINK_TABLE

    @op("In<int32_t> table, Out<int32_t> reverse")
    def reverse_table(self) -> str:
        """In a valid table no two entries have the same input and offset, so none collide."""
        return cpu.REVERSE if self.target.is_cpu else cuda.REVERSE


_SORT_DISTINCT = """
    // Sorts the rows by key. Of equal keys the last stays, and the others go to the end as absent.
    template <class K>
    void sort_distinct(Context& ctx, const K* keys, int64_t n, int bits, K absent, K* sorted,
                       int32_t* rows) {
      K* all = ctx.scratch<K>(n);
      int32_t* origin = ctx.scratch<int32_t>(2 * n + 1);
      int32_t* rank = origin + n;
      sort_pairs<K>(ctx, keys, nullptr, n, bits, all, origin);
      exclusive_scan(ctx, n, VX_LAMBDA(int64_t at) -> int32_t {
        return at == n - 1 || all[at] != all[at + 1];
      }, rank);
      for_each(ctx, n, VX_LAMBDA(int64_t at) {
        const bool stays = rank[at] != rank[at + 1];
        const int64_t place = stays ? rank[at] : rank[n] + (at - rank[at]);
        sorted[place] = stays ? all[at] : absent;
        rows[place] = origin[at];
      });
    }
"""
