"""Rows and points moved by an index: gathers, and scatters that reduce in a fixed order."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.scatter import cpu, cuda
from codegen.signature import FLOATS, INTEGERS, ITEMS, REALS


class Scatter(Family):
    def includes(self) -> Sequence[str]:
        return (f"voxelops/{self.target.runtime}/groups.h",)

    def helpers(self) -> Sequence[str]:
        return (_BEATS, cpu.HELPERS if self.target.is_cpu else cuda.HELPERS)

    @op(
        "In<I> index, int64_t least, int64_t size, bool check, Out<int32_t> rows -> int64_t",
        I=INTEGERS,
    )
    def narrow_index(self) -> str:
        """The other ops take these `rows`, where -1 stands for all that is outside [0, size).

        With `check`, returns the first position outside [least, size). Otherwise, or if there is
        none, returns -1.
        """
        return """
            const int64_t n = index.numel();
            int32_t* first = check ? ctx.scratch<int32_t>(1) : nullptr;
            if (check) for_each(ctx, 1, VX_LAMBDA(int64_t) { *first = INT32_MAX; });
            for_each(ctx, n, VX_LAMBDA(int64_t i) {
              const int64_t row = index[i];
              rows[i] = within(row, size) ? int32_t(row) : -1;
              if (first && (row < least || row >= size)) atomic_min(first, int32_t(i));
            });
            const int64_t stray = check ? read(ctx, first, 1)[0] : n;
            return stray < n ? stray : -1;
        """

    @op("In<T> src, In<int32_t> rows, In<uint8_t> keep?, int64_t fill, Out<T> out", T=ITEMS)
    def gather_rows(self) -> str:
        """`fill` goes where the row is -1, and where `keep`, shaped like `out`, is zero."""
        return cpu.GATHER_ROWS if self.target.is_cpu else cuda.GATHER_ROWS

    @op("In<T> src, In<int32_t> rows, bool mean, Out<T> out, Out<int32_t> counts", T=FLOATS)
    def scatter_sum(self) -> str:
        return cpu.SUM if self.target.is_cpu else cuda.SUM

    @op(
        "In<T> src, In<int32_t> rows, bool least, Out<T> out, Out<int32_t> counts,"
        "Out<uint8_t> won?",
        T=FLOATS,
    )
    def scatter_extreme(self) -> str:
        """`won`, shaped like `src`, marks the first element that gave each result."""
        schedule = cpu.EXTREME if self.target.is_cpu else cuda.EXTREME
        return f"\n    const Wide<T> sign = least ? -1 : 1;{schedule}"

    @op("In<T> src, In<int32_t> columns, Out<T> out", T=ITEMS)
    def gather_columns(self) -> str:
        """`out[b, c, m] = src[b, c, columns[b, m]]`, or zero for -1."""
        return cpu.GATHER_COLUMNS if self.target.is_cpu else cuda.GATHER_COLUMNS

    @op("In<T> src, In<int32_t> columns, Out<T> out", T=REALS)
    def sum_columns(self) -> str:
        """The adjoint of `gather_columns`."""
        return cpu.SUM_COLUMNS if self.target.is_cpu else cuda.SUM_COLUMNS


_BEATS = """
    // Whether a later value replaces the greatest so far. The first NaN beats everything.
    template <class A>
    VX_FN bool beats(A later, A best) {
      return (best == best) & !(later <= best);
    }
"""
