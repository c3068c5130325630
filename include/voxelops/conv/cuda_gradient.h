// The weight's gradient on CUDA, in splits of the rows whose sums are then added in order.
#pragma once

#include <voxelops/conv/cuda_operands.h>
#include <voxelops/core/partials.h>

namespace vx::cuda::conv {

// A block sums one tile of one offset's matrix. For each of its spans of rows it lists those that
// have the offset, and multiplies only them.
template <class T, class S, bool TensorCores>
struct GradientKernel {
  using Product = gemm::Product<T, S, TensorCores, true>;
  using Step = typename Product::Step;
  static constexpr int kSpan = 1024, kWarps = S::kThreads / 32, kRounds = kSpan / S::kThreads;
  struct Shared {
    Step stages[S::kStages];
    int32_t inputs[kSpan], outputs[kSpan], counts[kWarps];
  };
  Rows<T> in, grad;
  In<int32_t> table;
  int groups, depth, columns;
  unsigned down, across, splits;
  Wide<T>* partial;  // [split][offset][group][input channel][column]

  // Lists the span's pairs in the order of their rows, and returns their number.
  __device__ int list_pairs(Shared& own, int64_t span, int k) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int64_t first = span + warp * kRounds * 32 + lane;
    int32_t inputs[kRounds];
    uint32_t linked[kRounds];
    VX_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int64_t row = first + 32 * round;
      inputs[round] = row < table.dim(0) ? table[row * table.dim(1) + k] : -1;
    }
    int count = 0;
    VX_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      linked[round] = __ballot_sync(kAllLanes, within(inputs[round], in.count));
      count += __popc(linked[round]);
    }
    if (lane == 0) own.counts[warp] = count;
    __syncthreads();
    int place = 0, total = 0;
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp) place = total;
      total += own.counts[other];
    }
    VX_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (linked[round] >> lane & 1) {
        const int at = place + __popc(linked[round] & ((1u << lane) - 1));
        own.inputs[at] = inputs[round];
        own.outputs[at] = int32_t(first + 32 * round);
      }
      place += __popc(linked[round]);
    }
    __syncthreads();
    return total;
  }

  __device__ void operator()() const {
    constexpr int kSize = Chunk<T>::kSize;
    Shared& own = shared<Shared>();
    const unsigned matrix = blockIdx.x / across / down, volume = unsigned(table.dim(1));
    const int left = blockIdx.x % across * S::kColumns, top = blockIdx.x / across % down * S::kRows;
    const int group = matrix % groups, k = matrix / groups % volume;
    const int64_t split = matrix / groups / volume;
    const Rows<T> own_in = in.from(group, top / kSize + threadIdx.x % (S::kRows / kSize));
    const Rows<T> own_grad = grad.from(group, left / kSize + threadIdx.x % (S::kColumns / kSize));
    Product product;
    for (int64_t span = split * kSpan; span < table.dim(0); span += int64_t(splits) * kSpan) {
      const int count = list_pairs(own, span, k);
      int done = 0;
      const auto fetch = [&](Step& step) {
        if (done >= count) return gemm::Fetched::nothing;
        step.a.template fetch<S::kThreads>([&](int, int line) {
          return own_in.at(done + line < count ? own.inputs[done + line] : -1);
        });
        step.b.template fetch<S::kThreads>([&](int, int line) {
          return own_grad.at(done + line < count ? own.outputs[done + line] : -1);
        });
        done += Step::kDepth;
        return gemm::Fetched::step;
      };
      gemm::pipeline(own.stages, fetch, [&](Step& step, bool) { product.add(step); });
    }
    Wide<T>* sums = partial + (int64_t(matrix) * depth + top) * columns + left;
    Product::each([&](int r, int c) {
      const int row = Product::row(r), column = Product::column(c);
      if (row >= depth - top || column >= columns - left) return;
      sums[int64_t(row) * columns + column] = product.sum(r, c);
    });
  }
};

template <class T>
void add_splits(Context& ctx, const Wide<T>* partial, int64_t splits, Matrices matrices, T* out) {
  const int64_t size = matrices.size();
  for_each(
      ctx, size, VX_LAMBDA(int64_t i) {
        Wide<T> total = 0;
        for (int64_t split = 0; split < splits; ++split) total += partial[split * size + i];
        const int64_t line = i / matrices.columns, matrix = line / matrices.depth;
        out[matrices.at(matrix / matrices.groups, matrix % matrices.groups, line % matrices.depth,
                        i % matrices.columns)] = T(total);
      });
}

template <class S, bool TensorCores, class T>
void gradient_tiles(Context& ctx, const WeightGradient<T>& job) {
  using Kernel = GradientKernel<T, S, TensorCores>;
  const Matrices& m = job.matrices;
  const int64_t down = ceil_div(m.depth, S::kRows), across = ceil_div(m.columns, S::kColumns);
  const int64_t blocks = m.volume * m.groups * down * across;
  // Enough splits to fill a large card. Spans are dealt to them in turn, so that rows of padding
  // at the end move no other row and change no bit.
  const int64_t spans = ceil_div(job.table.dim(0), Kernel::kSpan);
  const int64_t splits = std::clamp<int64_t>(2048 / blocks, 1, spans);
  Wide<T>* partial = ctx.scratch<Wide<T>>(splits * m.size());
  launch<S::kThreads>(
      ctx, splits * blocks,
      Kernel{aligned_rows(ctx, job.features, m.groups), aligned_rows(ctx, job.grad, m.groups),
             job.table, int(m.groups), int(m.depth), int(m.columns), unsigned(down),
             unsigned(across), unsigned(splits), partial});
  add_splits(ctx, partial, splits, m, job.out);
}

template <class T>
void weight_gradient(Context& ctx, const WeightGradient<T>& job) {
  const int64_t depth = job.matrices.depth, columns = job.matrices.columns;
  with_engine<T>(job.tf32, [&](auto engine) {
    using gemm::Shape;
    constexpr bool kTensor = decltype(engine)::value;
    if (lesser(depth, columns) <= 32) {
      return gradient_tiles<Shape<32, 32, 2, 2, 4>, kTensor>(ctx, job);
    }
    if constexpr (kTensor) {
      if (depth % 128 == 0) return gradient_tiles<Shape<128, 64, 4, 2, 3>, true>(ctx, job);
    }
    gradient_tiles<Shape<64, 64, 2, 2, 4>, kTensor>(ctx, job);
  });
}

// Returns the chunks' sums, each [K, C], and writes their number.
template <class T>
const Wide<T>* depthwise_partials(Context& ctx, In<T> features, In<T> grad, In<int32_t> table,
                                  int64_t& count) {
  const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
  const int64_t chunks = lesser<int64_t>(ceil_div(rows, 8 * volume), 1024),
                size = volume * channels;
  Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
  for_each(
      ctx, chunks * size, VX_LAMBDA(int64_t i) {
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
  count = chunks;
  return partial;
}

}  // namespace vx::cuda::conv
