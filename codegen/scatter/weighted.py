"""The weighted sums of `scatter/cuda_weighted.h`. Weights that are not given are ones."""

from collections.abc import Iterator

from codegen.core.kernel import Kernel, every
from codegen.core.rows import Reduction, RowLoop, with_packs
from codegen.core.types import REALS

_HEADER = "weighted_kernels"


class BlendRows(RowLoop):
    header = _HEADER
    variants = with_packs(REALS.values())
    arguments = "const T* src, const int32_t* index, const T* weights, uint32_t k, T* out"

    def body(self) -> Iterator[str]:
        yield """
            Pack<T, WIDTH> sums{};
            for (uint32_t link = row * k; link < (row + 1) * k; ++link) {
              const int32_t from = index[link];
              if (from < 0) continue;
              const T weight = weights ? weights[link] : T(1);
              const auto values = load_pack<WIDTH>(src + uint32_t(from) * channels + first);
        """
        yield self.each("sums[j] += weight * values[j];")
        yield "}"
        yield "sums.store(out + at);"


class SpreadRows(Reduction):
    """`out` is [batches, channels, size], and starts as zeros: most cells of a grid are empty."""

    header = _HEADER
    variants = with_packs(REALS.values())
    arguments = """const T* src, const T* weights, Divider<uint32_t> k, Divider<uint32_t> size,
        T* out"""
    term = "weight * values[j]"

    def load(self) -> Iterator[str]:
        yield """
            const T weight = weights ? weights[item] : T(1);
            const auto values = load_pack<WIDTH>(src + k.quotient(item) * channels + first);
        """

    def store(self) -> Iterator[str]:
        yield """
            if (end == groups.starts[row]) return;
            uint32_t batch = row;
            const uint32_t cell = size.take(batch);
            T* to = out + (batch * channels + first) * size.value + cell;
        """
        yield self.each("to[j * uint64_t(size.value)] = totals[j];")


class DotRows(Kernel):
    """`LANES` threads share a product, so that each load fills a sector of memory."""

    header = _HEADER
    variants = every(T=REALS.values(), LANES=[8])
    threads = 128
    arguments = """In<T> src, const int32_t* index, const T* other, int32_t n, Divider<uint32_t> k,
        T* out"""

    def body(self) -> Iterator[str]:
        yield """
            const int32_t at = blockIdx.x * (blockDim.x / LANES) + threadIdx.x / LANES;
            const int64_t row = at < n ? index[at] : -1, own = k.quotient(at);
            const int64_t channels = src.dim(1);
            T sum = 0;
            for (int32_t c = threadIdx.x % LANES; row >= 0 && c < channels; c += LANES) {
              sum += other[own * channels + c] * src[row * channels + c];
            }
            for (int flip = LANES / 2; flip > 0; flip /= 2) {
              sum += __shfl_xor_sync(kAllLanes, sum, flip);
            }
            if (at < n && threadIdx.x % LANES == 0) out[at] = sum;
        """


KERNELS = (BlendRows, SpreadRows, DotRows)
