"""The loops over indices that go with a gather or a scatter."""

from collections.abc import Iterator

from codegen.core.kernel import Loop, every
from codegen.core.rows import RowLoop
from codegen.core.types import KEYS

_SEGMENTS = "segment_kernels"


class NarrowIndex(Loop):
    """`stray`, unless null, rises to INT32_MAX minus the first position outside [least, size)."""

    variants = every(I=KEYS)
    includes = ("scatter/index.h",)
    on_cpu = True
    arguments = "const I* index, int64_t least, int64_t size, int32_t* rows, int32_t* stray"

    def body(self) -> Iterator[str]:
        yield """
            const int64_t row = index[i];
            rows[i] = within(row, size) ? int32_t(row) : -1;
            const bool allowed = uint64_t(row) - least < uint64_t(size - least);
            if (!allowed && stray) atomic_max(stray, int32_t(INT32_MAX - i));
        """


class CopyOffsets(Loop):
    on_cpu = True
    index = "int32_t"
    arguments = "OffsetRun run, int64_t* offsets"

    def body(self) -> Iterator[str]:
        yield "offsets[i] = run.values[i];"


class AddBatchStarts(Loop):
    """Indices within a batch's parts, `m` for each part of `size` rows, as rows of the whole."""

    header = _SEGMENTS
    on_cpu = True
    index = "int32_t"
    arguments = "const int32_t* local, uint32_t m, uint32_t size, int32_t* rows"

    def body(self) -> Iterator[str]:
        yield "rows[i] = local[i] < 0 ? -1 : local[i] + int32_t(uint32_t(i) / m * size);"


class ListWinners(RowLoop):
    header = _SEGMENTS
    variants = every(I=KEYS)
    arguments = "const uint8_t* won, const I* index, int64_t size, int64_t* winners"

    def body(self) -> Iterator[str]:
        yield """
            if (!won[at] || !within(index[row], size)) return;
            winners[index[row] * channels + first] = row;
        """


class FindSegments(Loop):
    header = _SEGMENTS
    arguments = "Ragged batch, int32_t* index"

    def body(self) -> Iterator[str]:
        yield """
            if (i < batch.parts) assert_offsets(batch.sound(i));
            if (i < batch.rows) index[i] = int32_t(batch.part_of(i));
        """


class AssertIndex(Loop):
    header = _SEGMENTS
    variants = every(I=KEYS)
    index = "int32_t"
    arguments = "const I* index, int64_t least, int64_t size, int32_t* rows"

    def body(self) -> Iterator[str]:
        yield """
            const int64_t row = index[i];
            assert(least <= row && row < size && "index out of range");
            rows[i] = int32_t(row);
        """


KERNELS = (NarrowIndex, CopyOffsets, AddBatchStarts, ListWinners, FindSegments, AssertIndex)
