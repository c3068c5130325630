// Convolution on CUDA: output-stationary implicit GEMM.
#pragma once

#include <voxelops/conv/cuda_finish.h>
#include <voxelops/conv/cuda_operands.h>
#include <voxelops/conv/cuda_plan.h>
#include <voxelops/pool/cuda.h>

namespace vx::cuda::conv {

template <class T>
struct Problem {
  Rows<T> in;
  const Chunk<T>* weight;
  In<int32_t> table;
  Plan plan;
  Steps steps;
  int groups, columns;
  gemm::Sum<T>* partial;  // [series][row][channel] if each series has its own blocks, else null

  VX_FN int64_t channels() const { return int64_t(groups) * columns; }
};

// A tile's way through the offsets from `begin` to `end` that any of its rows has. Each thread
// copies the same chunk of the same few rows in every step, and looks their inputs up a step early.
template <class T, class S>
class Walk {
 public:
  __device__ Walk(const Problem<T>& problem, int64_t top, int group, int left, int begin, int end)
      : problem_(problem),
        in_(problem.in.from(group, problem.steps.chunk(0, threadIdx.x % kStepChunks))),
        live_(problem.plan.live + top / Plan::kBand * problem.plan.words),
        end_(end),
        series_end_(begin + problem.steps.series_length),
        word_(begin / 32) {
    const int q = threadIdx.x % kStepChunks, line = threadIdx.x / kStepChunks;
    const int column = left + column_at(line);
    weight_ = problem.weight + (group * problem.steps.count() * problem.columns + column) * 4 + q;
    columns_ = problem.columns - column;
    VX_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      rows_[round] = problem.plan.order[top + round * kPerRound + line];
      if (rows_[round] >= 0 && begin + 8 * q < end) ptx::prefetch(link(round, begin + 8 * q));
    }
    offsets_ = live_offsets() & ~0u << begin % 32;
    advance();
  }

  // A step is marked if it is the first of a later series.
  __device__ gemm::Fetched fetch(gemm::Stage<T, S, false>& stage) {
    const gemm::Fetched fetched = next_;
    if (fetched == gemm::Fetched::nothing) return fetched;
    stage.a.template fetch<S::kThreads>(
        [&](int round, int) { return in_.at(inputs_[round], part_ * kStepChunks); });
    const Chunk<T>* weight = weight_ + uint64_t(step_) * uint32_t(problem_.columns) * kStepChunks;
    stage.b.template fetch<S::kThreads>([&](int round, int) {
      return gemm::Source<T>{weight + round * S::kThreads, round * kPerRound < columns_};
    });
    next_ = gemm::Fetched::step;
    ++step_;
    if (++part_ == problem_.steps.parts) advance();
    return fetched;
  }

 private:
  static constexpr int kPerRound = S::kThreads / kStepChunks, kRounds = S::kRows / kPerRound;

  // A warp's columns are dealt so that each thread's sums are neighbouring channels.
  __device__ static int column_at(unsigned line) {
    constexpr int kRun = 2 * S::kAcross, kWidth = 4 * kRun;
    static_assert(kPerRound % kWidth == 0);
    return line / kWidth * kWidth + line % 8 / 2 * kRun + line % kWidth / 8 * 2 + line % 2;
  }

  __device__ const int32_t* link(int round, int k) const {
    return problem_.table + k + uint64_t(uint32_t(rows_[round])) * uint32_t(problem_.steps.volume);
  }

  __device__ uint32_t live_offsets() const {
    return live_[word_] | (S::kRows > Plan::kBand ? live_[problem_.plan.words + word_] : 0);
  }

  // Moves to the next bundle with a live offset.
  __device__ void advance() {
    const Steps& steps = problem_.steps;
    next_ = gemm::Fetched::nothing;
    while (!offsets_) {
      if (++word_ * 32 >= end_) return;
      offsets_ = live_offsets();
    }
    const int bundle = (word_ * 32 + __ffs(offsets_) - 1) >> steps.shift, k = bundle << steps.shift;
    if (k >= end_) return;
    offsets_ &= ~0u << (k & 31) << (1 << steps.shift);
    next_ = k < series_end_ ? gemm::Fetched::step : gemm::Fetched::marked_step;
    VX_ROLLED
    while (k >= series_end_) series_end_ += steps.series_length;
    part_ = 0;
    step_ = bundle * steps.parts;
    const int own = steps.offset(bundle, threadIdx.x % kStepChunks);
    VX_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      inputs_[round] = rows_[round] >= 0 && own < end_ ? *link(round, own) : -1;
    }
  }

  const Problem<T>& problem_;
  const Rows<T> in_;
  const uint32_t* live_;
  const Chunk<T>* weight_;
  int end_, series_end_, word_, columns_, part_ = 0;
  uint32_t offsets_, step_ = 0;  // the offsets of this word that are yet to come
  int32_t rows_[kRounds], inputs_[kRounds] = {};
  gemm::Fetched next_;
};

template <class T, class S, bool TensorCores>
struct ForwardKernel {
  using Product = gemm::Product<T, S, TensorCores, false>;
  using Sum = gemm::Sum<T>;
  static constexpr int kRun = 2 * S::kAcross;
  struct Shared {
    typename Product::Step stages[S::kStages];
  };
  Problem<T> problem;
  Finish<T> finish;
  unsigned across, splits;

