"""Kernels whose threads each take a few neighbouring channels of a row."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from codegen.core.kernel import Kernel, Variant, every


def with_packs(types: Iterable[str]) -> list[Variant]:
    """The variants among which `widest` chooses: one channel, or four if they fit 16 bytes."""
    wide = ("double", "int64_t")
    return [v for v in every(T=types, WIDTH=(1, 4)) if v["WIDTH"] == 1 or v["T"] not in wide]


class RowLoop(Kernel):
    """`launch(ctx, rows, channels, arguments...)`, where `WIDTH` divides the channels.

    The body handles `WIDTH` channels of `row` from `first` on, whose flat index is `at`. So it
    works out a row's addresses once for them all, and loads them with one instruction.
    """

    WIDTH: int = 1
    includes: ClassVar[Sequence[str]] = ("cuda/divider.h", "cuda/pack.h")

    def leading(self) -> str:
        return "uint32_t rows, Divider<uint64_t> packs"

    def launcher(self) -> tuple[str, list[str]]:
        return "int64_t rows, int64_t channels", [
            f"const int64_t packs = channels / {self.WIDTH};",
            "const Blocks blocks = ceil_div(rows * packs, kThreads);",
            *super().launcher()[1],
        ]

    def statements(self) -> list[str]:
        return self.located(self.thread())

    def thread(self) -> Iterator[str]:
        yield "uint64_t whole = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;"
        yield f"[[maybe_unused]] const uint64_t at = whole * {self.WIDTH};"
        yield f"const uint32_t first = uint32_t(packs.take(whole)) * {self.WIDTH};"
        yield "if (whole >= rows) return;"
        yield "const uint32_t row = uint32_t(whole);"
        yield f"const uint64_t channels = uint32_t(packs.value) * {self.WIDTH};"
        yield from self.body()

    def each(self, statement: str) -> str:
        """For each of the thread's channels, `j`."""
        return f"VX_UNROLL for (int j = 0; j < {self.WIDTH}; ++j) {statement}"


class Reduction(RowLoop):
    """`launch(ctx, groups, channels, arguments...)` combines each group's items, left to right.

    Aligned runs of 256 and of 65,536 items within one group are reduced first, by the same kernel,
    so a crowded group does not fall to one thread. `cuda/groups.h` says which those are.
    """

    includes: ClassVar[Sequence[str]] = (*RowLoop.includes, "cuda/groups.h")
    context = "Context&"
    total = "T"
    """The type of `totals[j]`, which is `A` in the C++."""
    start = "A(0)"
    term: str
    """Channel `j` of `item`, after `load`."""

    def load(self) -> Iterator[str]:
        yield from ()

    def combine(self, term: str) -> str:
        return f"totals[j] += {term};"

    def store(self) -> Iterator[str]:
        """Writes the `totals` of the group `row`."""
        raise NotImplementedError

    def leading(self) -> str:
        return f"{super().leading()}, Groups groups, Runs<{self.total}> runs"

    def launcher(self) -> tuple[str, list[str]]:
        return "Groups groups, int64_t channels", [
            f"for_each_level<{self.resolved(self.total)}>(",
            "    ctx, groups, channels, [&](int64_t rows, const auto& runs) {",
            *(f"      {line}" for line in super().launcher()[1]),
            "    });",
        ]

    def body(self) -> Iterator[str]:
        yield f"using A = {self.total};"
        yield f"Pack<A, {self.WIDTH}> totals;"
        yield self.each(f"totals[j] = {self.start};")
        yield """
            uint32_t next, end;
            if (!runs.span(groups, row, next, end)) return;
            while (next < end) {
              if (const A* run = runs.take(next, end, channels)) {
        """
        yield self.each(self.combine("run[first + j]"))
        yield "continue;"
        yield "}"
        yield """
            #pragma unroll 2
            for (const uint32_t stop = runs.boundary(next, end); next < stop; ++next) {
              const uint32_t item = groups.order[next];
        """
        yield from self.load()
        yield self.each(self.combine(self.term))
        yield "}"
        yield "}"
        yield "if (runs.written) return totals.store(runs.written + at);"
        yield from self.store()
