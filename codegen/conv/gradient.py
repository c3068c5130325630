"""The CUDA kernels of a convolution's weight gradient."""

from collections.abc import Iterator

from codegen.conv.tiled import Tiled
from codegen.conv.variants import GRADIENT, TF32, constants
from codegen.core.kernel import Kernel, Variant, every


class _Pairs(Kernel):
    """A warp takes 32 rows of the table, with a lane for each offset."""

    header = "gradient_kernels"
    includes = ("conv/cuda_problems.h",)
    threads = 128

    def body(self) -> Iterator[str]:
        yield """
            const int64_t band = int64_t(blockIdx.x) * 4 + threadIdx.x / 32, first = band * 32;
            if (band >= bands) return;
            const int count = int(lesser<int64_t>(table.rows - first, 32));
        """
        yield "for (int k = threadIdx.x % 32; k < table.volume; k += 32) {"
        yield from self.offset()
        yield "}"

    def offset(self) -> Iterator[str]:
        raise NotImplementedError


class ConvCountPairs(_Pairs):
    """Counts the pairs of each offset in each 32 rows. `counts` has one more entry, for a scan."""

    arguments = "Table table, int64_t bands, int32_t* counts"

    def offset(self) -> Iterator[str]:
        yield """
            counts[k * bands + band] = __popc(table.holders(first, 1, count, k));
            if (k == 0 && band == 0) counts[table.volume * bands] = 0;
        """


class ConvListPairs(_Pairs):
    """Lists each offset's pairs in the order of their rows. `starts` is the scan of the counts."""

    arguments = "Table table, int64_t bands, const int32_t* starts, bool swapped, Pairs pairs"

    def offset(self) -> Iterator[str]:
        yield """
            // The scan may wrap around, which differences survive.
            uint32_t place = uint32_t(starts[k * bands + band]) - uint32_t(starts[k * bands]);
            uint2* list = pairs.lists + k * pairs.capacity;
            table.each_link(first, 1, count, k, [&](int r, uint32_t input) {
              const uint32_t output = uint32_t(first) + r;
              const uint2 pair{swapped ? output : input, swapped ? input : output};
              if (input < table.inputs) list[place++] = pair;
            });
            if (band < bands - 1) continue;
            pairs.counts[k] = place;
            VX_ROLLED
            for (; place % Pairs::kRound; ++place) list[place] = {UINT32_MAX, UINT32_MAX};
        """


