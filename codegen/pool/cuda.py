"""Channelwise ops on CUDA: a thread for each element, so that a warp reads along the channels."""

FOLD = """
    template <class A, class Step, class Finish>
    struct Fold {
      In<int32_t> table;
      int64_t inputs, channels;
      A start;
      Step step;
      Finish finish;

      __device__ void operator()(int64_t to) const {
        const int64_t m = to / channels, c = to - m * channels, volume = table.dim(1);
        A total = start;
        int32_t live = 0;
        for (int32_t k = 0; k < volume; ++k) {
          const int64_t row = table[m * volume + k];
          if (!within(row, inputs)) continue;
          total = step(total, row * channels + c, to, k, c);
          ++live;
        }
        finish(total, to, live, c);
      }
    };

    template <class T, class A, class Step, class Finish>
    void fold_neighbors(Context& ctx, In<int32_t> table, In<T> source, A start, Step step,
                        Finish finish) {
      const int64_t inputs = source.dim(0), channels = source.dim(1);
      const Fold<A, Step, Finish> fold{table, inputs, channels, start, step, finish};
      for_each(ctx, table.dim(0) * channels, fold);
    }
"""

DEPTHWISE_GRADIENT = """
    const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
    const int64_t chunks = lesser<int64_t>(ceil_div(rows, 8 * volume), 1024), size = out.numel();
    Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
    for_each(ctx, chunks * size, VX_LAMBDA(int64_t i) {
      const int64_t chunk = i / size, k = i % size / channels, c = i % channels;
      const int64_t end = rows * (chunk + 1) / chunks;
      Wide<T> sum = 0;
      for (int64_t m = rows * chunk / chunks; m < end; ++m) {
        const int64_t row = table[m * volume + k];
        if (!within(row, features.dim(0))) continue;
        sum += Wide<T>(features[row * channels + c]) * Wide<T>(grad[m * channels + c]);
      }
      partial[i] = sum;
    });
    sum_partials(ctx, partial, chunks, out);
"""
