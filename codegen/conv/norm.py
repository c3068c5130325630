"""Batch normalisation in training, after a convolution. One description serves both devices."""

from collections.abc import Iterator, Sequence

from codegen.core.kernel import Kernel, Variant
from codegen.core.rows import RowLoop, with_packs
from codegen.core.target import Target
from codegen.core.types import FLOATS


class Strips(RowLoop):
    """`launch(ctx, strips, channels, m, arguments...)` over `m` rows, in strips of a few.

    A body has some channels of strip number `row`: on CUDA a pack in registers, and on the CPU a
    long run that it reads in place. Either way `x[j]` is channel `j` of what `read` has named `x`.
    """

    variants = with_packs(FLOATS.values())
    header = "norm_kernels"
    includes = ("conv/statistics.h",)
    threads = 64  # a small layer has few strips, which should still reach every multiprocessor
    resident = 8  # left to itself, ptxas spills to save a few registers
    is_cpu = False

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant)
        self.on_cpu = self.WIDTH == 1

    def declare(self, target: Target) -> None:
        self.is_cpu = target.is_cpu
        if not target.is_cpu:
            return super().declare(target)
        loop = "for_runs(ctx, rows, channels, [=](int64_t row, int64_t first, int lanes) {"
        at = "[[maybe_unused]] const int64_t at = row * channels + first;"
        body = [f"  {line}" for line in (at, *self.located(self.body()))]
        self.add_launcher("int64_t rows, int64_t channels", [loop, *body, "});"])

    def each(self, statement: str) -> str:
        if self.is_cpu:
            return f"for_lanes(lanes, [&](int64_t j) {{ {statement} }});"
        return super().each(statement)

    def read(self, name: str, address: str) -> str:
        return f"const auto {name} = {address if self.is_cpu else f'load_pack<WIDTH>({address})'};"

    def local(self, kind: str, name: str) -> str:
        return f"{kind} {name}[{'kLongestRun' if self.is_cpu else 'WIDTH'}];"

    def write(self, statements: str, kind: str = "T", **addresses: str) -> Iterator[str]:
        """Runs the statements for each channel. They set `x[j]` for each keyword `x`."""
        for name, address in addresses.items():
            yield f"{kind}* {name} = {address};" if self.is_cpu else f"Pack<{kind}, WIDTH> {name};"
        yield self.each(f"{{{statements}}}")
        for name, address in () if self.is_cpu else addresses.items():
            yield f"{name}.store({address});"

    def statistics(self, *names: str) -> Iterator[str]:
        yield "using W = Wide<T>;"
        yield from (self.read(name, f"statistics.{name} + first") for name in names)
        yield self.local("uint32_t", "bits")

    def eight_rows(self, eighth: str, statements: Iterator[str]) -> Iterator[str]:
        """Row `r` of those that share byte number `eighth` of the signs is at `cell`."""
        yield f"for_eight_rows({eighth}, m, [&](int r, int64_t own) {{"
        yield "const int64_t cell = own * channels + first;"
        yield self.read("sum", "sums + cell")
        yield from statements
        yield "});"

    def signs(self, eighth: str) -> Iterator[str]:
        yield self.read("bytes", f"signs + {eighth} * channels + first")
        yield self.each("bits[j] = bytes[j];")


# The gradient of what was activated, and the convolution's sum less its mean.
_PULLED = """
    const W pulled = leaked(W(given[j]), bits[j] >> r & 1, slope), centred = W(sum[j]) - mean[j];
"""


