// The epilogue on CUDA, where a thread holds the sums of a few neighbouring channels.
#pragma once

#include <voxelops/conv/epilogue.h>
#include <voxelops/conv/gemm.h>
#include <voxelops/cuda/pack.h>

namespace vx::cuda::conv {

// With `__stwb`, since the compiler would store the values one by one.
template <int N, class T>
__device__ __forceinline__ void store_whole(const Pack<T, N>& run, T* to) {
  constexpr int kBytes = sizeof(run);
  using Words =
      std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>;
  constexpr int kCount = kBytes / sizeof(Words);
  const auto words = bit_cast<Pack<Words, kCount>>(run);
  VX_UNROLL
  for (int i = 0; i < kCount; ++i) __stwb(reinterpret_cast<Words*>(to) + i, words[i]);
}

// Two 16-bit floats take one instruction.
template <class T, int N, class W>
__device__ __forceinline__ Pack<T, N> encoded_run(const Pack<W, N>& values, float gain) {
  if constexpr (sizeof(T) == 2) {
    Pack<uint32_t, N / 2> pairs;
    VX_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const float low = values[2 * i], high = values[2 * i + 1];
      pairs[i] = std::is_same_v<T, Half> ? bit_cast<uint32_t>(__floats2half2_rn(low, high))
                                         : bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
    }
    return bit_cast<Pack<T, N>>(pairs);
  } else {
    Pack<T, N> run;
    VX_UNROLL
    for (int i = 0; i < N; ++i) run[i] = encoded<T>(values[i], gain);
    return run;
  }
}

// Only the first `count` values exist. They move as a `whole` where that is all, and they are
// aligned.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load_run(const T* from, int count, bool whole) {
  if (whole) return load_pack<N>(from);
  Pack<T, N> run;
  VX_UNROLL
  for (int i = 0; i < N; ++i) run[i] = from[i < count ? i : 0];
  return run;
}

template <int N, class T>
__device__ __forceinline__ void store_run(const Pack<T, N>& run, T* to, int count, bool whole) {
  if (whole) return store_whole(run, to);
  VX_UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) to[i] = run[i];
  }
}

// The length of a thread's runs, in a warp that has `Pieces` eights of columns.
template <int Pieces>
constexpr int kRunOf = lesser(2 * Pieces, 8);

// The column in a line of B. They are dealt so that each thread's sums come in runs.
template <int Pieces>
__device__ __forceinline__ int column_at(unsigned line) {
  constexpr int kRun = kRunOf<Pieces>, kBatch = 4 * kRun;
  return line / kBatch * kBatch + line % 8 / 2 * kRun + line % kBatch / 8 * 2 + line % 2;
}

// Training and frozen layers share it, and so their kernels. Operands are of type T.
template <class T>
struct Finish {
  using W = Wide<T>;
  Epilogue<W> epilogue;
  uint32_t channels;
  bool is_affine;
  bool is_plain;  // whether the sums are only converted
  bool whole;     // whether every run of eight is whole and aligned

  Finish(const Epilogue<W>& e, int64_t columns)
      : epilogue(e), channels(uint32_t(e.channels)), is_affine(e.is_affine()) {
    const Activation<W>& a = e.activation;
    constexpr W kInfinity = std::numeric_limits<W>::infinity();
    const bool activates = a.slope != 1 || a.low != -kInfinity || a.high != kInfinity;
    const auto addresses =
        reinterpret_cast<uintptr_t>(e.out) | reinterpret_cast<uintptr_t>(e.residual);
    whole = columns % 8 == 0 && addresses % 16 == 0;
    is_plain = whole && !is_affine && !activates && !e.residual && !std::is_same_v<T, int8_t>;
  }

  // A thread folds one of its block's `columns`, which begin at `channel`.
  __device__ __forceinline__ Affine<W> affine_of(int64_t channel, int column, int columns) const {
    return is_affine && column < columns ? epilogue.affine_of(channel + column) : Affine<W>{1, 0};
  }

  // It hands that to the others once they have left `shared` memory.
  __device__ __forceinline__ void share(Affine<W> own, Affine<W>* shared, int columns) const {
    if (!is_affine) return;
    __syncthreads();
    if (int(threadIdx.x) < columns) shared[threadIdx.x] = own;
    __syncthreads();
  }

