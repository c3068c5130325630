"""Channelwise ops on the CPU: list a row's live offsets, then run vectors along the channels."""

FOLD = """
    // Writes the offsets of one table row that hold an input, and returns their number.
    VX_FN int32_t live_offsets(const int32_t* row, int64_t volume, int64_t inputs, int32_t* live) {
      int32_t count = 0;
      for (int32_t k = 0; k < volume; ++k) {
        live[count] = k;
        count += uint32_t(row[k]) < uint32_t(inputs);
      }
      return count;
    }

    template <class A, class Step, class Finish>
    void fold_neighbors(Context& ctx, In<int32_t> table, int64_t inputs, int64_t channels, A start,
                        Step step, Finish finish) {
      constexpr int64_t kBlock = 256;
      const int64_t volume = table.dim(1);
      const Split split(ctx, table.dim(0), 1 + 8 * kGrain / (channels + volume));
      parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
        std::vector<int32_t> storage(volume);
        simd([=, live = storage.data()](auto) {
          alignas(64) A totals[kBlock];
          for (int64_t m = begin; m < end; ++m) {
            const int32_t* row = table + m * volume;
            const int32_t count = live_offsets(row, volume, inputs, live);
            for (int64_t base = 0; base < channels; base += kBlock) {
              const int64_t width = lesser(kBlock, channels - base), to = m * channels + base;
              for (int64_t c = 0; c < width; ++c) totals[c] = start;
              for (int32_t j = 0; j < count; ++j) {
                const int32_t k = live[j];
                const int64_t from = row[k] * channels + base;
                for (int64_t c = 0; c < width; ++c) {
                  totals[c] = step(totals[c], from + c, to + c, k, base + c);
                }
              }
              for (int64_t c = 0; c < width; ++c) finish(totals[c], to + c, count, base + c);
            }
          }
        });
      });
    }
"""

DEPTHWISE_GRADIENT = """
    const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
    const int64_t chunks = lesser<int64_t>(ceil_div(rows, 32 * volume), 256), size = out.numel();
    Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
    for_each(ctx, chunks, [=](int64_t chunk) {
      std::vector<int32_t> live(volume);
      std::fill_n(partial + chunk * size, size, Wide<T>(0));
      for (int64_t m = rows * chunk / chunks; m < rows * (chunk + 1) / chunks; ++m) {
        const int32_t* row = table + m * volume;
        const int32_t count = live_offsets(row, volume, features.dim(0), live.data());
        for (int32_t j = 0; j < count; ++j) {
          Wide<T>* __restrict sums = partial + chunk * size + live[j] * channels;
          const T *in = features + row[live[j]] * channels, *slope = grad + m * channels;
          for (int64_t c = 0; c < channels; ++c) sums[c] += Wide<T>(in[c]) * Wide<T>(slope[c]);
        }
      }
    }, 1);
    sum_partials(ctx, partial, chunks, out);
"""
