"""The loops around `sort_pairs` in `sort/ops.h`, and the one of `sort/serialize.h`."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.types import AXES, ITEMS, KEYS


class SortLoop(Loop):
    includes = ("sort/words.h",)
    on_cpu = True
    index = "int32_t"


class ExtractDigits(SortLoop):
    variants = every(K=KEYS)
    arguments = "const K* keys, Digits<K> rule, K* digits"

    def body(self) -> Iterator[str]:
        yield "digits[i] = rule.of(keys[i]);"


class RestoreKeys(SortLoop):
    """Sorted digits back into keys, where all keys have the same bits outside their digits."""

    variants = every(K=KEYS)
    arguments = "const K* keys, Digits<K> rule, const int32_t* origin, K* sorted, int64_t* order"

    def body(self) -> Iterator[str]:
        yield "sorted[i] = rule.restore(sorted[i], keys[0]);"
        yield "order[i] = origin[i];"


class GatherKeys(SortLoop):
    variants = every(K=KEYS)
    arguments = "const K* keys, const int32_t* origin, K* sorted, int64_t* order"

    def body(self) -> Iterator[str]:
        yield "sorted[i] = keys[order[i] = origin[i]];"


class CountOnes(SortLoop):
    variants = every(K=ITEMS.values())
    index = "int64_t"
    arguments = "const K* words, int32_t* counts"

    def body(self) -> Iterator[str]:
        yield "counts[i] = ones(std::make_unsigned_t<K>(words[i]));"


class SurveyRows(SortLoop):
    """Lowers a `PackedRows`' `spare` to what `kSurveyRows` rows need."""

    variants = every(I=KEYS)
    grain = "16"
    arguments = "const I* coords, int64_t rows, int columns, bool keep_negative, int32_t* spare"

    def body(self) -> Iterator[str]:
        yield """
            I used[kMaxColumns] = {};
            // Negative if a row that is not all -1 has a negative entry, or starts with one.
            I anywhere = 0, in_front = 0;
            for (int64_t at = i * kSurveyRows; at < lesser((i + 1) * kSurveyRows, rows); ++at) {
              const I* row = coords + at * columns;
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
        """


class PackWords(SortLoop):
    """Each row's word from bit `low` on. With `order`, in that order, which `previous` keeps."""

    variants = every(I=KEYS)
    arguments = """PackedRows<I> rows, int low, int bits, const int32_t* order, int32_t* previous,
        Word* words"""

    def body(self) -> Iterator[str]:
        yield "words[i] = Word(rows.word(order ? previous[i] = order[i] : i, low, bits));"


class MarkRuns(SortLoop):
    """The flags whose scan numbers the runs. It puts their total last."""

    variants = every(I=KEYS)
    on_cpu = False
    arguments = "SortedRows<I> sorted, int32_t* flags"

    def body(self) -> Iterator[str]:
        yield "flags[i] = i < n - 1 && sorted.begins_run(i);"


class RecordRuns(SortLoop):
    """`rank` counts the runs before each position. The summary is the runs, and a row's bits."""

    variants = every(I=KEYS)
    arguments = """SortedRows<I> sorted, const int32_t* rank, int32_t* starts, int64_t* inverse,
        int32_t* summary"""

    def body(self) -> Iterator[str]:
        yield """
            const bool dropped = sorted.is_dropped(i);
            inverse[sorted.order[i]] = dropped ? -1 : rank[i + 1] - 1;
            if (rank[i] != rank[i + 1]) starts[rank[i]] = int32_t(i);
            if (i < n - 1) return;
            starts[rank[n]] = int32_t(n);
            summary[0] = rank[n] - dropped;
            summary[1] = sorted.rows.total_bits();
        """


class WriteUnique(SortLoop):
    variants = every(I=KEYS)
    arguments = """const I* coords, int64_t columns, const int32_t* order, const int32_t* starts,
        I* unique, int32_t* counts"""

    def body(self) -> Iterator[str]:
        yield """
            const I* row = coords + order[starts[i]] * columns;
            for_columns(int(columns), [&](int c) { unique[i * columns + c] = row[c]; });
            counts[i] = starts[i + 1] - starts[i];
        """


class EncodeCells(Loop):
    """`kTogether` rows' places on the curve.

    `stray`, unless null, rises to INT32_MAX minus the first row that neither fits nor is padding.
    """

    header = "curve_kernels"
    variants = every(I=KEYS, D=AXES)
    includes = ("sort/curves.h", "sort/words.h")
    on_cpu = True
    grain = "256"
    arguments = """const I* coords, int64_t rows, int bits, bool hilbert, int64_t batches,
        int64_t* codes, int32_t* stray"""

    def body(self) -> Iterator[str]:
        yield """
            const int64_t begin = i * kTogether, side = int64_t(1) << bits;
            const int size = int(lesser<int64_t>(kTogether, rows - begin));
            Cells<D, kTogether> cells{};
            for (int j = 0; j < size; ++j) {
              const I* row = coords + (begin + j) * (D + 1);
              bool fits = within(row[0], batches), padding = row[0] == -1;
              VX_UNROLL for (int axis = 0; axis < D; ++axis) {
                cells.axes[axis][j] = uint32_t(row[axis + 1] & (side - 1));
                fits &= within(row[axis + 1], side);
                padding &= row[axis + 1] == -1;
              }
              if (stray && !fits && !padding) atomic_max(stray, int32_t(INT32_MAX - begin - j));
            }
            uint64_t places[kTogether];
            hilbert ? cells.hilbert_codes(bits, places) : cells.z_codes(places);
            for (int j = 0; j < size; ++j) {
              const int64_t batch = coords[(begin + j) * (D + 1)], place = places[j];
              codes[begin + j] = within(batch, batches) ? batch << D * bits | place : -1;
            }
        """


KERNELS = (
    ExtractDigits,
    RestoreKeys,
    GatherKeys,
    CountOnes,
    SurveyRows,
    PackWords,
    MarkRuns,
    RecordRuns,
    WriteUnique,
    EncodeCells,
)