  __device__ void operator()() const {
    const unsigned panel = blockIdx.x / across, task = panel / problem.groups;
    const int left = blockIdx.x % across * S::kColumns, group = panel % problem.groups;
    const int64_t top = int64_t(task / splits) * S::kRows, split = task % splits;
    const int length = problem.partial ? problem.steps.series_length : problem.steps.volume;
    const int begin = int(split) * length;
    Walk<T, S> walk(problem, top, group, left, begin, lesser(begin + length, problem.steps.volume));

    Product series, total;
    const auto close_series = [&] {
      Product::each([&](int r, int c) {
        total.sum(r, c) += series.sum(r, c);
        series.sum(r, c) = 0;
      });
    };
    gemm::pipeline(
        shared<Shared>().stages, [&](typename Product::Step& step) { return walk.fetch(step); },
        [&](typename Product::Step& step, bool marked) {
          if (marked && !std::is_integral_v<Sum>) close_series();
          series.add(step);
        });
    close_series();

    const int column = left + S::left() + threadIdx.x % 4 * kRun;
    const int count = lesser(problem.columns - column, int(kRun));
    const int64_t channel = int64_t(group) * problem.columns + column;
    // One copy of the epilogue serves all rows, which move up to it in turn.
    VX_ROLLED
    for (int turn = 0; turn < 2 * S::kDown && count > 0; ++turn) {
      Run<Sum, kRun> sums;
      Product::each(
          [&](int r, int c) { (r ? total.sum(r - 1, c) : sums.values[c]) = total.sum(r, c); });
      const int64_t row = problem.plan.order[top + Product::row(turn)];
      if (row < 0) continue;
      const int64_t at = (split * problem.table.dim(0) + row) * problem.channels() + channel;
      if (problem.partial) {
        sums.store(problem.partial + at, count);
      } else {
        finish(sums, at, channel, count);
      }
    }
  }
};

template <class T>
struct AddSeries {
  using Sum = gemm::Sum<T>;
  const Sum* partial;
  int64_t size, channels;
  int series;
  Finish<T> finish;

  __device__ void operator()(int64_t at) const {
    Run<Sum, 1> total{};
    for (int i = 0; i < series; ++i) total.values[0] += partial[i * size + at];
    finish(total, at, at % channels, 1);
  }
};

// About the multiprocessors of a large card. No result depends on it.
constexpr int64_t kBusyBlocks = 128;

template <class S, bool TensorCores, class T>
void run_tiles(Context& ctx, Problem<T> problem, const Finish<T>& finish) {
  using Sum = gemm::Sum<T>;
  const int64_t rows = problem.table.dim(0), size = rows * problem.channels();
  const int64_t across = ceil_div(problem.columns, S::kColumns);
  const int64_t blocks = ceil_div(rows, S::kRows) * problem.groups * across;
  const int splits = blocks < kBusyBlocks ? problem.steps.series : 1;
  if (splits > 1) problem.partial = ctx.scratch<Sum>(splits * size);
  // As many blocks as leave room for both sets of sums.
  constexpr int kResident = !TensorCores || S::kDown > 2 ? 2 : 5 - S::kDown;
  launch<S::kThreads, kResident>(
      ctx, blocks * splits,
      ForwardKernel<T, S, TensorCores>{problem, finish, unsigned(across), unsigned(splits)});
  if (splits == 1) return;
  for_each(ctx, size, AddSeries<T>{problem.partial, size, problem.channels(), splits, finish});
}

// `job` has the features, weight, matrices, table and tf32 of a convolution with no empty size.
template <class T, class Job>
void convolve_with(Context& ctx, const Job& job, bool constant_weight, const Finish<T>& finish) {
  const Matrices& matrices = job.matrices;
  const int64_t groups = matrices.groups, columns = matrices.columns;
  require_range("the weight's offsets times input channels", matrices.volume * matrices.depth, 0,
                1 << 29);
  const Steps steps(matrices, Chunk<T>::kSize);
  const Problem<T> problem{
      aligned_rows(ctx, job.features, groups),
      packed_weight(ctx, job.weight, matrices, steps, job.tf32, constant_weight),
      job.table,
      plan_of(ctx, job.table, job.features.dim(0)),
      steps,
      int(groups),
      int(columns),
      nullptr};
  // Tall tiles read the weight half as often, but skip fewer offsets.
  const int64_t tall_blocks = ceil_div(job.table.dim(0), 128) * groups * ceil_div(columns, 64);
  const bool tall = columns > 64 && tall_blocks >= 2 * kBusyBlocks;
  with_engine<T>(job.tf32, [&](auto engine) {
    using gemm::Shape;
    constexpr bool kTensor = decltype(engine)::value;
    if constexpr (kTensor) {
      if (columns <= 16) return run_tiles<Shape<64, 16, 4, 1, 4>, true>(ctx, problem, finish);
      if (tall) return run_tiles<Shape<128, 64, 2, 2, 4>, true>(ctx, problem, finish);
    }
    if (columns <= 32) return run_tiles<Shape<64, 32, 4, 1, 4>, kTensor>(ctx, problem, finish);
    run_tiles<Shape<64, 64, 2, 2, 4>, kTensor>(ctx, problem, finish);
  });
}

template <class T>
void convolve(Context& ctx, const Convolution<T>& conv) {
  convolve_with<T>(ctx, conv, false, {plain_epilogue(conv.out), conv.bias});
}

template <class T>
void convolve_frozen(Context& ctx, const FrozenConvolution<T>& conv) {
  convolve_with<T>(ctx, conv, conv.constant, {conv.epilogue, nullptr});
}

}  // namespace vx::cuda::conv
