"""The gathers and scatters of `scatter/cuda.h`. Indices are int32, and -1 stands for none."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.rows import Reduction, RowLoop, with_packs
from codegen.core.types import FLOATS, ITEMS, REALS


class GatherRows(RowLoop):
    """`fill` goes where the index is -1, and where `keep`, shaped like `out`, is zero."""

    variants = with_packs(ITEMS.values())
    arguments = "const T* src, const int32_t* index, const uint8_t* keep, T fill, T* out"

    def body(self) -> Iterator[str]:
        yield "const int32_t from = index[row];"
        yield "Pack<T, WIDTH> values;"
        yield self.each("values[j] = fill;")
        yield """
            if (from >= 0) values = load_pack<WIDTH>(src + uint32_t(from) * channels + first);
            if (keep) {
              const auto kept = load_pack<WIDTH>(keep + at);
        """
        yield self.each("values[j] = kept[j] ? values[j] : fill;")
        yield "}"
        yield "values.store(out + at);"


class CountItems(Loop):
    index = "int32_t"
    arguments = "const int32_t* starts, int32_t* counts"

    def body(self) -> Iterator[str]:
        yield "counts[i] = starts[i + 1] - starts[i];"


class SumRows(Reduction):
    variants = with_packs(FLOATS.values())
    arguments = "const T* src, bool mean, T* out"
    total = "Wide<T>"
    term = "A(values[j])"

    def load(self) -> Iterator[str]:
        yield "const auto values = load_pack<WIDTH>(src + item * channels + first);"

    def store(self) -> Iterator[str]:
        yield "if (const uint32_t size = end - groups.starts[row]; mean && size > 1) {"
        yield self.each("totals[j] /= A(size);")
        yield "}"
        yield "Pack<T, WIDTH> results;"
        yield self.each("results[j] = T(totals[j]);")
        yield "results.store(out + at);"


class PickRows(SumRows):
    """The maxima of `sign * src`. `won`, which starts as zeros, marks the first element of each."""

    includes = (*Reduction.includes, "scatter/beats.h")
    arguments = "const T* src, Wide<T> sign, T* out, uint8_t* won"
    total = "Best<Wide<T>>"
    start = "A{0, -1}"
    term = "A{sign * Wide<T>(values[j]), int32_t(item)}"

    def combine(self, term: str) -> str:
        return f"totals[j].meet({term});"

    def store(self) -> Iterator[str]:
        yield "const bool empty = totals[0].row < 0;"
        yield "Pack<T, WIDTH> results;"
        yield self.each("results[j] = T(empty ? Wide<T>(0) : sign * totals[j].value);")
        yield "results.store(out + at);"
        yield "if (empty || !won) return;"
        yield self.each("won[uint32_t(totals[j].row) * channels + first + j] = 1;")


class GatherColumns(Loop):
    """A thread reads its index once for a few channels, whose loads are then in flight together."""

    variants = every(T=ITEMS.values(), CHANNELS=[4])
    arguments = """In<T> src, const int32_t* columns, Divider<uint64_t> m, Divider<uint64_t> parts,
        T* out"""

    def body(self) -> Iterator[str]:
        yield """
            uint64_t batch = i;
            const int64_t j = m.take(batch), first = parts.take(batch) * CHANNELS;
            const int64_t column = columns[batch * m.value + j], row = batch * src.dim(1) + first;
            const int count = int(lesser<int64_t>(CHANNELS, src.dim(1) - first));
            T values[CHANNELS];
            VX_UNROLL for (int c = 0; c < CHANNELS; ++c) {
              values[c] = column >= 0 && c < count ? src[(row + c) * src.dim(2) + column] : T(0);
            }
            VX_UNROLL for (int c = 0; c < CHANNELS; ++c) {
              if (c < count) out[(row + c) * m.value + j] = values[c];
            }
        """


class BatchTargets(Loop):
    """Columns within a batch's parts, `m` for each part of `size`, as columns of the whole."""

    index = "int32_t"
    arguments = "const int32_t* columns, Divider<uint32_t> m, int32_t size, int32_t* targets"

    def body(self) -> Iterator[str]:
        yield "targets[i] = columns[i] < 0 ? -1 : int32_t(m.quotient(i)) * size + columns[i];"


class SumColumns(Reduction):
    """Items count through a batch of `m` columns each, and groups through one of `n` each."""

    variants = every(T=REALS.values())
    arguments = "const T* src, Divider<uint32_t> m, Divider<uint32_t> n, T* out"
    term = "src[(batch * channels + first) * m.value + column]"

    def load(self) -> Iterator[str]:
        yield "uint32_t batch = item;"
        yield "const uint32_t column = m.take(batch);"

    def store(self) -> Iterator[str]:
        yield """
            uint32_t batch = row;
            const uint32_t column = n.take(batch);
            out[(batch * channels + first) * n.value + column] = totals[0];
        """


KERNELS = (GatherRows, CountItems, SumRows, PickRows, GatherColumns, BatchTargets, SumColumns)