class Gradient(Tiled):
    """A block sums one tile of one offset's matrix, over one split of that offset's pairs.

    A line of an operand is one pair, so both are read transposed.
    """

    tiles = GRADIENT
    variants = constants(GRADIENT)
    header = "gradient_kernels"
    includes = ("conv/cuda_problems.h",)
    arguments = "GradientProblem<T> problem"

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        tile = self.tile
        self.down = tile.rows // tile.warps[0] // 16
        self.pieces = tile.columns // tile.warps[1] // 8
        self.chunks = tile.rows * self.engine.size // 16
        """Of a line. The tile is square."""
        self.width = min(self.chunks, 8, self.threads // 8)
        """The threads that copy a line."""
        self.copiers = self.threads // self.width

    def body(self) -> Iterator[str]:
        yield f"""
            constexpr int kDown = {self.down}, kPieces = {self.pieces}, kWidth = {self.width};
            constexpr int kAcross = {self.tile.warps[1]}, kStages = {self.tile.stages};
            constexpr int kSize = 16 / sizeof(T), kOperandBytes = DEPTH * ROWS * sizeof(T);
            constexpr int kStageBytes = 2 * kOperandBytes;
            using Tile = gemm::Tile<DEPTH, kWidth>;
            __shared__ alignas(128) char stages[kStages * kStageBytes];
            const uint32_t shared = ptx::shared_address(stages);

            unsigned k = blockIdx.x, tile = problem.tiles.take(k);
            const unsigned split = blockIdx.y, matrix = k, group = problem.groups.take(k);
            const uint32_t count = problem.pairs.counts[k], share = problem.splits.share(count);
            const uint32_t begin = split * share;
            if (begin >= count) return;
            const unsigned left = problem.panels.take(tile) * COLUMNS, top = tile * ROWS;
            const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
            const unsigned own_top = warp / kAcross * kDown * 16;
            const unsigned own_left = warp % kAcross * kPieces * 8;
        """
        yield from self._copy_addresses()
        yield from self.either(self._fragment_addresses, self._value_addresses)
        yield """
            const uint32_t a_from = ptx::pinned(a_at), b_from = ptx::pinned(kOperandBytes + b_at);
            gemm::Sum<T> sums[kDown][kPieces][4] = {};
            uint32_t stage = 0, vacant = (kStages - 1) * kStageBytes;
            const int steps = (lesser(count - begin, share) + DEPTH - 1) / DEPTH;
        """
        yield from self._next_pairs()
        yield "VX_ROLLED"
        yield "for (int step = 1 - kStages; step < steps; ++step) {"
        yield """
            // Past the barrier, this step has come, and every warp has left the last one.
            ptx::await_copies<kStages - 2>();
            __syncthreads();
        """
        yield "if (step + kStages <= steps) {"
        yield from self._copies()
        yield "if (step + kStages < steps) next_pairs();"
        yield "}"
        yield "ptx::commit_copies();"
        yield "if (step >= 0) {"
        yield from self.either(self._tensor_products, self._plain_products)
        yield "}"
        yield """
            vacant = stage;
            stage = stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
        """
        yield "}"
        yield "problem.partial.store(sums, split, matrix, top + own_top, left + own_left);"

    def _copy_addresses(self) -> Iterator[str]:
        yield """
            const unsigned chunk = threadIdx.x % kWidth, line = threadIdx.x / kWidth;
            const unsigned a_chunk = top / kSize + chunk, b_chunk = left / kSize + chunk;
            const uint32_t to = ptx::pinned(shared + Tile::at(line, chunk));
            const char* a_rows = problem.a.at(group, a_chunk);
            const char* b_rows = problem.b.at(group, b_chunk);
            const uint2* list = problem.pairs.lists + k * problem.pairs.capacity + begin + line;
        """
        for name in "ab":
            for chunk in range(0, self.chunks, self.width):
                rows = f"problem.{name}.count_at({name}_chunk + {chunk})"
                yield f"const uint32_t {name}_count{chunk} = ptx::pinned({rows});"

    def _next_pairs(self) -> Iterator[str]:
        """The rows of a step are read a step before their copies start."""
        rounds = self.tile.depth // self.copiers
        yield f"uint2 pairs[{rounds}];"
        yield "const auto next_pairs = [&] {"
        for r in range(rounds):
            yield f"pairs[{r}] = list[{r * self.copiers}];"
        yield "list += DEPTH;"
        yield "};"
        yield "next_pairs();"

    def _copies(self) -> Iterator[str]:
        for r, line in enumerate(range(0, self.tile.depth, self.copiers)):
            for name, row, base in (("a", "x", ""), ("b", "y", "kOperandBytes + ")):
                source = f"ptx::indexed({name}_rows, pairs[{r}].{row}, problem.{name}.stride)"
                for chunk in range(0, self.chunks, self.width):
                    copy = f"ptx::copy_async<{base}Tile::at({line}, {chunk}), {16 * chunk}>"
                    yield f"{copy}(to + vacant, {source}, pairs[{r}].{row} < {name}_count{chunk});"

    def _fragment_addresses(self) -> Iterator[str]:
        if self.engine is TF32:
            # No instruction transposes words. Any order of pairs serves, and this spares the banks.
            yield """
                const uint32_t a_at = Tile::value_at<T>(lane % 4 * 2, own_top + lane / 4);
                const uint32_t b_at = Tile::value_at<T>(lane % 4 * 2, own_left + lane / 4);
            """
        else:
            yield """
                const uint32_t a_at =
                    shared + Tile::at(lane / 16 * 8 + lane % 8, own_top / 8 + lane / 8 % 2);
                const uint32_t b_at = shared + Tile::at(lane % 16, own_left / 8 + lane / 16);
            """

    def _value_addresses(self) -> Iterator[str]:
        yield """
            const uint32_t a_at = Tile::value_at<T>(0, own_top + lane / 4);
            const uint32_t b_at = Tile::value_at<T>(0, own_left + lane % 4 * 2);
        """

    def _tensor_products(self) -> Iterator[str]:
        yield "uint32_t a[kDown][4], b[kPieces / 2][4];"
        for line in range(0, self.tile.depth, 32 // self.engine.size):
            for name, count in (("a", self.down), ("b", self.pieces // 2)):
                for piece in range(count):
                    yield from self._fragment(name, piece, line)
            if self.engine is TF32:
                yield "gemm::round_to_tf32(b);"
            for piece in range(self.down):
                yield f"gemm::multiply<T>(sums[{piece}], a[{piece}], b);"

    def _fragment(self, name: str, piece: int, line: int) -> Iterator[str]:
        """Sixteen channels of an operand, 32 bytes deep."""
        if self.engine is not TF32:
            yield f"Tile::load<{line}, {2 * piece}, true>({name}[{piece}], {name}_from + stage);"
            return
        for word in range(4):
            deep, far = divmod(word, 2) if name == "a" else divmod(word, 2)[::-1]
            place = f"{name}_from + stage, {line + deep}, {16 * piece + 8 * far}"
            yield f"{name}[{piece}][{word}] = Tile::value<uint32_t>(stages, {place});"

    def _plain_products(self) -> Iterator[str]:
        yield "gemm::multiply_pairs<T, Tile>(sums, stages, a_from + stage, b_from + stage);"


class ConvAddSplits(Kernel):
    """Adds the splits' sums in order. A block has 32 runs of four sums of each of 16 offsets."""

    variants = every(T=("Half", "BFloat16", "float", "double"))
    header = "gradient_kernels"
    includes = ("conv/cuda_problems.h",)
    arguments = "Partial<Wide<T>> partial, const uint32_t* counts, Splits splits, Target<T> target"
    threads = 512

    def body(self) -> Iterator[str]:
        yield """
            using Sums = Pack<Wide<T>, 4>;
            unsigned task = blockIdx.x;
            const unsigned first_k = target.bundles.take(task) * 16, first = task * 32;
            unsigned k = first_k + threadIdx.x / 32, run = first + threadIdx.x % 32;
            Sums total{};
            if (k < target.volume && run < target.runs) {
              const uint32_t count = counts[k], share = splits.share(count);
              const Wide<T>* sums = partial.data + (int64_t(k) * target.runs + run) * 4;
              _Pragma("unroll 2")
              for (uint32_t begin = 0; begin < count; begin += share, sums += partial.size) {
                const Sums part = *reinterpret_cast<const Sums*>(sums);
                VX_UNROLL
                for (int i = 0; i < 4; ++i) total.values[i] += part.values[i];
              }
            }
            // Neighbouring threads write whatever the weight's layout keeps together.
            if (target.by_column > 1) {
              __shared__ Sums totals[16][33];
              totals[threadIdx.x / 32][threadIdx.x % 32] = total;
              __syncthreads();
              total = totals[threadIdx.x % 16][threadIdx.x / 16];
              k = first_k + threadIdx.x % 16, run = first + threadIdx.x / 16;
            }
            if (k < target.volume && run < target.runs) target.store(total, k, run);
        """
