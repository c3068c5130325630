"""Ops that treat each channel alone: pooling, depthwise convolution and the bias gradient."""

from collections.abc import Sequence

from codegen.family import Family, op
from codegen.pool import cpu, cuda
from codegen.signature import FLOATS


class Channelwise(Family):
    """Built on `fold_neighbors(ctx, table, source, start, step, finish)`.

    For each output element, with `source` the rows that the table names, it runs
    `step(total, input element, output element, offset, channel)` over the live offsets in order,
    then `finish(total, output element, live offsets, channel)`. Elements are flat indices. A
    gradient is the same fold over the reverse table.
    """

    def includes(self) -> Sequence[str]:
        return ("voxelops/partials.h",)

    def helpers(self) -> Sequence[str]:
        return (cpu.FOLD if self.target.is_cpu else cuda.FOLD,)

    @op("In<T> features, In<int32_t> table, Out<T> out", T=FLOATS)
    def max_pool(self) -> str:
        return """
            using W = Wide<T>;
            fold_neighbors(ctx, table, features, -W(INFINITY),
              VX_LAMBDA(W best, int64_t from, int64_t, int32_t, int64_t) -> W {
                const W value = W(features[from]);
                return (value > best) | (value != value) ? value : best;
              },
              VX_LAMBDA(W best, int64_t to, int32_t live, int64_t) {
                out[to] = T(live ? best : W(0));
              });
        """

    @op("In<T> features, In<T> maxima, In<int32_t> table, Out<int16_t> winners", T=FLOATS)
    def max_pool_winners(self) -> str:
        """The offset of the first maximum, or of the last NaN as in torch."""
        return """
            using W = Wide<T>;
            fold_neighbors(ctx, table, features, int32_t(-1),
              VX_LAMBDA(int32_t winner, int64_t from, int64_t to, int32_t k, int64_t) -> int32_t {
                const W value = W(features[from]);
                return ((winner < 0) & (value == W(maxima[to]))) | (value != value) ? k : winner;
              },
              VX_LAMBDA(int32_t winner, int64_t to, int32_t, int64_t) {
                winners[to] = int16_t(winner);
              });
        """

    @op("In<T> grad, In<int16_t> winners, In<int32_t> reverse, Out<T> out", T=FLOATS)
    def route_to_winners(self) -> str:
        return """
            using W = Wide<T>;
            fold_neighbors(ctx, reverse, grad, W(0),
              VX_LAMBDA(W sum, int64_t from, int64_t, int32_t k, int64_t) -> W {
                const W value = W(grad[from]);
                return sum + (winners[from] == k ? value : W(0));
              },
              VX_LAMBDA(W sum, int64_t to, int32_t, int64_t) { out[to] = T(sum); });
        """

    @op("In<T> grad, In<T> features, In<T> maxima, In<int32_t> reverse, Out<T> out", T=FLOATS)
    def route_to_ties(self) -> str:
        """spconv's gradient: every input that equals the maximum gets all of it."""
        return """
            using W = Wide<T>;
            fold_neighbors(ctx, reverse, grad, W(0),
              VX_LAMBDA(W sum, int64_t from, int64_t to, int32_t, int64_t) -> W {
                const W value = W(grad[from]);
                return sum + (W(maxima[from]) == W(features[to]) ? value : W(0));
              },
              VX_LAMBDA(W sum, int64_t to, int32_t, int64_t) { out[to] = T(sum); });
        """

    @op("In<T> features, In<int32_t> table, bool average, Out<T> out", T=FLOATS)
    def sum_pool(self) -> str:
        return """
            using W = Wide<T>;
            fold_neighbors(ctx, table, features, W(0),
              VX_LAMBDA(W sum, int64_t from, int64_t, int32_t, int64_t) -> W {
                return sum + W(features[from]);
              },
              VX_LAMBDA(W sum, int64_t to, int32_t live, int64_t) {
                out[to] = T(sum / W(average && live ? live : 1));
              });
        """

    @op("In<T> features, In<T> weight, In<T> bias?, In<int32_t> table, Out<T> out", T=FLOATS)
    def depthwise(self) -> str:
        """`weight` is [K, C]."""
        return """
            using W = Wide<T>;
            const int64_t channels = out.dim(1);
            fold_neighbors(ctx, table, features, W(0),
              VX_LAMBDA(W sum, int64_t from, int64_t, int32_t k, int64_t c) -> W {
                return sum + W(features[from]) * W(weight[k * channels + c]);
              },
              VX_LAMBDA(W sum, int64_t to, int32_t, int64_t c) {
                out[to] = T(bias ? sum + W(bias[c]) : sum);
              });
        """

    @op("In<T> features, In<T> grad, In<int32_t> table, Out<T> out", T=FLOATS)
    def depthwise_gradient(self) -> str:
        return cpu.DEPTHWISE_GRADIENT if self.target.is_cpu else cuda.DEPTHWISE_GRADIENT

    @op("In<T> values, Out<T> out", T=FLOATS)
    def column_sums(self) -> str:
        """torch's own sum changes its order with the thread count."""
        return """
            const int64_t rows = values.dim(0), columns = values.dim(1);
            const int64_t chunk = greater<int64_t>(64, int64_t(std::sqrt(double(rows))));
            const int64_t chunks = ceil_div(rows, chunk);
            Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * columns);
            for_each(ctx, chunks * columns, VX_LAMBDA(int64_t i) {
              const int64_t begin = i / columns * chunk, end = lesser(begin + chunk, rows);
              const T* column = values + i % columns;
              Wide<T> sum = 0;
              for (int64_t row = begin; row < end; ++row) sum += Wide<T>(column[row * columns]);
              partial[i] = sum;
            }, 256);
            sum_partials(ctx, partial, chunks, out);
        """
