"""Convolution on CUDA: output-stationary implicit GEMM over rows ordered by neighbour mask."""

_PLAN = """
    using gemm::kRows;

    // Tiles of 64 output rows with similar masks, so that a tile lacks many offsets altogether.
    template <class Word>
    struct Plan {
      int64_t volume, tiles;
      Word* outputs;  // [tile][row]: the output row, or -1
      Word* inputs;   // [tile][offset][row]: the input row, or -1
      Word* live;     // [tile][offset]: whether any row has that offset

      Plan(In<int32_t> table, const int64_t* plan)
          : volume(table.dim(1)), tiles(ceil_div(table.dim(0), kRows)),
            outputs(reinterpret_cast<Word*>(const_cast<int64_t*>(plan))),
            inputs(outputs + tiles * kRows), live(inputs + tiles * volume * kRows) {}
    };
"""

_OPERANDS = """
    // Rows whose groups each start on a 16-byte boundary and fill whole chunks.
    template <class T>
    struct Rows {
      const T* data;
      int64_t stride, channels;

      __device__ const T* at(int64_t row, int64_t group, int64_t channel) const {
        const bool present = row >= 0 && channel < channels;
        return present ? data + row * stride + group * channels + channel : nullptr;
      }
    };

    template <class T>
    Rows<T> aligned_rows(Context& ctx, In<T> values, int64_t groups) {
      constexpr int kChunk = gemm::kChunkSize<T>;
      const int64_t channels = values.dim(1) / groups, padded = ceil_div(channels, kChunk) * kChunk;
      if (channels == padded && reinterpret_cast<uintptr_t>(values.data) % 16 == 0) {
        return {values, values.dim(1), channels};
      }
      T* copy = ctx.scratch<T>(values.dim(0) * groups * padded);
      for_each(ctx, values.dim(0) * groups * padded, VX_LAMBDA(int64_t i) {
        const int64_t c = i % padded;
        copy[i] = c < channels ? values[i / padded * channels + c] : T(0.f);
      });
      return {copy, groups * padded, padded};
    }

    // The rule that picks a kernel: calls `run(tile width, whether to use tensor cores)`.
    template <class T, class F>
    void with_tiling(int64_t columns, bool tf32, const F& run) {
      const auto with_width = [&](auto tensor_cores) {
        if (columns <= 32) return run(std::integral_constant<int, 32>(), tensor_cores);
        run(std::integral_constant<int, 64>(), tensor_cores);
      };
      if constexpr (std::is_same_v<T, float>) {
        if (tf32) return with_width(std::true_type());
      }
      with_width(std::bool_constant<sizeof(T) == 2>());
    }
"""

_FORWARD = """
    template <class T, int N, bool TensorCores>
    void forward(Context& ctx, Rows<T> in, In<T> weight, Ints shape, Ints strides, const T* bias,
                 Plan<const int32_t> plan, Out<T> out) {
      constexpr int kDepth = gemm::kDepth<T>;
      const int64_t volume = shape[0], depth = shape[2], columns = shape[3];
      const int64_t parts = ceil_div(depth, kDepth), per_group = ceil_div(columns, N);
      const int64_t panels = shape[1] * per_group, lines = parts * kDepth;

      // [panel][offset][input channel][column], padded with zeros
      T* packed = ctx.scratch<T>(panels * volume * lines * N);
      for_each(ctx, panels * volume * lines * N, VX_LAMBDA(int64_t i) {
        const int64_t c = i / N % lines, k = i / N / lines % volume, panel = i / N / lines / volume;
        const int64_t group = panel / per_group, column = panel % per_group * N + i % N;
        const int64_t at =
            k * strides[0] + group * strides[1] + c * strides[2] + column * strides[3];
        packed[i] = c < depth && column < columns ? weight[at] : T(0.f);
      });

      launch<gemm::kThreads>(ctx, plan.tiles * panels, VX_LAMBDA() {
        // Backwards, because the tiles with the most offsets sort last.
        const int64_t tile = plan.tiles - 1 - blockIdx.x / panels, panel = blockIdx.x % panels;
        const int64_t group = panel / per_group, first = panel % per_group * N;
        const int32_t* inputs = plan.inputs + tile * volume * kRows;
        const T* weights = packed + panel * volume * lines * N;
        gemm::block_product<T, N, TensorCores, false>(
            {plan.live + tile * volume, 1, int(volume), int(parts)},
            [&](int k, int part, int r, int c) {
              return in.at(inputs[k * kRows + r], group, part * kDepth + c);
            },
            [&](int k, int part, int r, int c) {
              return weights + (k * lines + part * kDepth + r) * N + c;
            },
            [&](int r, int c, Wide<T> sum) {
              const int64_t row = plan.outputs[tile * kRows + r];
              const int64_t channel = group * columns + first + c;
              if (row < 0 || first + c >= columns) return;
              out[row * out.dim(1) + channel] = T(bias ? sum + Wide<T>(bias[channel]) : sum);
            });
      });
    }
"""