class Normalize(Strips):
    """Normalises eight rows, adds the residual and activates. Their signs fill a byte."""

    arguments = """int64_t m, const T* sums, Statistics<Wide<T>> statistics, const T* residual,
        Wide<T> slope, T* out, uint8_t* signs"""

    def body(self) -> Iterator[str]:
        yield from self.statistics("mean", "scale", "shift")
        yield self.each("bits[j] = 0;")
        yield "if (residual) {"
        yield from self.eight_rows("row", self._row([self.read("added", "residual + cell")]))
        yield "} else {"
        yield from self.eight_rows("row", self._row([]))
        yield "}"
        yield "if (!signs) return;"
        yield from self.write("bytes[j] = uint8_t(bits[j]);", "uint8_t", bytes="signs + at")

    def _row(self, added: Sequence[str]) -> Iterator[str]:
        yield from added
        term = " + W(added[j])" if added else ""
        statements = f"""
            const W value = (W(sum[j]) - mean[j]) * scale[j] + shift[j]{term};
            bits[j] |= uint32_t(is_passed(value)) << r;
            result[j] = T(leaked(value, is_passed(value), slope));
        """
        yield from self.write(statements, result="out + cell")


class NormalizeSums(Strips):
    """A band's share of the two sums over all rows that the gradient needs."""

    arguments = """int64_t m, const T* grad, const T* sums, const uint8_t* signs,
        Statistics<Wide<T>> statistics, Wide<T> slope, Wide<T>* plain, Wide<T>* weighted"""

    def body(self) -> Iterator[str]:
        yield from self.statistics("mean")
        yield self.local("W", "total")
        yield self.local("W", "product")
        yield self.each("total[j] = product[j] = 0;")
        yield "const int64_t end = lesser<int64_t>((row + 1) * (kBandRows / 8), ceil_div(m, 8));"
        yield "for (int64_t eighth = row * (kBandRows / 8); eighth < end; ++eighth) {"
        yield from self.signs("eighth")
        yield from self.eight_rows("eighth", self._row())
        yield "}"
        statements = "totals[j] = total[j], products[j] = product[j];"
        yield from self.write(statements, "W", totals="plain + at", products="weighted + at")

    def _row(self) -> Iterator[str]:
        yield self.read("given", "grad + cell")
        yield from self.write(_PULLED + "total[j] += pulled, product[j] += pulled * centred;")


class NormalizeGradient(Strips):
    """The gradients of eight rows' sums and residual. `offsets` and `tilts` are the statistics'."""

    arguments = """int64_t m, const T* grad, const T* sums, const uint8_t* signs,
        Statistics<Wide<T>> statistics, Wide<T> slope, const Wide<T>* offsets,
        const Wide<T>* tilts, T* sums_grad, T* residual_grad"""

    def body(self) -> Iterator[str]:
        yield from self.statistics("mean", "scale")
        yield self.read("offset", "offsets + first")
        yield self.read("tilt", "tilts + first")
        yield from self.signs("row")
        yield "if (residual_grad) {"
        yield from self.eight_rows("row", self._row(added="residual_grad + cell"))
        yield "} else {"
        yield from self.eight_rows("row", self._row())
        yield "}"

    def _row(self, **added: str) -> Iterator[str]:
        yield self.read("given", "grad + cell")
        statements = _PULLED + "result[j] = T((pulled - offset[j] - centred * tilt[j]) * scale[j]);"
        statements += " added[j] = T(pulled);" * len(added)
        yield from self.write(statements, result="sums_grad + cell", **added)


class AddBands(Kernel):
    """A block adds one channel's `term(band, channel)` in a fixed tree, and hands on the totals."""

    header = "norm_kernels"
    includes = ("conv/statistics.h",)
    functors = ("Term", "Finish")
    arguments = "int64_t bands, Term term, Finish finish"
    threads = 128

    def body(self) -> Iterator[str]:
        yield """
            Totals totals{};
            for (int64_t band = threadIdx.x; band < bands; band += 128) {
              totals += term(band, blockIdx.x);
            }
            for (int gap = 16; gap; gap /= 2) {
              totals += {__shfl_xor_sync(kAllLanes, totals.first, gap),
                         __shfl_xor_sync(kAllLanes, totals.second, gap)};
            }
            __shared__ Totals warps[4];
            if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = totals;
            __syncthreads();
            if (threadIdx.x != 0) return;
            for (int warp = 1; warp < 4; ++warp) totals += warps[warp];
            finish(blockIdx.x, totals);
        """


KERNELS = Normalize, NormalizeSums, NormalizeGradient, AddBands