  // The moments of band number `band`, with the arguments below. They are of the values as those
  // will be stored. A column's order of additions is the same in every tile.
  template <int Pieces>
  __device__ __forceinline__ void measure(const gemm::Sum<T> (&sums)[2][Pieces][4], uint32_t band,
                                          const int32_t* order, int64_t channel, int columns,
                                          const Affine<W>* affines) const {
    constexpr int kRun = kRunOf<Pieces>;
    const int own = threadIdx.x % 4 * kRun, line = threadIdx.x % 32 / 4;
    const auto rows = load_pack<4>(order + line * 4);
    const auto over_band = [&](const auto& term) {
      W total = 0;
      VX_UNROLL
      for (int r = 0; r < 4; ++r) total += rows[r] < 0 ? W(0) : term(r);
      VX_UNROLL
      for (int gap = 4; gap < 32; gap *= 2) total += __shfl_xor_sync(kAllLanes, total, gap);
      return total;
    };
    const W count = over_band([](int) { return W(1); }), share = 1 / count;
    if (count == 0) return;
    W kept_mean = 0, kept_squares = 0;
    VX_UNROLL
    for (int c = 0; c < 2 * Pieces; ++c) {
      const int left = own + c / kRun * 4 * kRun;
      const W bias = is_affine ? affines[left + c % kRun].bias : W(0);
      W values[4];
      VX_UNROLL
      for (int r = 0; r < 4; ++r) values[r] = W(T(sums[r / 2][c / 2][r % 2 * 2 + c % 2] + bias));
      const W mean = over_band([&](int r) { return values[r]; }) * share;
      const W squares = over_band([&](int r) { return (values[r] - mean) * (values[r] - mean); });
      // Each of the eight lanes that share a run keeps one of its columns.
      if (c % kRun == line) kept_mean = mean, kept_squares = squares;
      if (c % kRun == kRun - 1 && line < kRun && left + line < columns) {
        const int64_t at = int64_t(band) * channels + channel + left + line;
        epilogue.moments.means[at] = kept_mean, epilogue.moments.squares[at] = kept_squares;
      }
    }
  }

  // Stores a warp's sums: the band at `order`, and as many `columns` as exist from `channel` on.
  template <int Pieces>
  __device__ __forceinline__ void operator()(gemm::Sum<T> (&sums)[2][Pieces][4],
                                             const int32_t* order, int64_t channel, int columns,
                                             const Affine<W>* affines) const {
    constexpr int kRun = kRunOf<Pieces>, kRuns = 2 * Pieces / kRun;
    const int own = threadIdx.x % 4 * kRun;
    auto rows = load_pack<4>(order + threadIdx.x % 32 / 4 * 4);
    const auto sum = [&](int r, int c) -> auto& { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; };
    const auto start = [&](int32_t row) { return uint64_t(uint32_t(row)) * channels; };
    if constexpr (!std::is_same_v<T, int8_t>) {
      if (is_plain) {
        T* out = static_cast<T*>(epilogue.out) + channel + own;
        VX_UNROLL
        for (int i = 0; i < 4 * kRuns; ++i) {
          const int r = i / kRuns, left = i % kRuns * 4 * kRun;
          if (rows.values[r] < 0 || own + left >= columns) continue;
          Pack<W, kRun> run;
          VX_UNROLL
          for (int c = 0; c < kRun; ++c) run[c] = sum(r, i % kRuns * kRun + c);
          store_whole(encoded_run<T>(run, 1), out + start(rows[r]) + left);
        }
        return;
      }
    }
    // One copy of the rest serves all rows and runs, which move up to it in turn.
    const float step = epilogue.residual_step(),
                gain = std::is_same_v<T, int8_t> ? epilogue.gain() : 1;
    VX_ROLLED
    for (int left = 0; left < 8 * Pieces && own + left < columns; left += 4 * kRun) {
      Pack<Affine<W>, kRun> affine;
      if (is_affine) affine = load_pack<kRun>(affines + own + left);
      VX_ROLLED
      for (int turn = 0; turn < 4; ++turn) {
        const int32_t row = rows.values[0];
        Pack<W, kRun> values;
        VX_UNROLL
        for (int r = 0; r < 4; ++r) {
          rows.values[r] = r < 3 ? rows.values[r + 1] : row;
          VX_UNROLL
          for (int c = 0; c < kRun; ++c) {
            if (r == 0) values.values[c] = W(sum(0, c));
            if (r < 3) sum(r, c) = sum(r + 1, c);
          }
        }
        if (row >= 0) {
          store(values, affine, channel + own + left + start(row), columns - own - left, step,
                gain);
        }
      }
      VX_UNROLL
      for (int i = 4 * kRun; i < 8 * Pieces; ++i) sum(i % 4, i / 4 - kRun) = sum(i % 4, i / 4);
    }
  }

 private:
  template <int N>
  __device__ __forceinline__ void store(Pack<W, N> run, const Pack<Affine<W>, N>& affine,
                                        int64_t at, int count, float step, float gain) const {
    const Epilogue<W>& e = epilogue;
    W(&values)[N] = run.values;
    if (is_affine) {
      VX_UNROLL
      for (int i = 0; i < N; ++i) {
        values[i] = values[i] * affine.values[i].scale + affine.values[i].bias;
      }
    }
    if (e.residual) {
      with_stored(e.residual_dtype, [&](auto element) {
        using Element = decltype(element);
        const auto added = load_run<N>(static_cast<const Element*>(e.residual) + at, count, whole);
        VX_UNROLL
        for (int i = 0; i < N; ++i) values[i] += decoded<W>(added.values[i], step);
      });
    }
    VX_UNROLL
    for (int i = 0; i < N; ++i) values[i] = e.activation(values[i]);
    with_stored(e.out_dtype, [&](auto element) {
      using Element = decltype(element);
      store_run(encoded_run<Element>(run, gain), static_cast<Element*>(e.out) + at, count, whole);
    });
  }

  // Only int8 layers read and write other types than their own.
  template <class F>
  __device__ __forceinline__ static void with_stored(DType dtype, const F& body) {
    if constexpr (std::is_same_v<T, int8_t>) {
      with_element(dtype, body);
    } else {
      body(T());
    }
  }
};

}  // namespace vx::cuda::conv
