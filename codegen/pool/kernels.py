"""Pooling's folds over a row's live neighbours. One description gives both devices' loops."""

from collections.abc import Iterator, Sequence

from codegen.core.kernel import Loop, Variant
from codegen.core.rows import RowLoop, with_packs
from codegen.core.target import Target
from codegen.core.types import FLOATS


class Fold(RowLoop):
    """`launch(ctx, table, source, arguments...)`, where the table names rows of `source`.

    For each output element `total` begins as `start`, becomes `step` for each live offset `k` in
    order, and `finish` is stored in `out`. These expressions see an array `x` of `gathered` as
    `x_from`, the neighbour's element, and one of `own` as `x_to`, the output's. `live` counts the
    neighbours, and `W` is the type in which `T` is computed.
    """

    variants = with_packs(FLOATS.values())
    includes = ("pool/fold.h",)
    total = "W"
    start = "0"
    step: str
    finish = "T(total)"
    gathered: Sequence[str] = ()
    own: Sequence[str] = ()

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.on_cpu = self.WIDTH == 1

    def declare(self, target: Target) -> None:
        if not target.is_cpu:
            return super().declare(target)
        self.add_launcher("In<int32_t> table, In<T> source", self.located(self.cpu_loop()))

    def leading(self) -> str:
        return f"{super().leading()}, In<int32_t> table, uint32_t inputs"

    def launcher(self) -> tuple[str, list[str]]:
        sizes = "rows = table.dim(0), inputs = source.dim(0), channels = source.dim(1)"
        return "In<int32_t> table, In<T> source", [
            f"const int64_t {sizes};",
            *super().launcher()[1],
        ]

    def body(self) -> Iterator[str]:
        yield "using W = Wide<T>;"
        yield f"Pack<{self.total}, WIDTH> totals;"
        yield self.each(f"totals[j] = {self.start};")
        for name in self.own:
            yield f"const auto {name}_own = load_pack<WIDTH>({name} + at);"
        yield """
            const uint32_t volume = uint32_t(table.dim(1));
            const int32_t* links = table + uint64_t(row) * volume;
            int32_t live = 0;
            for (int32_t k = 0; k < int32_t(volume); ++k) {
              const uint32_t from = links[k];
              if (from >= inputs) continue;
              ++live;
        """
        for name in self.gathered:
            yield f"const auto {name}_pack = load_pack<WIDTH>({name} + from * channels + first);"
        yield self.each("{")
        yield from (f"const auto {name}_from = {name}_pack[j];" for name in self.gathered)
        yield from (f"const auto {name}_to = {name}_own[j];" for name in self.own)
        yield f"{self.total}& total = totals[j];"
        yield f"total = {self.step};"
        yield "}"
        yield "}"
        yield "Pack<std::remove_pointer_t<decltype(out)>, WIDTH> results;"
        yield self.each("{")
        yield f"const {self.total} total = totals[j];"
        yield f"results[j] = {self.finish};"
        yield "}"
        yield "results.store(out + at);"

    def cpu_loop(self) -> Iterator[str]:
        total = self.total
        yield "using W = Wide<T>;"
        yield f"auto step = [=]({total} total, int64_t from, int64_t to, int32_t k, int64_t) {{"
        yield from (f"const auto {name}_from = {name}[from];" for name in self.gathered)
        yield from (f"const auto {name}_to = {name}[to];" for name in self.own)
        yield f"return {total}({self.step});"
        yield "};"
        yield f"auto finish = [=]({total} total, int64_t to, int32_t live, int64_t) {{"
        yield f"out[to] = {self.finish};"
        yield "};"
        yield f"fold_neighbors(ctx, table, source, {total}({self.start}), step, finish);"


class FindMaxima(Fold):
    """NaN propagates."""

    arguments = "const T* x, bool from_zero, T* out"
    gathered = ("x",)
    start = "from_zero ? W(0) : -W(INFINITY)"
    step = "(W(x_from) > total) | (W(x_from) != W(x_from)) ? W(x_from) : total"
    finish = "T(live ? total : W(0))"


class FindWinners(Fold):
    """The offset of the first maximum, or of the last NaN as in torch."""

    arguments = "const T* x, const T* maxima, int16_t* out"
    gathered, own = ("x",), ("maxima",)
    total, start = "int32_t", "-1"
    step = "((total < 0) & (W(x_from) == W(maxima_to))) | (W(x_from) != W(x_from)) ? k : total"
    finish = "int16_t(total)"


class SumWhereWon(Fold):
    """Over the reverse table."""

    arguments = "const T* grad, const int16_t* winners, T* out"
    gathered = ("grad", "winners")
    step = "total + (winners_from == k ? W(grad_from) : W(0))"


class SumWhereTied(Fold):
    """Over the reverse table."""

    arguments = "const T* grad, const T* maxima, const T* x, T* out"
    gathered, own = ("grad", "maxima"), ("x",)
    step = "total + (W(maxima_from) == W(x_to) ? W(grad_from) : W(0))"


class SumNeighbors(Fold):
    arguments = "const T* x, bool average, T* out"
    gathered = ("x",)
    step = "total + W(x_from)"
    finish = "T(W(total / (average && live ? live : 1)))"


class SumManyNeighbors(SumNeighbors):
    """A long float32 sum loses digits that a float32 result could have shown."""

    variants = with_packs(["float"])
    total = "double"


class FoldElements(Loop):
    """The fold of `pool/cpu.h`, with its functors, and a thread for each element."""

    header = "any_fold"
    includes = ("cuda/divider.h",)
    functors = ("A", "Step", "Finish")
    arguments = """In<int32_t> table, int64_t inputs, Divider<uint64_t> channels, A start,
        Step step, Finish finish"""

    def body(self) -> Iterator[str]:
        yield """
            uint64_t m = i;
            const int64_t c = channels.take(m), volume = table.dim(1);
            A total = start;
            int32_t live = 0;
            for (int32_t k = 0; k < volume; ++k) {
              const int64_t row = table[m * volume + k];
              if (!within(row, inputs)) continue;
              total = step(total, row * int64_t(channels.value) + c, i, k, c);
              ++live;
            }
            finish(total, i, live, c);
        """


KERNELS = (
    FindMaxima,
    FindWinners,
    SumWhereWon,
    SumWhereTied,
    SumNeighbors,
    SumManyNeighbors,
    FoldElements,
)
