"""The CUDA kernels that make a table's `Plan`, and the one that aligns a convolution's operands."""

from collections.abc import Iterator

from codegen.core.kernel import Kernel, Variant, every

_RUNS = (64, 128)
"""Short runs give a short table enough blocks."""
_SPANS = (2048, 32768)


class ConvSortRuns(Kernel):
    """A block sorts a run of rows by their masks of offsets. Offsets 31 apart share a bit.

    The rarest offsets among 128 samples of the run's `span` of rows are the top bits.
    """

    variants = every(RUN=_RUNS)
    header = "plan_kernels"
    includes = ("conv/cuda_plan.h",)
    arguments = "Table table, int span, Sorted sorted"
    RUN: int

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.threads = self.RUN

    def body(self) -> Iterator[str]:
        yield """
            __shared__ int32_t counts[4][32], ranked[32];
            __shared__ alignas(16) uint32_t keys[RUN];
            const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
            const int64_t top = int64_t(blockIdx.x) * RUN, begin = top & -int64_t(span);
            const int stride = greater(int(lesser<int64_t>(table.rows - begin, span)) / 128, 1);
            uint32_t own = 0;
            // Four bands are samples. Then each warp takes its own.
            VX_ROLLED
            for (int band = warp; band < 4 + RUN / 32; band += RUN / 32) {
              const bool samples = band < 4;
              const int64_t first = samples ? begin + band * 32 * stride : top + warp * 32;
              const int count = int(lesser<int64_t>(table.rows - first, 32));
              own = 0;
              for (int k = lane; k < table.volume && lane < 31; k += 31) {
                own |= table.holders(first, samples ? stride : 1, count, k);
              }
              if (samples) counts[band][lane] = __popc(own);
            }
            __syncthreads();
        """
        yield from self._rank_offsets()
        yield from self._key()
        yield from self._place()

    def _rank_offsets(self) -> Iterator[str]:
        yield """
            if (warp == 0) {
              const int count =
                  counts[0][lane] + counts[1][lane] + counts[2][lane] + counts[3][lane];
              const int distinct = count * 32 - lane;
              int commoner = 0;
              VX_UNROLL
              for (int other = 0; other < 32; ++other) {
                if (__shfl_sync(kAllLanes, distinct, other) > distinct) ++commoner;
              }
              ranked[commoner] = lane;
            }
            __syncthreads();
        """

    def _key(self) -> Iterator[str]:
        yield "// From the rows that have each offset to the offsets that each row has."
        yield "uint32_t mask = __shfl_sync(kAllLanes, own, ranked[lane]);"
        for gap in (16, 8, 4, 2, 1):
            low = sum(1 << bit for bit in range(32) if not bit & gap)
            yield f"mask = swap_corners<{gap}, {low:#010x}>(mask);"
        yield """
            // Its place in the Gray code, where neighbours differ less than they do in binary. The
            // busiest rows come first, and padding last.
            for (int shift = 1; shift < 32; shift *= 2) mask ^= mask >> shift;
            const uint32_t key = INT32_MAX - mask;
            keys[threadIdx.x] = key;
            __syncthreads();
        """

    def _place(self) -> Iterator[str]:
        yield """
            int place = __popc(__match_any_sync(kAllLanes, key) & (1u << lane) - 1);
            VX_UNROLL
            for (int other = 0; other < RUN; other += 4) {
              const uint32_t bound = key + (other / 32 < warp);
              const uint4 four = *reinterpret_cast<const uint4*>(keys + other);
              place += (four.x - bound >> 31) + (four.y - bound >> 31);
              place += (four.z - bound >> 31) + (four.w - bound >> 31);
            }
            sorted.keys[top + place] = key;
            sorted.rows[top + place] = uint32_t(top) + threadIdx.x;
        """


