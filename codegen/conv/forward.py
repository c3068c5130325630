"""The CUDA kernel of convolution and of its features' gradient: output-stationary implicit GEMM."""

from collections.abc import Iterator

from codegen.conv.tiled import Tiled
from codegen.conv.variants import BAND, FORWARD, I8, TF32, constants
from codegen.core.kernel import Variant


class Forward(Tiled):
    """A block owns a tile of the plan's rows and of one group's output channels.

    A warp has one band of the rows. The block walks the offsets that any of its bands has. A warp
    gathers only where its band has the offset, and multiplies only the halves that have it.
    """

    tiles = FORWARD
    variants = constants(FORWARD)
    header = "forward_kernels"
    includes = ("conv/cuda_problems.h",)
    arguments = "ForwardProblem<T> problem"

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        tile = self.tile
        self.bands, self.across = tile.warps
        self.width = tile.depth // 16
        """The chunks of a line in a step."""
        self.pieces = tile.columns // self.across // 8
        """A warp's columns, in eights."""
        self.a_rounds = BAND * self.width // (32 * self.across)
        self.b_rounds = tile.columns * self.width // self.threads
        self.stage_bytes = (tile.rows + tile.columns) * tile.depth
        self.narrow = tile.depth == 32
        """Whether an offset is always one step."""
        self.gathers = "newest" if self.bands > 1 else "true"
        """Whether a warp's band has the block's newest offset."""

    def body(self) -> Iterator[str]:
        yield f"""
            constexpr int kBands = {self.bands}, kAcross = {self.across}, kPieces = {self.pieces};
            constexpr int kWidth = {self.width}, kStages = {self.tile.stages};
            constexpr int kStageBytes = {self.stage_bytes}, kRounds = {self.a_rounds};
            using Tile = gemm::Tile<ROWS + COLUMNS, kWidth>;  // A's rows, then B's columns
            __shared__ alignas(128) char stages[kStages * kStageBytes];
            const uint32_t shared = ptx::shared_address(stages);
            const Plan& plan = problem.plan;

            const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, own = warp / kAcross;
            unsigned task = blockIdx.x;
            const unsigned left = problem.panels.take(task) * COLUMNS;
            const unsigned group = problem.groups.take(task), top = task * kBands, band = top + own;
            const unsigned own_left = warp % kAcross * kPieces * 8;
            const int64_t channel = int64_t(group) * problem.columns + left;
            const int columns = lesser(int(problem.columns - left), COLUMNS);
            const int32_t* order = plan.order + int64_t(band) * 32;
            ptx::prefetch(order);
            const auto affine = problem.finish.affine_of(channel, threadIdx.x, columns);
        """
        yield from self._copy_addresses()
        yield from self.either(self._fragment_addresses, self._value_addresses)
        yield """
            gemm::Sum<T> sums[2][kPieces][4] = {};
            uint32_t stage = 0, vacant = (kStages - 1) * kStageBytes;
        """
        yield "int word = 0;"
        yield "do {"
        yield from self._walk()
        yield "} while (++word < plan.words);"
        yield """
            auto* affines = reinterpret_cast<Affine<Wide<T>>*>(stages);
            problem.finish.share(affine, affines, columns);
            const int own_columns = columns - int(own_left);
        """
        place = "order, channel + own_left, own_columns, affines + own_left"
        if self.engine is not I8:
            yield "if (problem.finish.epilogue.moments.means) {"
            yield f"problem.finish.measure(sums, band, {place});"
            yield "}"
        yield f"problem.finish(sums, {place});"

    def _copy_addresses(self) -> Iterator[str]:
        """A thread copies the same chunk of the same few lines in every step."""
        yield """
            const unsigned chunk = threadIdx.x % kWidth;
            const unsigned copier = threadIdx.x % (32 * kAcross) / kWidth;
            const unsigned first_round = copier / 8 * kRounds, line = threadIdx.x / kWidth;
            const unsigned a_line = own * 32 + first_round * 8 + copier % 8;
            const uint32_t a_to = ptx::pinned(shared + Tile::at(a_line, chunk));
            const uint32_t b_to = ptx::pinned(shared + Tile::at(ROWS + line, chunk));
            const char* features = problem.features.at(group, chunk);
            const int row_bytes = problem.features.group_bytes;
            const int own_bytes = ptx::pinned(row_bytes - 16 * chunk);
        """
        for r in range(self.b_rounds):
            # Past the last column it copies that one again, and nobody stores those sums.
            column = f"column_at<kPieces>(line + {r * self.threads // self.width})"
            yield f"const uint32_t column{r} = left + lesser({column}, columns - 1);"

    def _fragment_addresses(self) -> Iterator[str]:
        yield """
            const unsigned b_line = ROWS + own_left + lane / 16 * 8 + lane % 8;
            const uint32_t a_from = ptx::pinned(shared + Tile::at(own * 32 + lane % 16, lane / 16));
            const uint32_t b_from = ptx::pinned(shared + Tile::at(b_line, lane / 8 % 2));
        """

    def _value_addresses(self) -> Iterator[str]:
        yield """
            const uint32_t a_from = ptx::pinned(Tile::at(own * 32 + lane / 4, 0));
            const uint32_t b_from = ptx::pinned(Tile::at(ROWS + own_left + lane % 4 * 2, 0));
        """

    def _walk(self) -> Iterator[str]:
        """The steps of one word of offsets, whose copies run `kStages - 1` steps ahead."""
        masks = " | ".join(f"live[{b}].x | live[{b}].y" for b in range(self.bands))
        parts = 1 if self.narrow else "problem.parts"
        yield f"""
            const uint2* live = plan.live + int64_t(word) * plan.bands + top;
            uint32_t offsets = {masks};
            if (!offsets) continue;
            // Two bits say which halves have an offset. Each lane has those of one offset.
            const uint32_t halves = live[own].x >> lane & 1 | (live[own].y >> lane & 1) << 1;
            const int32_t* lines = plan.links + (int64_t(band) * plan.volume + word * 32) * 32;
            if (halves) ptx::prefetch(lines + lane * 32);
            lines = ptx::indexed(lines, ptx::pinned(copier % 8 * 4 + first_round), 4u);
            const char* matrices = problem.weight.at(word * 32, group, chunk);

            // `pending` has the bits of each step in flight, the oldest as bits 1 and 2.
            uint32_t pending = 0, newest;
            Pack<uint32_t, kRounds> inputs;
            const char *a_part, *b_part;
            [[maybe_unused]] int at;
            int turns = __popc(offsets) * {parts} + kStages - 1;
        """
        yield "const auto next_offset = [&] {"
        yield f"""
            const int k = ptx::take_top_bit(offsets);
            newest = __shfl_sync(kAllLanes, halves << 2 * kStages - 1, k);
            if ({self.gathers}) inputs = read_links<kRounds>(ptx::indexed(lines, k, 128));
            a_part = features, b_part = ptx::indexed(matrices, k, problem.weight.by_offset);
            at = 0;
        """
        yield "};"
        yield "next_offset();"
        yield "VX_ROLLED"
        yield "do {"
        yield """
            // Past the barrier, this step has come, and every warp has left the last one.
            ptx::await_copies<kStages - 2>();
            __syncthreads();
        """
        yield "if (turns >= kStages) {"
        yield from self._copies()
        yield "}"
        yield "ptx::commit_copies();"
        yield "if (pending & 6) {"
        yield from self.either(self._tensor_products, self._plain_products)
        yield "}"
        yield """
            pending >>= 2;
            vacant = stage;
            stage = stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
        """
        yield "} while (--turns);"

    def _copies(self) -> Iterator[str]:
        yield f"const bool inside = {0 if self.narrow else 'at'} < own_bytes;"
        for r in range(self.b_rounds):
            source = f"ptx::indexed(b_part, column{r}, problem.weight.by_column)"
            yield f"ptx::copy_async<{r * self.threads * 16}>(b_to + vacant, {source}, inside);"
        yield f"if ({self.gathers}) {{"
        yield "const uint32_t count = inside ? problem.features.count : 0;"
        for r in range(self.a_rounds):
            source = f"ptx::indexed(a_part, inputs[{r}], problem.features.stride)"
            offset = r * 8 * self.tile.depth
            yield f"ptx::copy_async<{offset}>(a_to + vacant, {source}, inputs[{r}] < count);"
        yield "pending |= newest;"
        yield "}"
        if self.narrow:
            yield "if (offsets) next_offset();"
        else:
            yield """
                a_part += DEPTH, b_part += DEPTH, at += DEPTH;
                if (at >= row_bytes && offsets) next_offset();
            """

    def _tensor_products(self) -> Iterator[str]:
        yield "uint32_t a[2][4], b[kPieces / 2][4];"
        for chunk in range(0, self.width, 2):
            for half in range(2):
                yield f"Tile::load<{16 * half}, {chunk}>(a[{half}], a_from + stage);"
            for pair in range(self.pieces // 2):
                yield f"Tile::load<{16 * pair}, {chunk}>(b[{pair}], b_from + stage);"
            if self.engine is TF32:
                yield "if (!problem.weight.rounded) gemm::round_to_tf32(b);"
            for half in range(2):
                yield f"if (pending & {2 << half}) gemm::multiply<T>(sums[{half}], a[{half}], b);"

    def _plain_products(self) -> Iterator[str]:
        operands = "stages, a_from + stage, b_from + stage"
        yield f"gemm::multiply_rows<T, Tile>(sums, {operands}, pending >> 1);"