_GRADIENT = """
    template <class T, int N, bool TensorCores>
    void gradient(Context& ctx, Rows<T> in, Rows<T> grad, Ints shape, Plan<const int32_t> plan,
                  Out<T> out) {
      constexpr int kDepth = gemm::kDepth<T>;
      const int64_t volume = shape[0], groups = shape[1], depth = shape[2], columns = shape[3];
      const int64_t down = ceil_div(depth, kRows), across = ceil_div(columns, N);
      const int64_t size = out.numel();
      // Enough splits of the rows to fill a large card. They follow from the sizes alone.
      const int64_t blocks = volume * groups * down * across;
      const int64_t splits = greater<int64_t>(1, lesser(2048 / blocks, plan.tiles / 4));
      Wide<T>* partial = ctx.scratch<Wide<T>>(splits * size);

      launch<gemm::kThreads>(ctx, splits * blocks, VX_LAMBDA() {
        const int64_t split = blockIdx.x / blocks, block = blockIdx.x % blocks;
        const int64_t first = block % across * N, top = block / across % down * kRows;
        const int64_t matrix = block / across / down, k = matrix / groups, group = matrix % groups;
        // A split takes every `splits`-th tile, since neighbouring tiles lack the same offsets.
        const auto input = [&](int stage, int r) {
          return plan.inputs[((split + stage * splits) * volume + k) * kRows + r];
        };
        const int stages = int(ceil_div(plan.tiles - split, splits));
        gemm::block_product<T, N, TensorCores, true>(
            {plan.live + split * volume + k, splits * volume, stages, kRows / kDepth},
            [&](int stage, int part, int r, int c) {
              return in.at(input(stage, part * kDepth + r), group, top + c);
            },
            [&](int stage, int part, int r, int c) {
              const int at = part * kDepth + r;
              const int32_t row = plan.outputs[(split + stage * splits) * kRows + at];
              return grad.at(input(stage, at) < 0 ? -1 : row, group, first + c);
            },
            [&](int r, int c, Wide<T> sum) {
              if (top + r >= depth || first + c >= columns) return;
              partial[split * size + (matrix * depth + top + r) * columns + first + c] = sum;
            });
      });
      sum_partials(ctx, partial, splits, out);
    }
"""

HELPERS = (_PLAN, _OPERANDS, _FORWARD, _GRADIENT)

PLAN_SIZE = """
    const int64_t volume = table.dim(1), tiles = ceil_div(table.dim(0), kRows);
    return ceil_div(tiles * (kRows + volume * kRows + volume), 2);
"""

PLAN = """
    const int64_t rows = table.dim(0), volume = table.dim(1);
    if (rows == 0) return;
    const Plan<int32_t> parts(table, plan);
    int32_t* counts = ctx.scratch<int32_t>(2 * volume + 2 * rows);
    int32_t *bits = counts + volume, *masks = bits + volume, *sorted = masks + rows;
    fill_bytes(ctx, counts, 0, volume * sizeof(int32_t));
    fill_bytes(ctx, parts.outputs, 0xff, parts.tiles * kRows * sizeof(int32_t));
    const int64_t flags = 2 * plan.numel() - (parts.live - parts.outputs);
    fill_bytes(ctx, parts.live, 0, flags * sizeof(int32_t));

    // The rarest offsets get the top bits of the sort key. Past 32 offsets, several share a bit.
    for_each(ctx, parts.tiles * volume, VX_LAMBDA(int64_t i) {
      const int64_t k = i % volume, begin = i / volume * kRows, end = lesser(begin + kRows, rows);
      int32_t count = 0;
      for (int64_t m = begin; m < end; ++m) count += within(table[m * volume + k], inputs);
      atomicAdd(counts + k, count);
    });
    const int key_bits = int(lesser<int64_t>(volume, 32));
    for_each(ctx, volume, VX_LAMBDA(int64_t k) {
      int64_t commoner = 0;
      for (int64_t j = 0; j < volume; ++j) {
        commoner += counts[j] > counts[k] || (counts[j] == counts[k] && j < k);
      }
      bits[k] = int32_t(1u << (commoner * key_bits / volume));
    });
    for_each(ctx, rows, VX_LAMBDA(int64_t m) {
      int32_t mask = 0;
      for (int64_t k = 0; k < volume; ++k) {
        if (within(table[m * volume + k], inputs)) mask |= bits[k];
      }
      masks[m] = mask;
    });
    sort_pairs<int32_t>(ctx, masks, nullptr, rows, key_bits, sorted, parts.outputs);

    for_each(ctx, parts.tiles * volume * kRows, VX_LAMBDA(int64_t i) {
      const int64_t list = i / kRows, row = parts.outputs[list / volume * kRows + i % kRows];
      const int32_t input = row < 0 ? -1 : table[row * volume + list % volume];
      parts.inputs[i] = within(input, inputs) ? input : -1;
      if (within(input, inputs)) parts.live[list] = 1;
    });
"""

CONVOLVE = """
    const Rows<T> in = aligned_rows(ctx, features, shape[1]);
    with_tiling<T>(shape[3], tf32, [&](auto width, auto tensor_cores) {
      forward<T, decltype(width)::value, decltype(tensor_cores)::value>(
          ctx, in, weight, shape, strides, bias, {table, plan}, out);
    });
"""

WEIGHT_GRADIENT = """
    const Rows<T> in = aligned_rows(ctx, features, shape[1]);
    const Rows<T> rows = aligned_rows(ctx, grad, shape[1]);
    with_tiling<T>(shape[3], tf32, [&](auto width, auto tensor_cores) {
      gradient<T, decltype(width)::value, decltype(tensor_cores)::value>(
          ctx, in, rows, shape, {table, plan}, out);
    });
"""