class ConvMergeRuns(Kernel):
    """Each key searches every sorted run of its span for its place. Ties keep their order.

    With no `to.keys`, it writes the plan's order.
    """

    variants = every(RUN=(*_RUNS, _SPANS[0]))
    header = "plan_kernels"
    includes = ("conv/cuda_plan.h",)
    arguments = "Sorted from, Sorted to, uint32_t rows, Plan plan"
    threads = 64
    RUN: int

    def body(self) -> Iterator[str]:
        yield f"""
            constexpr uint32_t kSpan = {_SPANS[self.RUN in _SPANS]};
            const uint32_t i = blockIdx.x * 64 + threadIdx.x, begin = i / kSpan * kSpan;
            const uint32_t own = i / RUN * RUN, end = lesser(begin + kSpan, gridDim.x * 64);
            const uint32_t key = from.keys[i], row = from.rows[i];
            uint32_t place = begin + i % RUN;
        """
        yield "VX_ROLLED"
        yield "for (uint32_t run = begin; run < end; run += 4 * RUN) {"
        yield from self._search(range(4))
        yield "}"
        yield """
            if (to.keys) {
              to.keys[place] = key;
              to.rows[place] = row;
            } else if (place < plan.bands * 32) {
              plan.order[Plan::slot(place)] = row < rows ? int32_t(row) : -1;
            }
        """

    def _search(self, runs: range) -> Iterator[str]:
        """Several at once, since each waits for its loads. No key is below a bound of 0."""
        for r in runs:
            yield f"""
                const uint32_t run{r} = run + {r} * RUN < end ? run + {r} * RUN : own;
                const uint32_t bound{r} = run{r} == own ? 0 : key + (run{r} < own);
                const uint32_t* at{r} = from.keys + run{r};
            """
        for gap in (*(self.RUN >> shift for shift in range(1, self.RUN.bit_length())), 1):
            for r in runs:
                yield f"if (at{r}[{gap - 1}] < bound{r}) at{r} += {gap};"
        for r in runs:
            yield f"place += uint32_t(at{r} - from.keys) - run{r};"


class ConvWriteLinks(Kernel):
    """A warp copies a band's links from the table, with a lane for each offset."""

    header = "plan_kernels"
    includes = ("conv/cuda_plan.h",)
    arguments = "Table table, Plan plan"
    threads = 64

    def body(self) -> Iterator[str]:
        yield """
            const uint32_t band = blockIdx.x * 2 + threadIdx.x / 32;
            const int4* order = reinterpret_cast<const int4*>(plan.order) + int64_t(band) * 8;
        """
        yield "for (int word = 0; word < plan.words; ++word) {"
        yield """
            const int k = word * 32 + threadIdx.x % 32;
            const int32_t* column = table.data + lesser(k, table.volume - 1);
            const auto link = [&](int32_t row) {
              const uint64_t at = uint64_t(uint32_t(row)) * uint32_t(table.volume);
              return row < 0 ? UINT32_MAX : __ldg(column + at);
            };
            uint4 links[8];
            uint32_t upper = UINT32_MAX, lower = UINT32_MAX;
            VX_UNROLL
            for (int i = 0; i < 8; ++i) {
              const int4 rows = order[i];
              links[i] = {link(rows.x), link(rows.y), link(rows.z), link(rows.w)};
              upper = lesser(upper, lesser(links[i].x, links[i].y));
              lower = lesser(lower, lesser(links[i].z, links[i].w));
            }
            const uint32_t inputs = k < table.volume ? table.inputs : 0;
            const uint2 live{__ballot_sync(kAllLanes, upper < inputs),
                             __ballot_sync(kAllLanes, lower < inputs)};
            if (threadIdx.x % 32 == 0) plan.live[int64_t(word) * plan.bands + band] = live;
            if (lesser(upper, lower) >= inputs) continue;
            int32_t* slots = plan.links + (int64_t(band) * plan.volume + k) * 32;
            VX_UNROLL
            for (int i = 0; i < 8; ++i) reinterpret_cast<uint4*>(slots)[i] = links[i];
        """
        yield "}"


class ConvAlign(Kernel):
    """Makes two copies in one launch, of elements of type E. A thread writes one chunk."""

    variants = every(E=("uint8_t", "uint16_t", "uint32_t", "uint64_t"))
    header = "align_kernels"
    includes = ("conv/cuda_operands.h",)
    arguments = "Copy first, Copy second"
    threads = 128

    def body(self) -> Iterator[str]:
        yield """
            const unsigned blocks = (first.count + 127) / 128;
            if (blockIdx.x < blocks) return first.run<E>(blockIdx.x * 128 + threadIdx.x);
            second.run<E>((blockIdx.x - blocks) * 128 + threadIdx.x);
        """
